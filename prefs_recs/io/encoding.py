"""Text files: encoding detection, line iteration and temporary UTF-8 copies."""

import codecs
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO, Self

from prefs_recs.io.compression import READ_BLOCK_SIZE
from prefs_recs.runtime.errors import PrefsError

CANDIDATE_ENCODINGS = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
MAX_ROW_BYTES = 10_000_000  # also limits the size of a cell


@dataclass
class TextFile:
    """An uncompressed text file with a known encoding.

    Attributes:
        source: The name of the file in messages. `path` may be a temporary copy.
    """

    source: str
    path: Path
    encoding: str
    temporary_directory: Path

    def open(self) -> IO[str]:
        """Open the file without its byte order mark, and with universal newlines."""
        return self.path.open(encoding="utf-8-sig" if self.encoding == "utf-8" else self.encoding)

    def iter_lines(self) -> Iterator[str]:
        """Yield the lines, and raise `PrefsError` at one that exceeds `MAX_ROW_BYTES`."""
        with self.open() as stream:
            lines = iter(lambda: stream.readline(MAX_ROW_BYTES + 1), "")
            for line_number, line in enumerate(lines, start=1):
                if len(line) > MAX_ROW_BYTES:
                    raise self.make_row_size_error(f"line {line_number}")
                yield line

    @cached_property
    def head(self) -> str:
        """The first lines, for detecting the dialect. The parser then validates the whole file."""
        with self.open() as stream:
            return stream.read(READ_BLOCK_SIZE) + stream.readline(MAX_ROW_BYTES)

    def write_utf8_copy(self, skipped_line_count: int = 0) -> Path:
        """Write a temporary copy for DuckDB, in UTF-8 and with a final newline."""
        with self.open() as stream:
            for _ in range(skipped_line_count):
                stream.readline()
            blocks = iter(lambda: stream.read(READ_BLOCK_SIZE), "")
            return self.write_temporary_file(chain(blocks, ["\n"]))

    def map_lines(self, transform: Callable[[str], str]) -> Self:
        """Return a temporary copy with `transform` applied to each line."""
        path = self.write_temporary_file(map(transform, self.iter_lines()))
        return replace(self, path=path, encoding="utf-8")

    def write_temporary_file(self, chunks: Iterable[str]) -> Path:
        path = self.temporary_directory / uuid.uuid4().hex
        with path.open("w", encoding="utf-8", newline="") as output:
            output.writelines(chunks)
        return path

    def make_row_size_error(self, location: str) -> PrefsError:
        return PrefsError(
            f"{self.source}: {location} exceeds the row size limit of {MAX_ROW_BYTES / 1e6:.0f} "
            "MB. Shorten it, or check it for an unclosed quote."
        )


def detect_encoding(path: Path, default_encoding: str | None = None) -> str:
    """Return the encoding of a text file.

    Args:
        default_encoding: The encoding of a related file. A small file may fit several code
            pages, and this one then breaks the tie. It never overrides a Unicode encoding.
    """
    if not (sample := _sample_non_ascii_words(path)):
        return "utf-8"
    import chardet

    # chardet misclassifies a single é as Cyrillic, so cp1251 requires three consecutive letters.
    has_cyrillic_word = re.search(rb"[\xa8\xb8\xc0-\xff]{3}", sample)
    encodings = [*CANDIDATE_ENCODINGS, "cp1251"] if has_cyrillic_word else CANDIDATE_ENCODINGS
    detected = chardet.detect(sample, include_encodings=encodings)["encoding"]
    default = codecs.lookup(default_encoding or "utf-8").name
    is_unicode = (detected or "").lower().startswith("utf")
    # chardet's result is cp1252 unless the sample contradicts it, so that default breaks no tie.
    if is_unicode or default.startswith(("utf", "ascii", "cp1252")):
        return detected or "utf-8"
    has_accented_latin_word = re.search(rb"[A-Za-z][a-z][\xc0-\xff]|[\xc0-\xff][a-z]{2}", sample)
    return "cp1252" if default == "cp1251" and has_accented_latin_word else default


def _sample_non_ascii_words(path: Path) -> bytes:
    """Return the distinct non-ASCII words of the first block that has any.

    ASCII ids and digits are omitted, because they would dominate chardet's statistics.
    """
    with path.open("rb") as stream:
        while block := stream.read(READ_BLOCK_SIZE):
            if b"\0" in block:  # UTF-16 or UTF-32, which cannot be split into words as bytes
                return block
            if not block.isascii():
                break
        words = re.findall(rb"[A-Za-z\x80-\xff]+", block + stream.readline(MAX_ROW_BYTES))
    return b"".join(word + b" " for word in dict.fromkeys(words) if not word.isascii())
