"""Translation of the exceptions that libraries raise for unreadable or corrupt files."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.filesystem import PathLike

_READ_ERRORS = (
    OSError,
    EOFError,
    NotImplementedError,  # for example, an unsupported zip compression method
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
)


@contextmanager
def translate_read_errors(source: PathLike) -> Iterator[None]:
    """Re-raise decoding, I/O and decompression errors as a `PrefsError` that names `source`."""
    try:
        yield
    except UnicodeError as error:
        raise PrefsError(
            f"Cannot decode {source}: {error}. Specify the file's encoding with --encoding."
        ) from error
    except _READ_ERRORS as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise PrefsError(f"Cannot read {source}: {cause}") from error
