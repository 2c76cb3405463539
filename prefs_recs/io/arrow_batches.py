"""Batch-wise compaction of DuckDB's string columns, so that a whole file is never held as text."""

from typing import Any

import numpy as np
import pyarrow as pa

from prefs_recs.runtime.resources import resolve_thread_count
from prefs_recs.runtime.threads import BoundedThreadPool

BATCH_ROW_COUNT = 500_000
_MAX_INT32_DIGITS = 9
_MAX_INT64_DIGITS = 18


def fetch_compact_columns(relation: Any) -> list[pa.ChunkedArray]:
    """Execute a DuckDB relation, and return its columns as `read_compact_columns` does."""
    return read_compact_columns(relation.to_arrow_reader(BATCH_ROW_COUNT))


def read_compact_columns(reader: pa.RecordBatchReader) -> list[pa.ChunkedArray]:
    """Return the columns of `reader` in a compact representation.

    A string column becomes an integer column if that preserves the text of every cell ("007"
    prevents it). Otherwise it is dictionary-encoded if its values repeat.
    """
    with BoundedThreadPool(resolve_thread_count(None), pending_per_thread=1) as pool:
        batches = list(pool.map(lambda batch: list(map(_compress_chunk, batch.columns)), reader))
    pa.default_memory_pool().release_unused()
    if not batches:
        return list(reader.schema.empty_table().columns)
    return [_combine_chunks(list(chunks)) for chunks in zip(*batches, strict=True)]


def _compress_chunk(chunk: pa.Array) -> pa.Array:
    if chunk.type != pa.string():
        return chunk
    if integer_type := _infer_integer_type(chunk):
        return chunk.cast(integer_type)
    encoded = chunk.dictionary_encode()
    if len(encoded.dictionary) < len(chunk) / 2:
        return encoded
    # Copy the chunk, because all columns of a batch share one DuckDB allocation.
    return pa.concat_arrays([chunk])


def _infer_integer_type(chunk: pa.Array) -> pa.DataType | None:
    """Return the integer type that represents every string of `chunk` losslessly, if any.

    This reads the Arrow buffers directly. Arrow's string kernels would add 20% to the load time.
    """
    if chunk.null_count or not len(chunk):
        return None
    _, offset_buffer, data_buffer = chunk.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, count=len(chunk) + 1, offset=4 * chunk.offset)
    lengths = np.diff(offsets)
    max_length = lengths.max()
    if lengths.min() == 0 or max_length > _MAX_INT64_DIGITS:
        return None
    characters = np.frombuffer(data_buffer, np.uint8, count=offsets[-1])
    if characters.min() < ord("0") or characters.max() > ord("9"):
        return None
    has_leading_zero = (characters.take(offsets[:-1]) == ord("0")) & (lengths > 1)
    if has_leading_zero.any():
        return None
    return pa.int32() if max_length <= _MAX_INT32_DIGITS else pa.int64()


def _combine_chunks(chunks: list[pa.Array]) -> pa.ChunkedArray:
    """Cast the chunks of one column to a common type and combine them."""
    types = {chunk.type for chunk in chunks}
    if types == {pa.int32(), pa.int64()}:
        chunks = [chunk.cast(pa.int64()) for chunk in chunks]
    elif len(types) > 1:
        chunks = [_to_string_dictionary(chunk) for chunk in chunks]
    return pa.chunked_array(chunks)


def _to_string_dictionary(chunk: pa.Array) -> pa.Array:
    encoded = chunk.dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices, encoded.dictionary.cast(pa.string()))
