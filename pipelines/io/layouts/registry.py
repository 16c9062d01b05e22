"""The public datasets that are detected by their file names, and the choice of a layout."""

from collections.abc import Callable
from pathlib import Path

from pipelines.core.errors import InputError
from pipelines.data.source import Source
from pipelines.io.discovery import FilesByName
from pipelines.io.layouts import generic, mars, milipoint, mmactivity, mmfi, mtranssee
from pipelines.io.layouts.layout import DatasetLayout

LAYOUT_DETECTORS: tuple[Callable[[FilesByName], DatasetLayout | None], ...] = (
    mars.detect_layout,
    milipoint.detect_layout,
    mmactivity.detect_layout,
    mmfi.detect_layout,
    mtranssee.detect_layout,
)


def select_layout(files: FilesByName, data_path: Path, source: Source) -> DatasetLayout:
    """Return the layout of the public dataset in `files`, or the generic one. `pattern` and `reader` skip detection."""
    if source.pattern or source.reader:
        return generic.build_layout(files, data_path)
    layouts = [layout for detect_layout in LAYOUT_DETECTORS if (layout := detect_layout(files))]
    if len(layouts) > 1:
        names = " and ".join(layout.name for layout in layouts)
        raise InputError(f"{data_path} contains {names}: set `data` to the directory of one of them")
    return layouts[0] if layouts else generic.build_layout(files, data_path)
