"""The subcommand that writes an HTML preview of a model's lists."""

from pathlib import Path
from typing import Annotated

from typer import Option

import prefs_recs as pr
from prefs_recs.cli.options import (
    DEFAULT_MODEL_PATH,
    ModelArgument,
    OutputOptions,
    RuntimeOptions,
    require_distinct_paths,
)
from prefs_recs.cli.output import print_json
from prefs_recs.cli.recommend import FilterOptions, ListLength
from prefs_recs.runtime.errors import logger


def export_preview(
    filters: FilterOptions,
    runtime: RuntimeOptions,
    output: OutputOptions,
    model_path: ModelArgument = DEFAULT_MODEL_PATH,
    output_path: Annotated[
        Path, Option("--output", "-o", help="Write the page to this .html file.")
    ] = Path("preview.html"),
    image_col: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="Show the images whose URLs, or paths relative to the page, are in this column "
            "of the item table.",
        ),
    ] = None,
    users: Annotated[
        list[str] | None,
        Option(
            "--user",
            metavar="ID",
            help="Show this user instead of a sample. Repeat the option for several.",
        ),
    ] = None,
    items: Annotated[
        list[str] | None,
        Option(
            "--item",
            metavar="ID",
            help="Show this item instead of a sample. Repeat the option for several.",
        ),
    ] = None,
    n: ListLength = 10,
    exclude_pairs: Annotated[
        Path | None, Option(help="Never list the user-item pairs in this file.")
    ] = None,
    include_seen: Annotated[
        bool, Option(help="Include the items that the user has already rated or bought.")
    ] = False,
    sample_size: Annotated[
        int, Option(help="Sample this many users, from light to heavy, and this many items.")
    ] = 6,
    seed: Annotated[int, Option(help="Use this random seed for the samples.")] = 0,
) -> None:
    """Write an HTML page of sample users' and items' lists, and of the most listed items."""
    from prefs_recs.experiments.preview import write_preview

    model = pr.load_model(model_path, **runtime.to_kwargs())
    inputs = [model_path, filters.only, filters.exclude, exclude_pairs]
    require_distinct_paths([model.data.load_report.source, *inputs], [output_path])
    write_preview(
        model,
        output_path,
        n,
        users=users or None,
        items=items or None,
        image_col=image_col,
        exclude_pairs=exclude_pairs,
        include_seen=include_seen,
        sample_size=sample_size,
        seed=seed,
        **filters.to_query_kwargs(),
    )
    if output.json:
        print_json({"path": str(output_path)})
    else:
        logger.info("Wrote %s. Open it in a browser.", output_path)
