"""The subcommand that lists the items that are bought together."""

from typing import Annotated

from typer import Option

import prefs_recs as pr
from prefs_recs.cli.destination import Destination
from prefs_recs.cli.model_loading import open_model
from prefs_recs.cli.options import DEFAULT_MODEL_PATH, ModelArgument, OutputOptions, RuntimeOptions
from prefs_recs.cli.recommend import FilterOptions, ListLength
from prefs_recs.runtime.errors import PrefsError


def list_together(
    filters: FilterOptions,
    runtime: RuntimeOptions,
    destination: Destination,
    output: OutputOptions,
    model_path: ModelArgument = DEFAULT_MODEL_PATH,
    items: Annotated[
        list[str] | None,
        Option("--item", metavar="ID...", help="Make one list for this item or basket."),
    ] = None,
    all_items: Annotated[bool, Option("--all", help="Make one list for every item.")] = False,
    n: ListLength = 10,
) -> None:
    """List the items that are most likely to be in the same order as an item or a basket."""
    from prefs_recs.inference.together import find_all_together, find_together

    if bool(items) == all_items:
        raise PrefsError("Pass exactly one of --item ID... or --all.")
    with open_model(model_path, runtime, is_bulk=all_items) as model:
        destination.validate(model, [model_path, filters.only, filters.exclude])
        scorer, query = model.create_scorer(), pr.Query(n=n, **filters.to_query_kwargs())
        batches = (
            [find_together(scorer, items, query)] if items else find_all_together(scorer, query)
        )
        destination.write((batch.to_frame() for batch in batches), model, output)
