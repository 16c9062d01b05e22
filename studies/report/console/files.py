"""The output of commands that only write files."""

from collections.abc import Iterable
from pathlib import Path

from rich.console import Group, RenderableType

from studies.report.console.elements import render_line, render_unwrapped_line


def render_written_files(data_name: str, paths: Iterable[Path]) -> RenderableType:
    return Group(render_line(f"For {data_name}, wrote:"), *(render_unwrapped_line(str(path)) for path in paths))
