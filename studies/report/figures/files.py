"""Writing a figure as a raster image."""

from pathlib import Path

from matplotlib.figure import Figure

from pipelines.core.files import write_atomically


def write_png(figure: Figure, path: Path, dpi: int) -> Path:
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=dpi)
    return path
