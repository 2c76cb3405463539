"""A self-contained HTML page that shows a model's lists for sample users and items."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from prefs_recs.data.id_map import OneOrMoreIds, normalise_ids
from prefs_recs.data.id_pairs import IdPairs
from prefs_recs.experiments.preview_cards import Card, CardBuilder, format_date
from prefs_recs.experiments.preview_exposure import measure_item_exposure, measure_user_exposure
from prefs_recs.inference.candidates import CandidateFilter
from prefs_recs.inference.item_lists import find_popular
from prefs_recs.inference.pairs import parse_pairs
from prefs_recs.inference.query import DEFAULT_LIST_LENGTH, PairSource, Query, Where
from prefs_recs.inference.recommend import generate_recommendations
from prefs_recs.inference.scorer import Scorer
from prefs_recs.inference.similarity import find_similar, get_known_indices
from prefs_recs.inference.together import find_together
from prefs_recs.models.base import Recommender
from prefs_recs.runtime.errors import PrefsError, escape_control_characters, import_extra
from prefs_recs.runtime.filesystem import PathLike, write_atomically
from prefs_recs.runtime.type_checks import check_types
from prefs_recs.runtime.validation import validate_non_negative_int, validate_positive_int
from prefs_recs.runtime.version import VERSION
from prefs_recs.storage.model_file import is_model_file
from prefs_recs.storage.table_writer import require_suffix

# The samples run between these quantiles of items per user, and of users per item.
_USER_QUANTILES, _ITEM_QUANTILES = (0.05, 0.99), (0.25, 1.0)
_LOG_COUNT_JITTER = 0.3  # lets the seed choose among similar counts


class _UserSection(NamedTuple):
    user: str
    item_count: int
    activity_rank: float | None  # the fraction of users with fewer items, or None if unknown
    history: list[Card]
    recommendations: list[Card]


class _ItemSection(NamedTuple):
    card: Card
    user_count: int
    similar: list[Card]
    together: list[Card] | None


@check_types
def write_preview(
    model: Recommender,
    path: PathLike,
    n: int = DEFAULT_LIST_LENGTH,
    *,
    users: OneOrMoreIds | None = None,
    items: OneOrMoreIds | None = None,
    image_col: str | None = None,
    only: OneOrMoreIds | None = None,
    exclude: OneOrMoreIds | None = None,
    where: Where | None = None,
    max_per: Mapping[str, int] | None = None,
    exclude_pairs: PairSource | None = None,
    include_seen: bool = False,
    sample_size: int = 6,
    seed: int = 0,
) -> None:
    """Write an HTML page of sample users' and items' lists, and of the most listed items.

    The page contains the sample users' histories, so the file is no more readable than the model's
    file or data. It requires the `report` extra. See `Recommender.recommend` for the filters.

    Args:
        model: A fitted model.
        path: An .html file.
        n: The number of items in each list.
        users: The users to show. The default is a sample, from light to heavy users.
        items: The items to show. The default is a sample, from popular to rare items.
        image_col: The column of the item table that has image URLs, or paths relative to `path`.
        sample_size: The number of users, and of items, in the default samples.
        seed: The random seed of the samples.
    """
    if is_model_file(path):
        raise PrefsError(f"Cannot write {path}: it is a model file. Choose another output path.")
    require_suffix(path, (".html", ".htm"))
    validate_positive_int("sample_size", sample_size)
    validate_non_negative_int("seed", seed)
    template = _load_template()

    scorer = model.create_scorer()
    data = scorer.data
    if exclude_pairs is not None:
        exclude_pairs = parse_pairs(exclude_pairs, data, "exclude_pairs")
    query = Query(
        n=n,
        only=only,
        exclude=exclude,
        where=where,
        max_per=max_per,
        exclude_pairs=exclude_pairs,
        include_seen=include_seen,
    )
    candidate_filter = CandidateFilter.from_query(query, data)
    query = _drop_unknown_items(query, set(candidate_filter.unknown_items))
    excluded_mask = candidate_filter.get_excluded_mask(data, len(scorer.items))
    is_eligible = np.ones(len(scorer.items), bool) if excluded_mask is None else ~excluded_mask
    builder = CardBuilder(scorer, image_col, [*(where or ()), *(max_per or ())])
    user_counts = data.item_counts * is_eligible[: data.n_items]
    user_rng, item_rng, exposure_rng = np.random.default_rng(seed).spawn(3)
    if users is None:
        item_counts = np.diff(data.matrix.indptr)
        users = data.users[_sample_by_count(item_counts, _USER_QUANTILES, sample_size, user_rng)]
    if items is None:
        items = data.items[_sample_by_count(user_counts, _ITEM_QUANTILES, sample_size, item_rng)]
        items = items[::-1]

    item_sections = list(_iter_item_sections(scorer, query, builder, _list_distinct_ids(items)))
    user_sections = list(_iter_user_sections(scorer, query, builder, _list_distinct_ids(users)))
    user_exposure = measure_user_exposure(scorer, query, exposure_rng)
    item_exposure = None
    if any(section.together for section in item_sections):
        item_exposure = measure_item_exposure(scorer, query, exposure_rng)
    has_dates = data.schema.has_timestamps and data.times is not None
    page = template.render(
        spec=scorer.model.spec,
        data=data,
        end_date=format_date(data.end_time) if has_dates else "",
        n=n,
        rules=list(_describe_rules(query, len(data.blocklist))),
        eligible_count=int(is_eligible.sum()),
        has_images=image_col is not None,
        user_exposure=user_exposure,
        item_exposure=item_exposure,
        build_card=builder.build_card,
        users=user_sections,
        popular=builder.build_list(find_popular(scorer, query)),
        items=item_sections,
        version=VERSION,
    )
    builder.warn_of_rejected_images()
    with write_atomically(path, data.permission_mask) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


@cache
def _load_template() -> Any:
    jinja2 = import_extra("jinja2", "report")
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # A macro returns a subclass of str, which is markup that is already escaped.
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    return environment.from_string(Path(__file__).with_name("preview.html").read_text("utf-8"))


def _drop_unknown_items(query: Query, unknown_items: set[str]) -> Query:
    """Return `query` without the ids that would make each of its many runs log a warning."""
    only, exclude = (
        None if ids is None else [item for item in normalise_ids(ids) if item not in unknown_items]
        for ids in (query.only, query.exclude)
    )
    return replace(query, only=only, exclude=exclude)


def _list_distinct_ids(ids: OneOrMoreIds) -> list[str]:
    return list(dict.fromkeys(normalise_ids(ids)))


def _sample_by_count(
    counts: np.ndarray, quantiles: tuple[float, float], size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return indices whose positive counts ascend geometrically between two quantiles."""
    indices = np.flatnonzero(counts)
    if size < len(indices):
        log_counts = np.log(counts[indices])
        penalties = rng.uniform(0, _LOG_COUNT_JITTER, len(indices))
        low, high = np.quantile(log_counts, quantiles)
        for target in np.linspace(high, low, size):
            penalties[np.argmin(np.abs(log_counts - target) + penalties)] = np.inf
        indices = indices[np.isinf(penalties)]
    return indices[np.argsort(counts[indices], kind="stable")]


def _iter_user_sections(
    scorer: Scorer, query: Query, builder: CardBuilder, user_ids: list[str]
) -> Iterator[_UserSection]:
    data = scorer.data
    item_counts = np.diff(data.matrix.indptr)
    lists: list[list[dict[str, Any]]] = []
    for batch in generate_recommendations(scorer, replace(query, users=user_ids, explain=True)):
        records = batch.to_records()
        lists += (records[user_slice] for user_slice in batch.list_user_slices())
    for user_id, user, rows in zip(user_ids, data.users.get_indices(user_ids), lists, strict=True):
        recommendations = builder.build_recommendations(user, rows)
        if user < 0:
            yield _UserSection(user_id, 0, None, [], recommendations)
        else:
            count, history = int(item_counts[user]), builder.build_history(user)
            activity_rank = float((item_counts < count).mean())
            yield _UserSection(user_id, count, activity_rank, history, recommendations)


def _iter_item_sections(
    scorer: Scorer, query: Query, builder: CardBuilder, item_ids: list[str]
) -> Iterator[_ItemSection]:
    data = scorer.data
    # Ratings that share a timestamp are not an order.
    has_orders = data.schema.is_implicit or "order" in data.schema.columns
    for item_id, item in zip(item_ids, get_known_indices(scorer, "item", item_ids), strict=True):
        similar = builder.build_list(next(find_similar(scorer, "item", item_id, query)))
        together = None
        if has_orders:
            try:
                together = builder.build_list(find_together(scorer, item_id, query))
            except PrefsError:  # The query and the item are valid, so no order has two items.
                has_orders = False
        user_count = int(data.item_counts[item]) if item < data.n_items else 0
        yield _ItemSection(builder.build_card(item_id), user_count, similar, together)


def _describe_rules(query: Query, blocked_count: int) -> Iterator[str]:
    yield "Seen items included" if query.include_seen else "Seen items excluded"
    for column, values in (query.where or {}).items():
        yield f"{column}: {', '.join(normalise_ids(values))}"
    for column, limit in (query.max_per or {}).items():
        yield f"At most {limit} per {column}"
    for label, ids in (("Allowed", query.only), ("Excluded", query.exclude)):
        if ids is not None:
            yield f"{label} items: {len(_list_distinct_ids(ids)):,}"
    if isinstance(query.exclude_pairs, IdPairs):
        yield f"Excluded pairs: {len(query.exclude_pairs.user_indices):,}"
    if blocked_count:
        yield f"Blocked items: {blocked_count:,}"
