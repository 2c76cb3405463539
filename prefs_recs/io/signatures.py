"""Recognition of a file's format by its first bytes."""

import re
from pathlib import Path

MATRIX_MARKET_BANNER = "%%MatrixMarket"
_MAX_SIGNATURE_BYTES = 100


def has_signature(path: Path, pattern: bytes) -> bool:
    """Return whether `path` is a regular file whose start matches the regex `pattern`."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return re.match(pattern, stream.read(_MAX_SIGNATURE_BYTES)) is not None


def is_sqlite_file(path: Path) -> bool:
    return has_signature(path, b"SQLite format 3\0")


def is_matrix_market_file(path: Path) -> bool:
    return has_signature(path, MATRIX_MARKET_BANNER.encode())
