"""The `prefs` command. Each subcommand parses its options, calls the library and prints the result.

Subcommands import the numeric libraries only when they run, so that `prefs --help` starts quickly.
"""

import atexit
import copy
import functools
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from prefs_recs.cli import compare, evaluate, info, preview, recommend, serve, together, train
from prefs_recs.cli.command import MultiValueCommand, RootCommand, create_command
from prefs_recs.cli.options import RuntimeOptions
from prefs_recs.runtime.resources import limit_threads, resolve_thread_count
from prefs_recs.runtime.version import VERSION

# `prefs --help` lists the subcommands in this order.
_COMMANDS: dict[str, Callable[..., None]] = {
    "train": train.train_model,
    "update": train.update_model,
    "evaluate": evaluate.evaluate_spec,
    "compare": compare.compare_models,
    "tune": evaluate.tune_model,
    "recommend": recommend.recommend_items,
    "popular": recommend.list_popular,
    "similar": recommend.list_similar,
    "together": together.list_together,
    "audience": recommend.rank_audience,
    "preview": preview.export_preview,
    "score": recommend.score_pairs,
    "predict": recommend.predict_ratings,
    "split": train.split_data,
    "export": recommend.export_embeddings,
    "info": info.show_info,
    "models": info.list_models,
    "serve": serve.serve_model,
}


def _apply_thread_limit(function: Callable[..., None]) -> Callable[..., None]:
    """Make `--threads` apply to the whole subcommand, including the reading of its data."""

    @functools.wraps(function)
    def run_command(**arguments: Any) -> None:
        counts = (
            group.threads for group in arguments.values() if isinstance(group, RuntimeOptions)
        )
        with limit_threads(next(counts, None)):
            function(**arguments)

    return run_command


app = typer.Typer(
    cls=RootCommand, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for name, function in _COMMANDS.items():
    app.command(name, cls=MultiValueCommand)(create_command(_apply_thread_limit(function)))


@app.callback(invoke_without_command=True)
def handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Train, evaluate, compare and serve recommender models on ratings or event logs."""
    if version:
        print(f"prefs-recs {VERSION}")
        raise typer.Exit


def main() -> None:
    # This must precede the import of NumPy, which otherwise starts one thread per host core
    # even if the process may use only a few of them.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(variable, str(resolve_thread_count(None)))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on stderr, escape the characters of an id that the output encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Typer builds the options of every registered subcommand before it parses the arguments.
    invoked = [info for info in app.registered_commands if info.name in sys.argv[1:2]]
    reduced_app = copy.copy(app)
    reduced_app.registered_commands = invoked or app.registered_commands
    atexit.register(gc.freeze)  # The final collections would take a tenth of a short command.
    reduced_app(prog_name="prefs")
