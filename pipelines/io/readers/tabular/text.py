"""Decoding bytes to lines of text.

A byte-order mark overrides `encoding`. Undecodable bytes become U+FFFD, and are rejected only in cells that are read.
"""

import codecs
import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import webencodings

from pipelines.core.errors import InputError

BLOCK_BYTES = 2**20


def decode_text(content: bytes, encoding: str) -> str:
    return "".join(_decode_chunks(iter([content]), encoding))


def iter_line_blocks(path: Path, encoding: str) -> Iterator[list[str]]:
    """Yield the file's lines in nonempty blocks of about BLOCK_BYTES, which bounds the memory for a large file."""
    partial_line: list[str] = []
    with path.open("rb") as file:
        for text in _decode_chunks(iter(partial(file.read, BLOCK_BYTES), b""), encoding):
            *lines, remainder = text.split("\n")
            if lines:
                lines[0] = "".join([*partial_line, lines[0]])
                yield lines
                partial_line = []
            partial_line.append(remainder)
    yield ["".join(partial_line)]


def _decode_chunks(chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
    """Decode incrementally, with universal newlines."""
    newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        texts, _ = webencodings.iter_decode(chunks, webencodings.Encoding(encoding, codecs.lookup(encoding)), "replace")
        yield from map(newline_decoder.decode, texts)
    except UnicodeError as error:
        # The utf-16 and utf-32 codecs raise without a byte-order mark, whatever the error handler.
        raise InputError(
            f"cannot be decoded with `encoding` {encoding} ({error}): name one such as utf-16-le"
        ) from None
    yield newline_decoder.decode("", final=True)
