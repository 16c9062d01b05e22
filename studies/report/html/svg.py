"""Conversion of Matplotlib's SVG documents into elements of an HTML page."""

import re
from xml.etree import ElementTree

from markupsafe import Markup

from studies.report.figures.colors import GAIN_COLOR, GRID_COLOR, LOSS_COLOR, MUTED_COLOR, TEXT_COLOR
from studies.report.figures.fonts import restore_missing_glyphs

PIXELS_PER_POINT = 2
"""Shows the charts' 8 pt text at the size of the page's body text."""
CSS_COLORS = {
    "#ffffff": "var(--background)",
    TEXT_COLOR: "var(--text)",
    MUTED_COLOR: "var(--muted)",
    GRID_COLOR: "var(--border)",
    GAIN_COLOR: "var(--gain)",
    LOSS_COLOR: "var(--loss)",
}
"""The page's variables, which follow the browser's light or dark theme."""


def embed_svg(document: bytes, label: str, id_prefix: str) -> Markup:
    """Return an `<svg>` element with the accessible name `label`, whose IDs start with `id_prefix`."""
    root = ElementTree.fromstring(document)
    for element in root.iter():
        _convert_element(element, id_prefix)
    # An inline style sheet would apply to the whole page.
    for parent, tag in ((root, "metadata"), *((definitions, "style") for definitions in root.findall("defs"))):
        for child in parent.findall(tag):
            parent.remove(child)
    width = PIXELS_PER_POINT * float(root.attrib["width"].removesuffix("pt"))
    root.attrib = {"viewBox": root.attrib["viewBox"], "width": f"{width:.0f}", "role": "img", "aria-label": label}
    # The serializer escapes all text and attribute values.
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _convert_element(element: ElementTree.Element, id_prefix: str) -> None:
    """Remove XML namespaces, which HTML lacks, and rewrite IDs, colours and text."""
    element.tag = _remove_namespace(element.tag)
    element.attrib = {
        _remove_namespace(name): _convert_attribute(_remove_namespace(name), value, id_prefix)
        for name, value in element.attrib.items()
    }
    if element.text:
        element.text = restore_missing_glyphs(element.text)


def _convert_attribute(name: str, value: str, id_prefix: str) -> str:
    match name:
        case "id":
            return id_prefix + value
        case "href" | "clip-path":
            return value.replace("#", f"#{id_prefix}")
        case "style":
            return re.sub(r"#[0-9a-f]{6}", lambda match: CSS_COLORS.get(match[0], match[0]), value)
        case _:
            return value


def _remove_namespace(name: str) -> str:
    return name.rpartition("}")[2]
