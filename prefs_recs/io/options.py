"""The options that override format and column detection, and their validation.

The Python keyword arguments and the CLI options are both generated from these definitions.
"""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict, cast, get_args, get_type_hints

from prefs_recs.io.event_options import EVENT_OPTION_FLAGS, parse_event_options
from prefs_recs.runtime.errors import PrefsError, require_choice

LIST_FORMATS = ("lists", "sequences", "baskets")
FORMATS = (
    *("table", "csv", "tsv", *LIST_FORMATS),
    *("jsonl", "json", "parquet", "xlsx", "mtx", "npz", "netflix"),
)
_MAX_SEPARATOR_BYTES = 4  # DuckDB's limit
_OPTION_CHOICES = {
    "format": FORMATS,
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy", "ymd"),
    "duplicates": ("latest", "sum"),
}
_TEXT_OPTIONS = {"sep", "quotes", "encoding"}
# The read options that have a counterpart for the item table, such as `items_encoding`.
ITEM_READ_OPTIONS = ("table", "query", "sheet", "sep", "quotes", "encoding")
_TABLE_OPTIONS = {
    "user_col",
    "item_col",
    "rating_col",
    "time_col",
    "quantity_col",
    "event_col",
    "order_col",
    "price_col",
    "target_events",
    "event_weights",
    "cancel_events",
    "unrated",
    "decimal",
    "date_order",
    "skip_incomplete",
    "duplicates",
}
# The options that apply to each detected format.
OPTIONS_BY_FORMAT = {
    "delimited": {"format"} | _TABLE_OPTIONS | _TEXT_OPTIONS,
    "xlsx": {"format", "sheet"} | _TABLE_OPTIONS,
    "parquet": {"format"} | _TABLE_OPTIONS,
    "frame": _TABLE_OPTIONS,
    **{name: {"table", "query"} | _TABLE_OPTIONS for name in ("sqlite", "postgresql")},
    "matrix": {"duplicates"},
    **{name: {"format", "encoding"} | _TABLE_OPTIONS for name in ("json", "jsonl")},
    **{name: {"format", "skip_incomplete"} | _TEXT_OPTIONS for name in LIST_FORMATS},
    **{name: {"format", "duplicates"} for name in ("mtx", "npz", "netflix")},
}


class ReadOptions(TypedDict, total=False):
    """Options for reading interactions. Each annotation holds the type and the help text."""

    user_col: Annotated[str | int | None, "The user column: a name or a 1-based number."]
    item_col: Annotated[str | int | None, "The item column: a name or a 1-based number."]
    rating_col: Annotated[str | int | None, "The rating column: a name, a number or 'none'."]
    time_col: Annotated[str | int | None, "The time column: a name, a number or 'none'."]
    quantity_col: Annotated[
        str | int | None,
        "The quantity column: a name, a number or 'none'. A negative quantity is a return.",
    ]
    event_col: Annotated[str | int | None, "The event type column: a name, a number or 'none'."]
    target_events: Annotated[
        Sequence[str | int] | str | int | None,
        "The event types to predict. The default is the purchase type or, if there is none, "
        "every positive type.",
    ]
    event_weights: Annotated[
        Sequence[str] | str | Mapping[Any, float | str] | None,
        "The training weight of an event type, as NAME=WEIGHT or, in Python, a dict. "
        "0 ignores the type.",
    ]
    cancel_events: Annotated[
        Sequence[str] | str | Mapping[Any, str | int] | None,
        "An event type that cancels the pair's latest event of another type, as NAME=TYPE or, "
        "in Python, a dict.",
    ]
    order_col: Annotated[str | int | None, "The order id column: a name, a number or 'none'."]
    price_col: Annotated[str | int | None, "The unit price column: a name, a number or 'none'."]
    unrated: Annotated[
        float | None,
        "A rating that means that the user interacted with the item without rating it, such as -1.",
    ]
    table: Annotated[str | None, "The database table to read."]
    query: Annotated[str | None, "An SQL query whose result is read, in place of a table."]
    format: Annotated[str | None, f"The file format: {', '.join(FORMATS)}."]
    sep: Annotated[str | None, "The column separator."]
    quotes: Annotated[bool | None, "Whether double quotes enclose cells or are literal text."]
    encoding: Annotated[str | None, "The text encoding, such as cp1251."]
    decimal: Annotated[str | None, "The decimal mark: '.' or ','."]
    date_order: Annotated[str | None, "The order of day, month and year: dmy, mdy or ymd."]
    sheet: Annotated[str | None, "The name of the workbook sheet to read."]
    duplicates: Annotated[
        str | None,
        "How to merge rows with the same user and item: latest (the default for ratings) or sum "
        "(the default for counts).",
    ]
    skip_incomplete: Annotated[
        bool | None, "Whether rows without a user or an item are skipped (the default) or an error."
    ]


class LoadOptions(ReadOptions, total=False):
    """`ReadOptions` and the options for the item table."""

    items: Annotated[
        Any,
        "The item table: a file, a database URL or, in Python, a DataFrame or a mapping of ids "
        "to titles.",
    ]
    items_table: Annotated[str | None, "The database table that holds the item table."]
    items_query: Annotated[str | None, "An SQL query whose result is the item table."]
    items_sheet: Annotated[str | None, "The workbook sheet that holds the item table."]
    items_sep: Annotated[str | None, "The column separator of the item table."]
    items_quotes: Annotated[bool | None, "Whether double quotes enclose the item table's cells."]
    items_encoding: Annotated[str | None, "The text encoding of the item table."]
    replace_items: Annotated[
        bool,
        "The item table is complete: it replaces the stored one, and items that it lacks are "
        "never recommended.",
    ]
    blocklist: Annotated[
        Any,
        "Items that are never listed: a file with one id per line or, in Python, a list of ids.",
    ]
    title_col: Annotated[str | int | None, "The title column of the item table."]
    feature_cols: Annotated[
        Sequence[str | int] | str | int | None,
        "The item table columns to use as features: categories, tag lists or free text.",
    ]


def describe_options(options_type: type) -> dict[str, tuple[Any, str]]:
    """Return the type and the help text of each option in an annotated `TypedDict`."""
    hints = get_type_hints(options_type, include_extras=True)
    return {name: get_args(hint) for name, hint in hints.items()}


def document_options[F: Callable[..., Any]](options_type: type) -> Callable[[F], F]:
    """Return a decorator that expands `**options` in a function's signature and docstring."""

    def decorate(function: F) -> F:
        descriptions = describe_options(options_type)
        signature = inspect.signature(function)
        *explicit_params, _ = signature.parameters.values()
        option_params = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
            for name, (hint, _) in descriptions.items()
        ]
        help_text = "\n".join(f"{name}: {text}" for name, (_, text) in descriptions.items())
        function.__doc__ = (
            f"{inspect.getdoc(function)}\n\nData loading options:\n"
            f"{textwrap.indent(help_text, '    ')}"
        )
        parameters = [*explicit_params, *option_params]
        cast(Any, function).__signature__ = signature.replace(parameters=parameters)
        return function

    return decorate


def validate_options(options: Any, options_type: type = ReadOptions) -> Any:
    """Validate the names and values of `options`, and return those that are not None."""
    for name in options:
        require_choice("option", name, describe_options(options_type))
    specified = {name: value for name, value in options.items() if value is not None}
    for name, choices in _OPTION_CHOICES.items():
        if name in specified:
            require_choice(format_cli_flag(name), specified[name], choices)
    for name, validate in (("sep", _validate_separator), ("encoding", _validate_encoding)):
        for option in specified.keys() & {name, f"items_{name}"}:
            validate(format_cli_flag(option), specified[option])
    if not specified.get("replace_items"):  # the CLI passes False for an absent flag
        specified.pop("replace_items", None)
    return specified | parse_event_options(specified)


def split_load_options(options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Split `LoadOptions` into `ReadOptions` and the options for the item table."""
    read_options = {name: options[name] for name in options if name in ReadOptions.__annotations__}
    item_options = {name: options[name] for name in options if name not in read_options}
    return read_options, item_options


def forward_unused_options(
    read_options: Mapping[str, Any], item_options: dict[str, Any], formats: Iterable[str | None]
) -> tuple[Any, dict[str, Any]]:
    """Move the read options that apply to none of the events' `formats` to the item table."""
    if "items" not in item_options:
        return read_options, item_options
    used_names = {name for key in formats for name in OPTIONS_BY_FORMAT.get(str(key), ())}
    moved = {
        name: f"items_{name}"
        for name in ITEM_READ_OPTIONS
        if name in read_options and name not in used_names and f"items_{name}" not in item_options
    }
    remaining_options = {name: read_options[name] for name in read_options if name not in moved}
    return remaining_options, item_options | {new: read_options[old] for old, new in moved.items()}


def format_cli_flag(name: str) -> str:
    return EVENT_OPTION_FLAGS.get(name) or "--" + name.replace("_", "-")


def get_column_option(options: ReadOptions, role: str) -> str | None:
    """Return the option `<role>_col` as a string, or None if it is not set."""
    value = options.get(f"{role}_col")
    return None if value is None else str(value)


def _validate_separator(flag: str, separator: str) -> None:
    if (
        separator in ("", '"')
        or len(separator.encode()) > _MAX_SEPARATOR_BYTES
        or set(separator) & set("\r\n0123456789")
    ):
        raise PrefsError(
            f"Invalid {flag} {separator!r}. The separator must be 1 to {_MAX_SEPARATOR_BYTES} "
            "bytes long, and cannot be a double quote or contain a digit or a newline."
        )


def _validate_encoding(flag: str, encoding: str) -> None:
    try:
        "a".encode(encoding)  # unlike `codecs.lookup`, this rejects non-text codecs such as hex
    except LookupError:
        raise PrefsError(
            f"Unknown {flag} {encoding!r}. Use a Python codec name such as utf-8 or cp1252."
        ) from None
