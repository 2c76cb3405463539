"""The `train`, `update` and `split` subcommands."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option

import prefs_recs as pr
from prefs_recs.cli.options import (
    DEFAULT_MODEL_PATH,
    DataArgument,
    ModelArgument,
    ModelOptions,
    OptionalDataArgument,
    OutputOptions,
    RuntimeOptions,
    SeedOption,
    require_distinct_paths,
    resolve_data_source,
)
from prefs_recs.cli.output import print_json, print_text
from prefs_recs.evaluation.options import SplitOptions
from prefs_recs.io.options import LoadOptions, ReadOptions
from prefs_recs.runtime.errors import PrefsError
from prefs_recs.runtime.filesystem import get_file_signature, lock_file, write_atomically


def train_model(
    model_options: ModelOptions,
    load_options: LoadOptions,
    runtime: RuntimeOptions,
    output: OutputOptions,
    data: OptionalDataArgument = None,
    output_path: Annotated[
        Path, Option("--output", "-o", help="Save the model to this file.")
    ] = DEFAULT_MODEL_PATH,
    include_seen: Annotated[
        bool,
        Option(
            "--include-seen",
            help="With -m auto, select the model for recommendations that include seen items.",
        ),
    ] = False,
    seed: SeedOption = 0,
) -> None:
    """Fit a model on all of the data, and save it."""
    from prefs_recs.models.registry import is_file_spec
    from prefs_recs.storage.model_file import require_model_destination

    spec = model_options.build_spec()
    if is_file_spec(spec):
        raise PrefsError(
            f"The model {spec} cannot be saved, because loading a model never executes a Python "
            "file. Install it as a plugin, or use it with evaluate, compare or tune."
        )
    model = pr.make_model(spec, seed=seed, **runtime.to_kwargs())
    if include_seen:
        if not isinstance(model, pr.Auto):
            raise PrefsError(
                f"In prefs train, --include-seen applies only to -m auto, not to -m {spec}. "
                "Pass it to prefs recommend instead."
            )
        model.include_seen = True

    # Report an unavailable device or a model that cannot be saved before the slow steps.
    model.get_compute_device()
    require_distinct_paths([data, load_options["items"], load_options["blocklist"]], [output_path])
    require_model_destination(output_path)
    if not model.supports("state"):
        model.state()  # The base implementation raises PrefsError.

    interactions = pr.load(resolve_data_source(data), **load_options)
    start_time = time.perf_counter()
    model.fit(interactions)
    fit_seconds = time.perf_counter() - start_time
    with lock_file(output_path):  # otherwise, a running update would overwrite this model
        model.save(output_path)

    saved_spec = model.winner.spec if isinstance(model, pr.Auto) else model.spec
    if output.json:
        result = {"model": saved_spec, "path": str(output_path), "fit_seconds": fit_seconds}
        result |= _get_counts(interactions)
        if rules := interactions.schema.summarise_event_rules(interactions.get_event_log().events):
            result["event_rules"] = rules
        if isinstance(model, pr.Auto):
            result["trials"] = [trial._asdict() for trial in model.trials]
        print_json(result)
    else:
        print_text(
            f"Trained {saved_spec} on {interactions.describe_size()} in {fit_seconds:.1f} s. "
            f"Saved {output_path}."
        )


def update_model(
    load_options: LoadOptions,
    runtime: RuntimeOptions,
    output: OutputOptions,
    model_path: ModelArgument = DEFAULT_MODEL_PATH,
    data: Annotated[
        str | None,
        Option(
            help="Read the new events from this file, directory, glob pattern or database URL, "
            "or from - for standard input."
        ),
    ] = None,
    output_path: Annotated[
        Path | None,
        Option("--output", "-o", help="Save the updated model to this file.", show_default="MODEL"),
    ] = None,
) -> None:
    """Update a saved model with new events, users and items, or a new blocklist."""
    from prefs_recs.storage.model_file import require_model_destination

    output_path = output_path or model_path
    require_distinct_paths([data, load_options["items"], load_options["blocklist"]], [output_path])
    require_model_destination(output_path)
    with lock_file(output_path):
        original_signature = get_file_signature(model_path)
        model = pr.load_model(model_path, **runtime.to_kwargs())

        previous_data = model.data
        start_time = time.perf_counter()
        model.update(data, **load_options)
        update_seconds = time.perf_counter() - start_time

        overwrites_input = output_path.resolve() == model_path.resolve()
        # The lock does not stop a program such as mv.
        if overwrites_input and get_file_signature(model_path) != original_signature:
            raise PrefsError(
                f"Another process replaced {model_path} during the update, so the updated model "
                "was not saved. Run the update again."
            )
        if model.data is not previous_data or not overwrites_input:
            model.save(output_path)

    counts, previous_counts = _get_counts(model.data), _get_counts(previous_data)
    changes = {name: count - previous_counts[name] for name, count in counts.items()}
    if output.json:
        result = {"model": model.spec, "path": str(output_path), "update_seconds": update_seconds}
        print_json(result | counts | {f"new_{name}": change for name, change in changes.items()})
    else:
        if guest_count := _count_guest_lines(model.data) - _count_guest_lines(previous_data):
            changes["guest order lines"] = guest_count
        summary = ", ".join(f"{change:+,} {name}" for name, change in changes.items())
        if model.data.blocklist != previous_data.blocklist:
            summary += f". Blocked items: {len(model.data.blocklist):,}"
        print_text(f"Updated {output_path} in {update_seconds:.1f} s: {summary}.")


def _get_counts(data: "pr.Interactions") -> dict[str, int]:
    return {"ratings": len(data), "users": data.n_users, "items": data.n_items}


def _count_guest_lines(data: "pr.Interactions") -> int:
    return 0 if data.guest_log is None else len(data.guest_log.events)


def split_data(
    split_options: SplitOptions,
    read_options: ReadOptions,
    output: OutputOptions,
    data: DataArgument,
    train_out: Annotated[
        Path, Option(help="Write the training set to this .csv, .tsv or .parquet file.")
    ],
    test_out: Annotated[
        Path, Option(help="Write the test set to this .csv, .tsv or .parquet file.")
    ],
    fold: Annotated[
        int, Option(help="Write this fold of a split with several folds. The first fold is 1.")
    ] = 1,
    seed: SeedOption = 0,
) -> None:
    """Write the training set and the test set that the evaluate command would use."""
    from prefs_recs.storage.table_writer import (
        TABLE_SUFFIXES,
        iter_interaction_frames,
        require_suffix,
        write_frames_to_file,
    )

    train_suffix = require_suffix(train_out, TABLE_SUFFIXES)
    test_suffix = require_suffix(test_out, TABLE_SUFFIXES)
    require_distinct_paths([data], [train_out, test_out])
    train, test = pr.split(data, fold=fold, seed=seed, **split_options, **read_options)
    outputs = [(train, train_out, train_suffix), (test, test_out, test_suffix)]
    # Replace neither file until both are complete. A new training set beside an old test set
    # would leak test ratings.
    with ExitStack() as pending_files:
        for subset, path, suffix in outputs:
            file = pending_files.enter_context(write_atomically(path, subset.permission_mask))
            write_frames_to_file(iter_interaction_frames(subset), file, suffix)
    if output.json:
        print_json({"train": len(train), "test": len(test)})
    else:
        for subset, path, _ in outputs:
            print_text(f"Wrote {path}: {subset.describe_size()}.")
