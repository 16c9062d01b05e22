"""Parquet tables with one row per point."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from pipelines.core.errors import InputError
from pipelines.data.recording import Recording, translate_decoder_errors, validate_file_size
from pipelines.data.source import Source
from pipelines.io.readers.rows import Column
from pipelines.io.readers.tabular.columns import match_columns
from pipelines.io.readers.tabular.table import NAME_ROLES, build_recordings_from_table, select_columns

ESTIMATED_CELL_BYTES = 8


def read_recordings(path: Path, source: Source) -> list[Recording]:
    with translate_decoder_errors("a Parquet table"), pyarrow.parquet.ParquetFile(path) as file:
        mapping = match_columns(file.schema_arrow.names, source.columns)
        validate_file_size(ESTIMATED_CELL_BYTES * file.metadata.num_rows * file.metadata.num_columns)
        table = file.read(use_threads=False)
        table.validate(full=True)
    numeric_indices, text_indices = select_columns(table.column_names, mapping)
    indices = numeric_indices + text_indices
    for index in indices:
        if pa.types.is_nested(table.schema.types[index]):
            raise InputError(
                f"its column {table.column_names[index]} contains lists: "
                "save it with one row per point, or read it with a custom `reader`"
            )
    name_indices = [mapping.indices.get(role) for role in NAME_ROLES]
    with translate_decoder_errors("a Parquet table"):
        block = {index: _convert_column(table.column(index), as_text=index in name_indices) for index in indices}
    return build_recordings_from_table(table.column_names, [block], mapping)


def _convert_column(column: pa.ChunkedArray, as_text: bool) -> Column:
    """Convert to NumPy. Types other than numbers and timestamps become text, in which null is empty."""
    dtype = column.type
    if as_text or not (pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_timestamp(dtype)):
        column = column.cast(pa.string()).fill_null("")
    values: Column = column.to_numpy()
    return values
