"""Results as Arrow tables."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow

type ArrowTable = pyarrow.Table


def as_table(rows: Sequence[Mapping[str, object]]) -> ArrowTable:
    """Build an Arrow table, which pandas and Polars accept directly."""
    import pyarrow

    return pyarrow.Table.from_pylist(list(rows))
