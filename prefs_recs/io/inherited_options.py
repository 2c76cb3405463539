"""The read options that an update or a test file inherits from the training data's schema."""

from typing import Any

from prefs_recs.data.schema import Schema
from prefs_recs.io.column_patterns import normalise_header
from prefs_recs.io.options import LIST_FORMATS, ReadOptions

_DATABASE_OPTIONS = ("table", "query")


def add_inherited_options(file_options: ReadOptions, schema: Schema) -> Any:
    """Complete `file_options` with the options that describe the data rather than one file.

    Three are private: `default_encoding` and `stored_headers` break ties in the detection of the
    encoding and of the header row, and `text_decimal` is a decimal mark for text cells only.
    """
    options = dict(schema.read_options)
    if len(schema.time.date_orders) == 1:
        options["date_order"] = schema.time.date_orders[0]
    options.pop("sheet", None)
    if options.get("format") not in LIST_FORMATS:
        options.pop("format", None)
    # Unlike `encoding`, `default_encoding` does not apply to a file that is in UTF-8.
    if not options.get("encoding", "").lower().startswith("utf"):
        options.pop("encoding", None)
    if schema.encoding and options.get("decimal") == ",":
        options["text_decimal"] = options.pop("decimal")
    if any(name in file_options for name in _DATABASE_OPTIONS):  # either one replaces both
        for name in _DATABASE_OPTIONS:
            options.pop(name, None)
    options |= {
        "default_encoding": schema.encoding,
        "stored_headers": {normalise_header(header) for header in schema.columns.values()} - {""},
    }
    return {**options, **file_options}
