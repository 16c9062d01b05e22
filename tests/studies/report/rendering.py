"""Helpers that turn rendered output back into text."""

import io
from html.parser import HTMLParser

from rich.console import Console


class ParsedPage(HTMLParser):
    """The tags, IDs, links and text of an HTML document."""

    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.ids = []
        self.links = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.ids += [value for name, value in attributes if name == "id"]
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def print_to_string(renderable, width=400):
    buffer = io.StringIO()
    Console(file=buffer, width=width).print(renderable)
    return buffer.getvalue()


def normalize_whitespace(text):
    return " ".join(text.split())
