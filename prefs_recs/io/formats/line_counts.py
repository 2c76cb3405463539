"""Fast counts of non-empty lines, for verifying that the CSV parser returned every row."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from prefs_recs.io.compression import READ_BLOCK_SIZE
from prefs_recs.io.encoding import MAX_ROW_BYTES


def count_non_empty_lines(path: Path) -> int:
    return sum(map(_count_block_lines, _iter_blocks(path)))


def count_plain_ascii_lines(path: Path) -> int:
    """Count non-empty lines if the file is unquoted ASCII with LF line endings, else return 0."""
    line_count = 0
    for block in _iter_blocks(path):
        has_special_bytes = any(byte in block for byte in b'"\r\0')
        if has_special_bytes or not block.isascii() or not block.endswith(b"\n"):
            return 0
        line_count += _count_block_lines(block)
    return line_count


def _iter_blocks(path: Path) -> Iterator[bytes]:
    """Yield blocks that end at a line boundary, unless a line exceeds `MAX_ROW_BYTES`."""
    with path.open("rb") as stream:
        while block := stream.read(READ_BLOCK_SIZE):
            yield block + stream.readline(MAX_ROW_BYTES + 1)


def _count_block_lines(block: bytes) -> int:
    is_newline = np.frombuffer(block, np.uint8) == ord("\n")
    # True > False selects each newline that follows another character, in a single pass.
    line_count = int(np.count_nonzero(is_newline[1:] > is_newline[:-1]))
    return line_count if is_newline[-1] else line_count + 1
