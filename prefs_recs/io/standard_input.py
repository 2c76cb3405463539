"""Standard input as a source. The readers need a file, because they read it more than once."""

import shutil
import sys
from pathlib import Path

from prefs_recs.runtime.errors import PrefsError

STANDARD_INPUT_ARGUMENT = "-"
STANDARD_INPUT_NAME = "Standard input"
_SUFFIX_BY_SIGNATURE = {
    b"\x1f\x8b": ".gz",
    **{b"BZh%d1AY&SY" % level: ".bz2" for level in range(1, 10)},
    b"\xfd7zXZ\0": ".xz",
    b"PAR1\x15": ".parquet",
}


def copy_standard_input(directory: Path) -> Path:
    """Copy standard input to a file in `directory`, with the suffix that its content implies."""
    head = sys.stdin.buffer.read(max(map(len, _SUFFIX_BY_SIGNATURE))) if sys.stdin else b""
    if not head:
        raise PrefsError(
            f"{STANDARD_INPUT_NAME} is empty. Pipe the data into the command, and pass - only once."
        )
    suffixes = (
        suffix for prefix, suffix in _SUFFIX_BY_SIGNATURE.items() if head.startswith(prefix)
    )
    path = directory / f"stdin{next(suffixes, '')}"
    with path.open("wb") as file:
        file.write(head)
        shutil.copyfileobj(sys.stdin.buffer, file)
    return path
