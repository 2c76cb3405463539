"""Conversion of a function to a Typer command, with its option groups expanded."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, cast, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperGroup

from prefs_recs.cli.reporting import report_to_stderr
from prefs_recs.evaluation.options import EvaluationOptions, SplitOptions
from prefs_recs.io.database_url import redact_passwords
from prefs_recs.io.options import LoadOptions, ReadOptions, describe_options, format_cli_flag
from prefs_recs.runtime.errors import PrefsError

_HELP_PANELS: dict[Any, str] = {
    ReadOptions: "Reading files",
    LoadOptions: "Reading files",
    SplitOptions: "Evaluation",
    EvaluationOptions: "Evaluation",
}
_MULTI_VALUE_OPTIONS = {
    "recommend": ("--user", "--liked"),
    "audience": ("--item",),
    "together": ("--item",),
    "preview": ("--user", "--item"),
}


class MultiValueCommand(TyperCommand):
    """A command that parses `--user 1 2 3` as `--user 1 --user 2 --user 3`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        multi_value_options = _MULTI_VALUE_OPTIONS.get(self.name or "", ())
        expanded_args: list[str] = []
        active_option = None
        for previous_arg, arg in zip(["", *args], args, strict=False):
            if previous_arg in multi_value_options:
                active_option = previous_arg
            elif arg.startswith("-") or (active_option and _is_model_argument(arg)):
                active_option = None
            elif active_option:
                expanded_args.append(active_option)
            expanded_args.append(arg)
        with _redact_usage_errors():
            return super().parse_args(ctx, expanded_args)


class RootCommand(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        with _redact_usage_errors():
            return super().resolve_command(ctx, args)


@contextmanager
def _redact_usage_errors() -> Iterator[None]:
    """A usage error may quote any argument, including a database URL with a password."""
    try:
        yield
    except typer.TyperException as error:
        error.message = redact_passwords(error.message)
        raise


def _is_model_argument(arg: str) -> bool:
    """Return whether `arg` is the MODEL argument, as opposed to another id.

    Any existing file with a suffix counts as MODEL, so that an invalid model file is reported.
    """
    if not os.path.isfile(arg):  # noqa: PTH113  (Path.is_file can raise on a very long id)
        return arg.endswith(".prefs")
    from prefs_recs.storage.model_file import is_model_file

    return bool(Path(arg).suffix) or is_model_file(arg)


def create_command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap `function` for Typer, with one option for each field of its option groups.

    An option group is a parameter whose type is a dataclass, or is in `_HELP_PANELS`.
    The wrapper builds each group from the parsed options, and reports errors on stderr.
    """
    parameters = inspect.signature(function).parameters
    groups = {
        name: fields
        for name, parameter in parameters.items()
        if (fields := _get_group_fields(parameter.annotation))
    }

    @functools.wraps(function)
    def run_command(**arguments: Any) -> None:
        with report_to_stderr(quiet=arguments.get("quiet", False)):
            _reject_urls_as_paths(arguments.values())
            for name, fields in groups.items():
                field_values = {field.name: arguments.pop(field.name) for field in fields}
                arguments[name] = parameters[name].annotation(**field_values)
            function(**arguments)

    options = [parameter for name, parameter in parameters.items() if name not in groups]
    options += [field for fields in groups.values() for field in fields]
    # Keyword-only parameters may mix required and optional ones in any order.
    options = [option.replace(kind=Parameter.KEYWORD_ONLY) for option in options]
    cast(Any, run_command).__signature__ = inspect.Signature(options)
    run_command.__annotations__ = {option.name: option.annotation for option in options}
    return run_command


def _reject_urls_as_paths(values: Iterable[Any]) -> None:
    """Raise PrefsError if a file argument is a URL, before any message can show its password."""
    for value in values:
        if isinstance(value, list):
            _reject_urls_as_paths(value)
        elif isinstance(value, Path) and re.match(r"[\w+]{2,}:/", value.as_posix()):
            url = redact_passwords(value.as_posix().replace(":/", "://", 1))
            raise PrefsError(f"This argument must be a file path, but {url} is a URL.")


def _get_group_fields(annotation: Any) -> list[Parameter]:
    """Return the fields of an option group, or an empty list for any other type."""
    if is_dataclass(annotation):
        return list(inspect.signature(cast(type, annotation)).parameters.values())
    return _create_panel_options(annotation) if annotation in _HELP_PANELS else []


@functools.cache
def _create_panel_options(group: type) -> list[Parameter]:
    return [
        _create_option(name, field_type, help_text, _HELP_PANELS[group])
        for name, (field_type, help_text) in describe_options(group).items()
    ]


def _create_option(name: str, field_type: Any, help_text: str, help_panel: str) -> Parameter:
    """Return the CLI option for the library's keyword argument `name`."""
    flags, default = [], None
    option_type: Any = next(iter(get_args(field_type)), field_type)
    if get_origin(option_type) is Sequence:
        # `feature_cols` becomes the repeatable `--feature-col`.
        option_type, flags = list[str], [format_cli_flag(name).removesuffix("s")]
    elif field_type is bool:  # a flag with no --no- form
        flags, default = [format_cli_flag(name)], False
    elif option_type not in (bool, int, float):
        option_type = str
    option = typer.Option(*flags, help=help_text, rich_help_panel=help_panel, show_default=False)
    annotation = Annotated[option_type | None, option]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
