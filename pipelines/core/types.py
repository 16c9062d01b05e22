"""Type aliases for arrays, by dtype, and for parameter values."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# Aliases are evaluated lazily, so importing this module does not load NumPy.
type BoolArray = NDArray[np.bool_]
type ByteArray = NDArray[np.uint8]
type IntArray = NDArray[np.integer]
type Int8Array = NDArray[np.int8]
type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]
type FloatArray = NDArray[np.floating]
type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type StrArray = NDArray[np.str_]
type NamedArrays = dict[str, NDArray[np.generic]]
"""The contents of an .npz file."""

type ParameterValue = bool | int | float | str | list[int] | list[float] | list[list[float]]
"""A scalar, or an array that a stage has learned."""
type ParameterValues = dict[str, ParameterValue]
"""By dotted name, such as `dbscan.eps`."""

type JsonValue = bool | int | float | str | Sequence[JsonValue] | Mapping[str, JsonValue] | None
