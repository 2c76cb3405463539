"""Readers for in-memory tables: pandas, and any table with the Arrow stream interface."""

from typing import Annotated, Any, Protocol

import pandas as pd
import pyarrow as pa

from prefs_recs.io.table import SAMPLE_ROW_COUNT, TableSource
from prefs_recs.io.value_parsing import format_cell
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.type_checks import TypeRule

_SOURCE = "The DataFrame"
# Most of Arrow's compute functions have no kernel for the view types, which Polars exports.
_TYPE_BY_VIEW_TYPE = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class ArrowTable(Protocol):
    """A table with the Arrow stream interface, such as those of Polars, PyArrow and DuckDB."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


type Table = Annotated[pd.DataFrame | ArrowTable, TypeRule("a DataFrame", is_dataframe)]


def is_dataframe(source: object) -> bool:
    """Return whether `source` is a pandas DataFrame, an Arrow-compatible table or a LazyFrame."""
    attributes = ("__arrow_c_stream__", "collect_schema")
    has_table_method = any(hasattr(source, name) for name in attributes)
    return has_table_method and not isinstance(source, pd.Series | type)


def open_dataframe_table(frame: Any) -> TableSource:
    """Wrap an object for which `is_dataframe` is true. Named pandas index levels become columns."""
    if not isinstance(frame, pd.DataFrame):
        frame = frame if hasattr(frame, "__arrow_c_stream__") else frame.collect()
        try:
            table = pa.RecordBatchReader.from_stream(frame).read_all()
        except pa.ArrowException as error:
            raise PrefsError(
                f"Cannot read the {type(frame).__name__} as a table: {error}"
            ) from error
        return open_arrow_table(_SOURCE, table, {"format": "frame"})
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    has_default_names = list(frame.columns) == list(range(frame.shape[1]))
    return TableSource(
        _SOURCE,
        names=None if has_default_names else [str(name) for name in frame.columns],
        sample=_format_sample_rows(frame),
        read_columns=lambda indices: [_to_arrow(frame.iloc[:, index]) for index in indices],
        metadata={"format": "frame"},
    )


def open_arrow_table(source: str, table: pa.Table, metadata: dict[str, Any]) -> TableSource:
    return TableSource(
        source,
        names=table.column_names,
        sample=_transpose(list(map(_format_cells, table.slice(0, SAMPLE_ROW_COUNT).columns))),
        read_columns=lambda indices: [_cast_views(table.column(index)) for index in indices],
        metadata=metadata,
    )


def _format_sample_rows(frame: pd.DataFrame) -> list[list[str]]:
    """Return the first rows of `frame` as strings, with "" for missing values."""
    columns = []
    for _, series in frame.head(SAMPLE_ROW_COUNT).items():
        if isinstance(series.dtype, pd.ArrowDtype):
            columns.append(_format_cells(_to_arrow(series)))
        else:
            columns.append(list(map(format_cell, series.astype(object).where(series.notna(), ""))))
    return _transpose(columns)


def _transpose(columns: list[list[str]]) -> list[list[str]]:
    return [list(row) for row in zip(*columns, strict=True)]


def _format_cells(column: pa.ChunkedArray) -> list[str]:
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        column = column.cast(pa.string())  # Python's dates end in the year 9999
    try:
        return list(map(format_cell, column.to_pylist()))
    except OverflowError:  # an infinite duration, or such a date in a list or a struct
        return [""] * len(column)


def _cast_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    data_type = column.type
    if pa.types.is_dictionary(data_type) and data_type.value_type in _TYPE_BY_VIEW_TYPE:
        return column.cast(pa.dictionary(pa.int32(), _TYPE_BY_VIEW_TYPE[data_type.value_type]))
    return column.cast(_TYPE_BY_VIEW_TYPE[data_type]) if data_type in _TYPE_BY_VIEW_TYPE else column


def _to_arrow(series: pd.Series) -> pa.ChunkedArray:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if series.dtype == object or isinstance(series.dtype, pd.CategoricalDtype | pd.PeriodDtype):
        # Such a column can mix types, for example 7 and "7", which Arrow does not allow.
        series = series.map(format_cell, na_action="ignore").astype("string")
    array = pa.array(series, from_pandas=True)
    return _cast_views(array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array]))
