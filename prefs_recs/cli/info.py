"""The `info` and `models` subcommands."""

import inspect
from typing import Any

import prefs_recs as pr
from prefs_recs.cli.options import DataOrModelArgument, OutputOptions, resolve_data_or_model
from prefs_recs.cli.output import print_json, print_table
from prefs_recs.io.options import LoadOptions
from prefs_recs.runtime.errors import PrefsError, format_truncated_list

_MAX_DISPLAYED_IDS = 20


def show_info(
    load_options: LoadOptions, output: OutputOptions, source: DataOrModelArgument = None
) -> None:
    """Summarise a data set or a model file, and show how the data was parsed."""
    from prefs_recs.models.registry import restore_model
    from prefs_recs.storage.model_file import is_model_file, read_model

    source = resolve_data_or_model(source)
    if is_model_file(source):
        snapshot = read_model(source)
        model = restore_model(snapshot, source)
        summary = {
            "model": model.spec,
            "settings": model.settings(),
            "seed": model.seed,
            "resolved": model.resolved,
            "format_version": snapshot.version,
            **model.data.summary(),
        }
    else:
        summary = pr.load(source, **load_options).summary()
    if output.json:
        print_json(summary)
        return
    if blocklist := summary.get("blocklist"):
        summary["blocklist"] = format_truncated_list(blocklist, _MAX_DISPLAYED_IDS)
    if "history_stage" in summary.get("resolved", {}):  # The JSON output has its many weights.
        is_learned = "history_stage" in model.get_chosen_params()
        summary["resolved"]["history_stage"] = "learned" if is_learned else "fixed"
    event_rules = summary.pop("event_rules", {})
    rows = [(name.replace("_", " "), _format_value(value)) for name, value in summary.items()]
    rows += [
        (f"event {name}", f"{rule['description']}; rows: {rule['rows']:,}")
        for name, rule in event_rules.items()
    ]
    notes = [_format_row_counts(summary)] if "rows_read" in summary else []
    print_table(["", ""], rows, notes)


def list_models(output: OutputOptions) -> None:
    """List the installed models, with their hyperparameters and default values."""
    from prefs_recs.models.discovery import list_model_names

    entries = [_describe_model(name) for name in list_model_names()]
    if output.json:
        print_json(entries)
        return
    rows = [
        (entry["name"], entry.get("error") or entry["description"], _format_value(entry["keys"]))
        for entry in entries
    ]
    note = "A default of auto means that the value is derived from the data."
    print_table(["Model", "Description", "Hyperparameters and defaults"], rows, [note])


def _describe_model(name: str) -> dict[str, Any]:
    """Return the entry of `prefs models --json` for one model."""
    from prefs_recs.models.hyperparameters import RUNTIME_PARAMS, get_param_defaults
    from prefs_recs.models.registry import get_model_class

    try:
        model_class = get_model_class(name)
    except PrefsError as error:
        return {"name": name, "error": str(error), "keys": {}}
    hidden_params = set(RUNTIME_PARAMS)
    if model_class.trend_policy == "never":
        hidden_params.add("half_life")
    defaults = {
        param: _serialize_default(default)
        for param, default in get_param_defaults(model_class).items()
        if param not in hidden_params
    }
    description = (model_class.__doc__ or "").split("\n")[0]
    return {"name": name, "description": description, "keys": defaults}


def _format_row_counts(summary: dict[str, Any]) -> str:
    """Return the number of rows read as a sum of the used, merged and skipped rows."""
    from prefs_recs.io.interactions_builder import SKIPPED_ROW_KINDS

    merged_count = summary["duplicates_merged"]
    counts = {"used": summary["rows"] - merged_count, "merged": merged_count}
    counts |= {kind: summary[kind] for kind in SKIPPED_ROW_KINDS if kind in summary}
    terms = [f"{count:,} {kind.replace('_', ' ')}" for kind, count in counts.items()]
    return f"{summary['rows_read']:,} rows = {' + '.join(terms)}."


def _serialize_default(default: Any) -> Any:
    if default is inspect.Parameter.empty:
        return "required"
    return default if isinstance(default, str | int | float | None) else repr(default)


def _format_value(value: Any) -> str:
    match value:
        case dict():
            return ", ".join(
                f"{name}={'auto' if entry is None else _format_value(entry)}"
                for name, entry in value.items()
            )
        case bool():
            return "yes" if value else "no"
        case list():
            return ", ".join(value) or "none"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.4g}"
    # A whitespace value, such as a tab separator, is visible only as its repr.
    return str(value) if str(value).strip() else repr(value)
