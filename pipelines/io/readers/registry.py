"""The supported file formats, by file suffix."""

from collections.abc import Callable
from enum import StrEnum
from importlib import import_module
from pathlib import Path

from pipelines.data.recording import Recording


class FileFormat(StrEnum):
    """Each value is a module of this package that defines `read_recordings(path, source) -> list[Recording]`."""

    DELIMITED = "tabular.delimited"
    SPREADSHEET = "tabular.spreadsheet"
    PARQUET = "tabular.parquet"
    TI_REPLAY = "ti.replay"
    TI_UART = "ti.uart"
    ROS_ECHO = "ros.echo"
    ROS_BAG = "ros.bag"
    STACKED_ARRAY = "array.stacked"


FORMATS_BY_SUFFIX: dict[str, tuple[FileFormat, ...]] = {
    ".csv": (FileFormat.DELIMITED,),
    ".tsv": (FileFormat.DELIMITED,),
    ".txt": (FileFormat.ROS_ECHO, FileFormat.DELIMITED),
    ".xlsx": (FileFormat.SPREADSHEET,),
    ".parquet": (FileFormat.PARQUET,),
    ".json": (FileFormat.TI_REPLAY,),
    ".dat": (FileFormat.TI_UART,),
    ".bin": (FileFormat.TI_UART,),
    ".npy": (FileFormat.STACKED_ARRAY,),
    ".npz": (FileFormat.STACKED_ARRAY,),
    ".bag": (FileFormat.ROS_BAG,),
    ".db3": (FileFormat.ROS_BAG,),
    ".mcap": (FileFormat.ROS_BAG,),
}


def get_formats(path: Path) -> tuple[FileFormat, ...]:
    """Return the formats to try for a file, in order. The result is empty for an unknown suffix."""
    return FORMATS_BY_SUFFIX.get(path.suffix.lower(), ())


def import_reader(file_format: FileFormat) -> Callable[..., list[Recording]]:
    """Import a format's reader on first use, so that loading a CSV file does not import PyArrow or rosbags."""
    reader: Callable[..., list[Recording]] = import_module(f"pipelines.io.readers.{file_format}").read_recordings
    return reader
