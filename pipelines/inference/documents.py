"""Converting results to the JSON documents that commands print."""

from pathlib import Path

import msgspec
import numpy as np

from pipelines.core.types import JsonValue

type JsonDocument = dict[str, JsonValue]


def to_document(record: object) -> JsonDocument:
    """Convert a Struct, a dataclass or a dict. A Struct's fields appear under their declared names."""
    document: JsonDocument = msgspec.to_builtins(record, enc_hook=_encode_scalar)
    return document


def _encode_scalar(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Path):
        return str(value)
    raise NotImplementedError(f"{type(value).__name__} has no JSON form")
