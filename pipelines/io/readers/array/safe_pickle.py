"""Loading pickles of NumPy arrays without calling any global that they name.

NumPy's own constructors are replaced too: given an object dtype, they would interpret the pickle's bytes as pointers.
"""

import io
import pickle
import pickletools
import re
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, override

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pipelines.core.errors import InputError
from pipelines.core.kernels import kernel
from pipelines.core.types import ByteArray, Int64Array
from pipelines.data.recording import translate_decoder_errors

LONG_BINPUT_OPCODE = pickle.LONG_BINPUT[0]
PUT_OPCODE = pickle.PUT[0]
STOP_OPCODE = pickle.STOP[0]
NEWLINE = ord("\n")

# An opcode's argument size is a byte count, minus the size of a length prefix, or one of these codes.
UNKNOWN_OPCODE = -100
ONE_LINE_ARGUMENT = UNKNOWN_OPCODE - 1
TWO_LINE_ARGUMENT = UNKNOWN_OPCODE - 2
LENGTH_PREFIX_CODES = {
    pickletools.TAKEN_FROM_ARGUMENT1: -1,
    pickletools.TAKEN_FROM_ARGUMENT4: -4,
    pickletools.TAKEN_FROM_ARGUMENT4U: -4,
    pickletools.TAKEN_FROM_ARGUMENT8U: -8,
}


def load_pickle(content: bytes) -> Any:
    """Unpickle built-in containers and numbers. Each array becomes an object that `np.asarray` converts."""
    with translate_decoder_errors("a pickle of NumPy arrays"):
        if not _is_well_formed(np.frombuffer(content, np.uint8), _build_argument_sizes()):
            raise ValueError("its opcodes are invalid or do not reach STOP")
        return _RestrictedUnpickler(io.BytesIO(content)).load()


class _DtypeProxy:
    """Replaces `numpy.dtype`, and accepts only boolean, integer and floating-point types."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biuf][1248]", code):
            raise InputError(f"contains arrays of type {code[:20]!r}: only arrays of plain numbers are read")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        byte_order = state[1]
        self.dtype = self.dtype.newbyteorder(byte_order)


class _ArrayProxy:
    """Replaces `numpy.ndarray`."""

    __slots__ = ("array",)

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran_order, data = state
        self.array = _build_array(data, dtype, shape, "F" if is_fortran_order else "C")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.array, dtype, copy=copy)


def _build_array(data: object, dtype: _DtypeProxy, shape: tuple[int, ...], order: Literal["C", "F"]) -> NDArray[Any]:
    if not isinstance(data, bytes | bytearray):
        raise TypeError("an array's data is not bytes")
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


def _build_scalar(dtype: _DtypeProxy, data: bytes) -> object:
    return _build_array(data, dtype, (), "C").item()


SAFE_GLOBALS: dict[tuple[str, str], Callable[..., object]] = {
    ("numpy", "dtype"): _DtypeProxy,
    ("numpy", "ndarray"): _ArrayProxy,
    ("numpy.core.multiarray", "_reconstruct"): _ArrayProxy,
    ("numpy.core.multiarray", "scalar"): _build_scalar,
    ("numpy.core.numeric", "_frombuffer"): _build_array,
}
"""The replacement for each allowed global, by its module in NumPy 1 and its name."""


class _RestrictedUnpickler(pickle.Unpickler):
    @override
    def find_class(self, module: str, name: str) -> Callable[..., object]:
        replacement = SAFE_GLOBALS.get((module.replace("numpy._core", "numpy.core"), name))
        if replacement is None:
            qualified_name = f"{module}.{name}"[:60]
            raise InputError(f"names {qualified_name!r}, which could run code: only pickles of NumPy arrays are read")
        # A pickle can set attributes on the returned object, so it gets a new wrapper and not the shared one.
        return lambda *arguments: replacement(*arguments)


@cache
def _build_argument_sizes() -> Int64Array:
    """Return the argument size of each of the 256 possible opcodes."""
    sizes = np.full(256, UNKNOWN_OPCODE, np.int64)
    for opcode in pickletools.opcodes:
        size = opcode.arg.n if opcode.arg else 0
        if size == pickletools.UP_TO_NEWLINE:
            size = TWO_LINE_ARGUMENT if opcode.name in ("GLOBAL", "INST") else ONE_LINE_ARGUMENT
        sizes[ord(opcode.code)] = LENGTH_PREFIX_CODES.get(size, size)
    return sizes


@kernel
def _is_well_formed(data: ByteArray, argument_sizes: Int64Array) -> bool:
    """Return whether the opcodes reach STOP, with no length or memo index greater than the pickle's size.

    Python's unpickler allocates whatever those specify, so one corrupt byte could take gigabytes.
    """
    offset = 0
    while offset < len(data) and data[offset] != STOP_OPCODE:
        opcode = data[offset]
        size = argument_sizes[opcode]
        offset += 1
        # PUT has its memo index as text, which is not checked here.
        if size == UNKNOWN_OPCODE or opcode == PUT_OPCODE:
            return False
        if size < UNKNOWN_OPCODE:
            offset = _skip_lines(data, offset, UNKNOWN_OPCODE - size)
            continue
        # A float cannot overflow on an 8-byte length.
        value = 0.0
        if size < 0 or opcode == LONG_BINPUT_OPCODE:
            for byte in data[offset : offset + abs(size)][::-1]:
                value = value * 256 + byte
        if value > len(data):
            return False
        offset += abs(size)
        if size < 0:
            offset += int(value)
    return offset < len(data)


@kernel
def _skip_lines(data: ByteArray, offset: int, line_count: int) -> int:
    for _ in range(line_count):
        while offset < len(data) and data[offset] != NEWLINE:
            offset += 1
        offset += 1
    return offset
