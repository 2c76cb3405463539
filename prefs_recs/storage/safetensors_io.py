"""Named arrays in one safetensors file, with a format version and a checksum."""

import json
import mmap
import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from safetensors import SafetensorError
from safetensors.numpy import save_file

from prefs_recs.runtime.arrays import make_slices
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.filesystem import PathLike, write_atomically
from prefs_recs.runtime.resources import require_memory

_FORMAT_NAME = "prefs-recs"
_HEADER_OFFSET = 8  # The file starts with the length of its JSON header, as a uint64.
_MAX_HEADER_BYTES = 100_000_000  # The limit of the safetensors format.
_MAX_METADATA_BYTES = 200
_HASH_CHUNK_ELEMENTS = 2**22
# safetensors dtype -> NumPy dtype, such as "F32" -> "<f4".
_DTYPES = {f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8)}
_DTYPES |= {"BOOL": "?", "C64": "<c8"}


def write_arrays(
    arrays: dict[str, np.ndarray], path: PathLike, version: int, permission_mask: int
) -> None:
    arrays = {key: np.asarray(array, order="C") for key, array in arrays.items()}
    metadata = {"format": _FORMAT_NAME, "version": str(version), "xxh3": _compute_checksum(arrays)}
    with write_atomically(path, permission_mask) as temporary_path:
        try:
            save_file(arrays, temporary_path, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error


def read_arrays(
    path: PathLike, max_version: int, memory_map: bool
) -> tuple[dict[str, np.ndarray], int, str]:
    """Return the arrays, the format version and the checksum.

    The arrays are writable, and a write never reaches the file. safetensors' own reader is not
    used, because it maps the file, and so crashes if another process truncates it.
    """
    try:
        with Path(path).open("rb") as stream:
            header = _read_header(stream)
            metadata = dict(header.pop("__metadata__", {}))
            version = _parse_version(path, metadata, max_version)
            content = _map_remainder(stream) if memory_map else _read_remainder(stream)
        if max(entry["data_offsets"][1] for entry in header.values()) != len(content):
            raise ValueError("the file size does not match the header")
        arrays = {}
        for key, entry in header.items():
            # Slice a memoryview, because SciPy copies an array that is a small view of another.
            buffer = content[slice(*entry["data_offsets"])]
            arrays[key] = np.frombuffer(buffer, _DTYPES[entry["dtype"]]).reshape(entry["shape"])
        if _compute_checksum(arrays, content.obj) != metadata["xxh3"]:
            raise ValueError("the checksum does not match")
    except PrefsError:
        raise
    except (LookupError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise make_corrupt_file_error(path, str(error)) from error
    except OSError as error:
        raise PrefsError(f"Cannot read {path}: {error}") from error
    return arrays, version, metadata["xxh3"]


def has_model_header(path: PathLike) -> bool:
    """Return whether the file starts with the metadata that `write_arrays` writes."""
    with Path(path).open("rb") as stream:
        header = stream.read(_MAX_METADATA_BYTES)[_HEADER_OFFSET:]
    return header.startswith(b'{"__metadata__":') and f'"{_FORMAT_NAME}"'.encode() in header


def make_corrupt_file_error(path: PathLike, cause: str) -> PrefsError:
    return PrefsError(
        f"{path} is truncated, corrupt or not a prefs model ({cause}). "
        "Restore it from a backup, or retrain the model."
    )


def _read_header(stream: BinaryIO) -> dict[str, Any]:
    length = int.from_bytes(stream.read(_HEADER_OFFSET), "little")
    text = stream.read(length) if length <= _MAX_HEADER_BYTES else b""
    if len(text) != length or not text.rstrip(b" ").endswith(b"}"):  # Spaces pad the header.
        raise ValueError("the header is incomplete")
    return json.loads(text)


def _map_remainder(stream: BinaryIO) -> memoryview:
    return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY))[stream.tell() :]


def _read_remainder(stream: BinaryIO) -> memoryview:
    size = os.fstat(stream.fileno()).st_size - stream.tell()
    require_memory(size, f"Loading {stream.name}", "Use a machine with more memory.")
    return np.fromfile(stream, np.uint8, size).data


def _parse_version(path: PathLike, metadata: dict[str, Any], max_version: int) -> int:
    version = str(metadata.get("version"))
    if metadata.get("format") != _FORMAT_NAME or not version.isdecimal():
        raise make_corrupt_file_error(path, f"the header has no {_FORMAT_NAME} format version")
    if int(version) > max_version:
        raise PrefsError(
            f"{path} has format version {version}, but this release supports versions up to "
            f"{max_version}. Upgrade prefs-recs."
        )
    return int(version)


def _compute_checksum(arrays: dict[str, np.ndarray], buffer: object = None) -> str:
    """If `buffer` is the unmodified mapping of `arrays`, release its pages after hashing them."""
    digest = xxhash.xxh3_128()
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.str} {list(array.shape)}".encode())
        elements = array.reshape(-1)
        for chunk in make_slices(array.size, _HASH_CHUNK_ELEMENTS):
            digest.update(elements[chunk].data)
            if isinstance(buffer, mmap.mmap) and hasattr(buffer, "madvise"):
                buffer.madvise(mmap.MADV_DONTNEED)
    return digest.hexdigest()
