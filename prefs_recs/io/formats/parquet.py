"""Reader for Parquet files."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from prefs_recs.io.formats.dataframe import open_arrow_table
from prefs_recs.io.table import PEAK_BYTES_PER_ROW, SAMPLE_ROW_COUNT, TableSource
from prefs_recs.runtime.resources import require_memory


def open_parquet_table(source: str, path: Path) -> TableSource:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        schema, row_count = file.schema_arrow, file.metadata.num_rows
    require_memory(PEAK_BYTES_PER_ROW * row_count, f"Reading {source}", "Use fewer rows.")
    names = schema.names
    flat_names = [field.name for field in schema if not pa.types.is_nested(field.type)]

    def open_file() -> parquet.ParquetFile:
        return parquet.ParquetFile(
            path, read_dictionary=flat_names, page_checksum_verification=True
        )

    def read_columns(indices: Sequence[int]) -> list[pa.ChunkedArray]:
        selected_names = [names[index] for index in indices]
        with open_file() as file:
            table = file.read(selected_names, use_threads=False)
        return [table[name] for name in selected_names]

    with open_file() as file:
        head = next(file.iter_batches(SAMPLE_ROW_COUNT, use_threads=False), None)
    sample = [] if head is None else open_arrow_table(source, pa.table(head), {}).sample
    return TableSource(source, names, sample, read_columns, metadata={"format": "parquet"})
