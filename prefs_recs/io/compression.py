"""Decompression of .gz, .bz2, .xz and .zip files, with a limit on the compression ratio."""

import bz2
import gzip
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from prefs_recs.runtime.errors import PrefsError, format_truncated_list

# Real tables have compression ratios of 3 to 40. A file is rejected if it exceeds both limits.
MAX_UNCHECKED_BYTES = 50_000_000
MAX_COMPRESSION_RATIO = 100
READ_BLOCK_SIZE = 2**18

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_TABLE_NAME_PATTERN = r".*\.(csv|tsv|dat|inter|parquet|pq|jsonl|ndjson|xls[xm]?|ods)(\.\w+)?"
_AUXILIARY_NAME_PATTERN = r"_.*|readme.*|licen[sc]e([-_][^.]*|\..*)?|licen[sc]es(\.md)?"


def is_auxiliary_file(name: str) -> bool:
    """Return whether `name` is a hidden file, documentation or a marker like Spark's _SUCCESS."""
    name = name.lower()
    if name.startswith((".", "~$", "readme.")):  # ~$ marks Excel's lock file
        return True
    is_table = re.fullmatch(_TABLE_NAME_PATTERN, name)
    return not is_table and bool(re.fullmatch(_AUXILIARY_NAME_PATTERN, name))


def get_uncompressed_suffix(path: Path) -> str:
    """Return the lower-case suffix of the decompressed file: ".csv" for "ratings.csv.gz"."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return _select_data_entry(path, archive).suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _DECOMPRESSORS else suffix


def decompress_file(path: Path, temporary_directory: Path) -> Path:
    """Return the path of a decompressed copy, or `path` itself if it is not compressed."""
    if not path.is_file():
        raise PrefsError(
            f"Cannot read {path}: it is a pipe or a device. Save the data to a regular file first."
        )
    if path.suffix.lower() not in (".zip", *_DECOMPRESSORS):
        return path
    output_path = temporary_directory / "decompressed"
    with (
        path.open("rb") as compressed,
        _open_decompressed(path, compressed) as stream,
        output_path.open("wb") as output,
    ):
        while block := stream.read(READ_BLOCK_SIZE):
            output.write(block)
            _check_compression_ratio(path, output.tell(), compressed.tell())
    return output_path


def check_zip_compression_ratio(source: str, archive: zipfile.ZipFile) -> None:
    """Apply the ratio limit to a zip-based format that its library decompresses in one call."""
    entries = archive.infolist()
    _check_compression_ratio(
        source,
        decompressed_bytes=sum(entry.file_size for entry in entries),
        compressed_bytes=sum(entry.compress_size for entry in entries),
    )


def _check_compression_ratio(
    source: str | Path, decompressed_bytes: int, compressed_bytes: int
) -> None:
    if decompressed_bytes > max(MAX_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise PrefsError(
            f"{source} exceeds the decompression limit: it expands to more than "
            f"{MAX_UNCHECKED_BYTES / 1e6:.0f} MB and more than {MAX_COMPRESSION_RATIO} times its "
            "compressed size. If that is expected, decompress it first or save it as CSV."
        )


@contextmanager
def _open_decompressed(path: Path, compressed: IO[bytes]) -> Iterator[IO[bytes]]:
    if path.suffix.lower() == ".zip":
        with (
            zipfile.ZipFile(compressed) as archive,
            archive.open(str(_select_data_entry(path, archive))) as stream,
        ):
            yield stream
    else:
        with _DECOMPRESSORS[path.suffix.lower()](compressed) as stream:
            yield stream


def _select_data_entry(path: Path, archive: zipfile.ZipFile) -> PurePosixPath:
    """Return the archive's only data file, or its MovieLens ratings file."""
    entries = archive.infolist()
    if any(entry.flag_bits & 1 for entry in entries):  # bit 0 marks an encrypted entry
        raise PrefsError(f"{path} is password-protected. Extract it first.")
    files = [PurePosixPath(entry.filename) for entry in entries if not entry.is_dir()]
    data_files = [file for file in files if not is_auxiliary_file(file.name)]
    ratings_files = [file for file in data_files if file.stem == "ratings" or file.name == "u.data"]
    candidates = ratings_files or data_files
    if len(candidates) != 1:
        raise PrefsError(
            f"{path} must contain exactly one data file, but it contains {len(candidates)} "
            f"({format_truncated_list(map(str, candidates))}). "
            "Extract it, and pass the file or the directory with the ratings."
        )
    return candidates[0]
