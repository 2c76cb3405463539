"""The subcommands that query a saved model, such as recommend, similar and score."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import prefs_recs as pr
from prefs_recs.cli.destination import Destination, report_written_rows
from prefs_recs.cli.model_loading import open_model
from prefs_recs.cli.options import (
    DEFAULT_MODEL_PATH,
    ModelArgument,
    OutputOptions,
    RuntimeOptions,
    SchedulerOption,
    drop_unset_options,
    require_distinct_paths,
)
from prefs_recs.cli.output import format_explanation
from prefs_recs.io.options import ReadOptions, format_cli_flag
from prefs_recs.runtime.errors import PrefsError, logger

ListLength = Annotated[int, Option("-n", help="Return at most this many results in each list.")]
PairsOption = Annotated[
    str, Option(metavar="FILE|URL", help="Read the user-item pairs from this file or database.")
]


@dataclass
class FilterOptions:
    only: Annotated[
        Path | None, Option(help="Return only the items that are listed in this file.")
    ] = None
    exclude: Annotated[
        Path | None, Option(help="Exclude the items that are listed in this file.")
    ] = None
    where: Annotated[
        list[str] | None,
        Option(
            "--where",
            metavar="COL=VALUE",
            help="Return only the items whose column COL in the item table has this value. "
            "The comparisons !=, <, <=, > and >= need quotes in a shell, as in 'price<5'. "
            "Repeat the option for several conditions.",
        ),
    ] = None
    max_per: Annotated[
        list[str] | None,
        Option(
            metavar="COL=N",
            help="List at most N items for each value of the column COL in the item table. "
            "Repeat the option for several columns.",
        ),
    ] = None

    def to_query_kwargs(self) -> dict[str, Any]:
        """Read the item lists, and return the filters as keyword arguments for `pr.Query`."""
        from prefs_recs.inference.query import parse_max_per, parse_where

        kwargs: dict[str, Any] = {
            "where": parse_where(self.where or ()),
            "max_per": parse_max_per(self.max_per or ()),
        }
        for name, path in drop_unset_options(only=self.only, exclude=self.exclude).items():
            # The file readers are slow to import, and most queries do not need them.
            from prefs_recs.io.id_files import read_item_list

            kwargs[name] = read_item_list(path)
        return kwargs


def recommend_items(
    filters: FilterOptions,
    read_options: ReadOptions,
    runtime: RuntimeOptions,
    destination: Destination,
    output: OutputOptions,
    model_path: ModelArgument = DEFAULT_MODEL_PATH,
    users: Annotated[
        list[str] | None,
        Option("--user", metavar="ID...", help="Recommend items for these users."),
    ] = None,
    all_users: Annotated[bool, Option("--all", help="Recommend items for every user.")] = False,
    liked: Annotated[
        list[str] | None,
        Option(
            metavar="ITEM[=RATING|EVENT]...",
            help="Recommend for a new user who liked or rated these items, or who had these "
            "events, as in 12=view. "
            "With --user, the items are that user's current basket.",
        ),
    ] = None,
    n: ListLength = 10,
    exclude_pairs: Annotated[
        str | None,
        Option(
            metavar="FILE|URL",
            help="Never list the user-item pairs in this file or database, such as an earlier "
            "output of this command.",
        ),
    ] = None,
    candidates: Annotated[
        str | None,
        Option(
            metavar="FILE|URL",
            help="Rank only the user-item pairs in this file or database. By default, all of its "
            "users get a list.",
        ),
    ] = None,
    include_seen: Annotated[
        bool | None,
        Option(
            help="Include the items that the user has already rated or bought.",
            show_default="only for --user with --liked, if repurchases are common",
        ),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Add a column that explains each score.")
    ] = False,
    scheduler: SchedulerOption = None,
) -> None:
    """Recommend the top N items for known users, or for a new user's profile."""
    if all_users and (users or liked):
        raise PrefsError("--all cannot be combined with --user or --liked. Remove one of them.")
    if not (all_users or users or liked or candidates):
        raise PrefsError("No user was specified. Pass --user ID, --all or --liked ITEM.")
    pair_sources = drop_unset_options(exclude_pairs=exclude_pairs, candidates=candidates)
    if not pair_sources and (names := drop_unset_options(**read_options)):
        raise PrefsError(
            f"{format_cli_flag(min(names))} applies only to --exclude-pairs and --candidates. "
            "Remove it. The table for --output is set with --output-table."
        )
    with open_model(model_path, runtime, is_bulk=all_users or bool(pair_sources)) as model:
        inputs = [model_path, filters.only, filters.exclude, *pair_sources.values()]
        destination.validate(model, inputs, allow_trec=True)
        query = pr.Query(
            users=users or None,
            profile=_parse_profile(liked, model) if liked else None,
            n=n,
            include_seen=include_seen,
            explain=explain,
            **filters.to_query_kwargs(),
            **{
                name: _read_pairs(source, model, read_options)
                for name, source in pair_sources.items()
            },
        )
        frames: Iterable[Any] = model.answer(query, scheduler)
        prints_json = output.json and destination.location is None
        if explain and not prints_json:
            frames = (_format_explanations(frame, model.data.titles) for frame in frames)
        destination.write(frames, model, output)


def list_popular(
    filters: FilterOptions,
    runtime: RuntimeOptions,
    destination: Destination,
    output: OutputOptions,
    model_path: ModelArgument = DEFAULT_MODEL_PATH,
    n: ListLength = 10,
) -> None:
    """List the most popular items, for an anonymous visitor."""
    with open_model(model_path, runtime, is_bulk=False) as model:
        destination.validate(model, [model_path, filters.only, filters.exclude])
        destination.write([model.recommend_popular(n, **filters.to_query_kwargs())], model, output)


def list_similar(
    filters: FilterOptions,
    runtime: RuntimeOptions,
    destination: Destination,
    output: OutputOptions,
    model_path: ModelArgument = DEFAULT_MODEL_PATH,
    item: Annotated[
        str | None, Option(metavar="ID", help="List the items that are most similar to this item.")
    ] = None,
    user: Annotated[
        str | None, Option(metavar="ID", help="List the users who are most similar to this user.")
    ] = None,
    all_items: Annotated[
        bool, Option("--all", help="List the most similar items for every item.")
    ] = False,
    n: ListLength = 10,
) -> None:
    """List the nearest neighbours of an item or a user by cosine similarity."""
    from prefs_recs.inference.similarity import find_similar

    if [bool(item), bool(user), all_items].count(True) != 1:
        raise PrefsError("Pass exactly one of --item ID, --user ID or --all.")
    if user is not None and filters != FilterOptions():
        raise PrefsError(
            "--only, --exclude, --where and --max-per filter items, so they cannot be combined "
            "with --user."
        )
    with open_model(model_path, runtime, is_bulk=all_items) as model:
        destination.validate(model, [model_path, filters.only, filters.exclude])
        query = pr.Query(n=n, **filters.to_query_kwargs())
        side: Literal["user", "item"] = "item" if user is None else "user"
        batches = find_similar(model.create_scorer(), side, item or user, query)
        destination.write((batch.to_frame() for batch in batches), model, output)


def rank_audience(
    runtime: RuntimeOptions,
    destination: Destination,
    output: OutputOptions,
    items: Annotated[
        list[str], Option("--item", metavar="ID...", help="Rank the users for these items.")
    ],
    model_path: ModelArgument = DEFAULT_MODEL_PATH,
    n: ListLength = 10,
    include_seen: Annotated[
        bool, Option("--include-seen", help="Include the users who have already rated the item.")
    ] = False,
) -> None:
    """List the users who are most likely to be interested in an item."""
    model = pr.load_model(model_path, **runtime.to_kwargs())
    destination.validate(model, [model_path])
    audience = model.audience(items, n, include_seen=include_seen)
    destination.write([audience], model, output)


def score_pairs(
    read_options: ReadOptions,
    runtime: RuntimeOptions,
    destination: Destination,
    output: OutputOptions,
    pairs: PairsOption,
    model_path: ModelArgument = DEFAULT_MODEL_PATH,
) -> None:
    """Compute the ranking scores of user-item pairs, with any model."""
    model = pr.load_model(model_path, **runtime.to_kwargs())
    destination.validate(model, [model_path, pairs])
    scores = model.score_pairs(_read_pairs(pairs, model, read_options))
    if output.json and destination.location is None:  # JSON has no NaN
        scores["score"] = scores["score"].astype(object).where(scores["score"].notna(), None)
    destination.write([scores], model, output)


def predict_ratings(
    read_options: ReadOptions,
    runtime: RuntimeOptions,
    destination: Destination,
    output: OutputOptions,
    pairs: PairsOption,
    model_path: ModelArgument = DEFAULT_MODEL_PATH,
) -> None:
    """Predict the ratings of user-item pairs with a rating prediction model, such as nnmf."""
    model = pr.load_model(model_path, **runtime.to_kwargs())
    destination.validate(model, [model_path, pairs])
    ids = _read_pairs(pairs, model, read_options)
    predictions = model.predict(ids.users[ids.user_indices], ids.items[ids.item_indices])
    if fallback_count := int(predictions["fallback"].sum()):
        logger.warning(
            "%s pairs have an unknown user or item. Their predictions use only the known biases.",
            fallback_count,
        )
    destination.write([predictions], model, output)


def export_embeddings(
    output: OutputOptions,
    output_path: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            help="Write the embeddings to this file, in word2vec format (.txt, .vec or .bin) "
            "or as .parquet.",
        ),
    ],
    model_path: ModelArgument = DEFAULT_MODEL_PATH,
    side: Annotated[
        str | None,
        Option(
            help="Export the embeddings of this side: user or item.",
            show_default="the model's side if it has one, otherwise item",
        ),
    ] = None,
) -> None:
    """Export the user or item embeddings of a model."""
    model = pr.load_model(model_path)
    require_distinct_paths([model.data.load_report.source, model_path], [output_path])
    row_count = pr.export_embeddings(model, output_path, side)
    report_written_rows(row_count, output, str(output_path))


def _read_pairs(source: str, model: "pr.Recommender", options: ReadOptions) -> Any:
    from prefs_recs.io.id_files import read_pairs

    return read_pairs(source, model.data, **options)


def _parse_profile(liked: list[str], model: "pr.Recommender") -> dict[str, Any]:
    from prefs_recs.inference.profiles import parse_liked_entries

    return parse_liked_entries(liked, model.data)


def _format_explanations(frame: Any, titles: dict[str, str]) -> Any:
    """Return `frame` with its `because` column converted to text."""
    explanations = frame["because"].map(partial(format_explanation, titles=titles))
    return frame.assign(because=explanations.astype("str"))
