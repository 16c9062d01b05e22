"""Kernels that extract numeric fields from the bytes of a `rostopic echo` dump.

The text must end in a newline, which terminates every inner loop. Hot loops index with `np.uint64`, so that Numba
omits its check for negative indices.
"""

import numpy as np

from pipelines.core.kernels import kernel
from pipelines.core.types import ByteArray, Float64Array, Int64Array

NEWLINE, SPACE, COLON, MINUS, PLUS, DOT, ZERO, LETTER_E = b"\n :-+.0e"
NAN_WORD = int.from_bytes(b"nan")
INF_WORD = int.from_bytes(b"inf")
LOWER_CASE_BIT = 32
HASH_MULTIPLIER = 131
MIN_FIELD_BYTES = len(b"x:0\n")
MAX_EXPONENT = 308
POWERS_OF_TEN = 10.0 ** np.arange(MAX_EXPONENT + 1)


@kernel
def scan_messages(text: ByteArray, key_hashes: Int64Array) -> tuple[Float64Array, Int64Array, int]:
    """Extract the fields whose keys have the given hashes.

    Returns:
        The (messages, keys) values, the number of fields in each message, and the offset of the first line that
        repeats a field or has an invalid number. The offset is -1 if there is no such line.
    """
    # This is an upper bound on the number of messages. Pages that are never written use no memory.
    values = np.empty((len(text) // (MIN_FIELD_BYTES * len(key_hashes)) + 3, len(key_hashes)))
    field_counts = np.empty(len(values), np.int64)
    offset = 0
    message_count = 0
    field_count = 0
    seen_field_bits = 0
    while offset < len(text) and message_count < len(values) - 1:
        line_offset = offset
        key_hash, offset = hash_key(text, offset)
        if text[np.uint64(offset)] == COLON:
            for field_index in range(len(key_hashes)):
                if key_hashes[field_index] == key_hash:
                    values[message_count, field_index], offset, is_valid = _parse_float(text, offset + 1)
                    if not is_valid or (seen_field_bits >> field_index) & 1:
                        return values, field_counts, line_offset
                    seen_field_bits |= 1 << field_index
                    field_count += 1
            while text[np.uint64(offset)] != NEWLINE:
                offset += 1
        elif field_count and text[line_offset] == MINUS:
            field_counts[message_count] = field_count
            message_count += 1
            field_count = 0
            seen_field_bits = 0
        offset += 1
    if field_count:
        field_counts[message_count] = field_count
        message_count += 1
    return values[:message_count], field_counts[:message_count], -1


@kernel
def hash_key(text: ByteArray, offset: int) -> tuple[int, int]:
    """Return the hash of the text up to the next colon or newline, and that byte's offset.

    Whitespace and non-ASCII bytes, such as a byte-order mark, do not affect the hash.
    """
    key_hash = 0
    while True:
        byte = text[np.uint64(offset)]
        if byte == COLON or byte == NEWLINE:  # noqa: SIM109
            return key_hash, offset
        if SPACE < byte < 128:
            key_hash = key_hash * HASH_MULTIPLIER + byte
        offset += 1


@kernel
def _parse_float(text: ByteArray, offset: int) -> tuple[float, int, bool]:
    """Return the value, the offset after it, and whether the rest of the line is exactly one number.

    Both `nan` and `inf` give NaN.
    """
    while text[offset] == SPACE:
        offset += 1
    sign, offset = _parse_sign(text, offset)
    mantissa, offset, integer_digits = _parse_digits(text, offset, 0.0)
    fraction_digits = 0
    if text[offset] == DOT:
        mantissa, offset, fraction_digits = _parse_digits(text, offset + 1, mantissa)
    if integer_digits + fraction_digits == 0:
        word = 0
        for byte in text[offset : offset + 3]:
            word = (word << 8) | byte | LOWER_CASE_BIT
        return np.nan, offset, word in (NAN_WORD, INF_WORD)
    exponent = 0.0
    if text[offset] | LOWER_CASE_BIT == LETTER_E:
        exponent_sign, offset = _parse_sign(text, offset + 1)
        exponent, offset, _ = _parse_digits(text, offset, 0.0)
        exponent *= exponent_sign
    scale = POWERS_OF_TEN[int(min(abs(exponent - fraction_digits), MAX_EXPONENT))]
    while text[offset] != NEWLINE and text[offset] <= SPACE:
        offset += 1
    magnitude = mantissa * scale if exponent > fraction_digits else mantissa / scale
    return sign * magnitude, offset, text[offset] == NEWLINE


@kernel
def _parse_sign(text: ByteArray, offset: int) -> tuple[float, int]:
    """Return 1 or -1, and the offset after the optional sign."""
    byte = text[np.uint64(offset)]
    if byte == MINUS:
        return -1.0, offset + 1
    return 1.0, offset + 1 if byte == PLUS else offset


@kernel
def _parse_digits(text: ByteArray, offset: int, value: float) -> tuple[float, int, int]:
    """Append decimal digits to `value`. Return it, the offset after the digits, and their count."""
    start = offset
    while ZERO <= text[np.uint64(offset)] <= ZERO + 9:
        value = value * 10 + (text[np.uint64(offset)] - ZERO)
        offset += 1
    return value, offset, offset - start
