"""Evaluate a run: the recommendations of another system, from a file or a DataFrame."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from prefs_recs.data.interactions import Interactions
from prefs_recs.evaluation.evaluator import MetricAccumulator
from prefs_recs.evaluation.ground_truth import GroundTruth
from prefs_recs.evaluation.metrics import CATALOGUE_METRICS, Metric, has_rating_metric
from prefs_recs.evaluation.result import Evaluation
from prefs_recs.io.compression import get_uncompressed_suffix
from prefs_recs.io.dispatch import create_read_directory, detect_format, open_table, open_text
from prefs_recs.io.encoding import TextFile
from prefs_recs.io.event_parser import EventParser
from prefs_recs.io.formats.dataframe import Table, is_dataframe, open_dataframe_table
from prefs_recs.io.options import ReadOptions
from prefs_recs.io.schema_inference import find_column, find_id_columns
from prefs_recs.io.table import TableSource
from prefs_recs.retrieval.topk import TopK
from prefs_recs.runtime.arrays import make_slices
from prefs_recs.runtime.errors import PrefsError, logger
from prefs_recs.runtime.filesystem import PathLike
from prefs_recs.runtime.type_checks import TypeRule

type RunSource = Annotated[PathLike | Table, TypeRule("a DataFrame or file of recommendations")]

# The fields are query (user), iteration, document (item), rank, score and run name. As in
# trec_eval, only three are read, more may follow, and there is no quoting.
_TREC_LINE = re.compile(
    r"\s*(?P<user>\S+)\s+\S+\s+(?P<item>\S+)\s+\S+\s+"
    r"(?P<score>[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|inf|infinity))\s+\S",
    re.ASCII | re.IGNORECASE,
)
_SKIPPED_LINE = re.compile(r"\s*(#|$)")  # a comment or a blank line
_USERS_PER_BATCH = 1024


class Run(NamedTuple):
    """The entries of a run, and the permutation that sorts them from best to worst."""

    entries: EventParser
    order: np.ndarray


def create_empty_training_set(run: Run, test: Interactions, metrics: list[Metric]) -> Interactions:
    """Return a data set without events, which has the test users and every item of both sources."""
    for metric in metrics:
        if metric.kind in (*CATALOGUE_METRICS, "msi"):
            raise PrefsError(f"The metric {metric} needs the training set. Pass it as train.")
    items, _ = test.items.add_ids(run.entries.items)
    matrix = sparse.csr_array((test.n_users, len(items)), dtype=np.float32)
    return Interactions(test.users, items, matrix, test.schema, item_metadata=test.item_metadata)


def evaluate_run(label: str, run: Run, truth: GroundTruth, metrics: list[Metric]) -> Evaluation:
    """Evaluate a run, dropping duplicate and non-candidate entries. A missing list scores 0."""
    if has_rating_metric(metrics):
        raise PrefsError(
            f"The run {label} contains ranked lists, so rmse and mae cannot be computed for it. "
            "Use ranking metrics with --run."
        )
    entries, order = run
    users = truth.list_ids.get_indices(entries.users.ids)[entries.user_indices[order]]
    items = truth.train.candidate_items.get_indices(entries.items.ids)[entries.item_indices[order]]
    is_evaluated_user = (users >= 0) & (truth.relevant_counts[users] > 0)
    is_matched = is_evaluated_user & (items >= 0)
    if not is_matched.any():
        raise PrefsError(
            f"No entry of the run {label} has both a test user and a training item. "
            "Check that the run uses the same ids as the data."
        )
    users, items = _drop_invalid_entries(users[is_matched], items[is_matched], truth)

    accumulator = MetricAccumulator(truth, metrics)
    _require_list_length(label, entries, users, truth, max(metrics, key=lambda metric: metric.k))
    k = accumulator.list_length
    if caps := truth.candidate_filter.caps:
        # A last column of padding tells the caps that a list has no further items.
        rankings = _build_top_k_matrix(users, items, truth, truth.n_items)
        rankings = np.pad(rankings, ((0, 0), (0, 1)), constant_values=-1)
        top = TopK(rankings, np.zeros(rankings.shape, np.float32))
        top_items = caps.select_top_k(top, k, top.scores.__getitem__).indices
    else:
        top_items = _build_top_k_matrix(users, items, truth, k)
    accumulator.add_lists(top_items[rows] for rows in make_slices(len(top_items), _USERS_PER_BATCH))
    result = accumulator.build_evaluation(label)

    dropped_count = int(is_evaluated_user.sum()) - len(users)
    missing_count = int((top_items[:, 0] < 0).sum())
    result.notes |= {"dropped_entries": dropped_count, "missing_lists": missing_count}
    if dropped_count or missing_count:
        logger.warning(
            "Run %s: dropped %s entries that are duplicates, training pairs or not candidates. "
            "%s users have no recommendations.",
            label,
            f"{dropped_count:,}",
            f"{missing_count:,}",
        )
    return result


def _require_list_length(
    label: str, entries: EventParser, users: np.ndarray, truth: GroundTruth, metric: Metric
) -> None:
    """Reject a run that was truncated below the cut-off, because it would score too low.

    Args:
        users: The user index of each valid entry.
    """
    item_count = len(entries.items)
    pair_keys = np.unique(entries.user_indices.astype(np.int64) * item_count + entries.item_indices)
    max_length = np.bincount(pair_keys // item_count).max()
    if max_length >= metric.k:
        return
    listed_users, lengths = np.unique(users, return_counts=True)
    if (lengths < truth.count_candidates(listed_users)).any():
        raise PrefsError(
            f"The longest list in the run {label} has {max_length} items, but {metric} needs "
            f"{metric.k}. Write lists of at least {metric.k} items, or use only metrics with a "
            f"cut-off of at most {max_length}, such as --metric {metric.kind}@{max_length}."
        )


def _drop_invalid_entries(
    users: np.ndarray, items: np.ndarray, truth: GroundTruth
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the first occurrence of each pair whose item is a candidate, preserving the order."""
    is_candidate = truth.mark_candidates(users, items)
    users, items = users[is_candidate], items[is_candidate]
    pair_keys = users.astype(np.int64) * truth.n_items + items
    first_positions = np.sort(np.unique(pair_keys, return_index=True)[1])
    return users[first_positions], items[first_positions]


def _build_top_k_matrix(
    users: np.ndarray, items: np.ndarray, truth: GroundTruth, k: int
) -> np.ndarray:
    """Return the first `k` items of each of `truth.users`, one row per user, padded with -1."""
    rows = np.searchsorted(truth.users, users)
    order = np.argsort(rows, kind="stable")
    rows, items = rows[order], items[order]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    top_items = np.full((len(truth.users), min(k, ranks.max(initial=0) + 1)), -1, dtype=np.int32)
    is_in_top_k = ranks < k
    top_items[rows[is_in_top_k], ranks[is_in_top_k]] = items[is_in_top_k]
    return top_items


def read_run(source: Any) -> Run:
    """Read a table or a TREC run."""
    options = ReadOptions(decimal=".")
    if is_dataframe(source):
        return _parse_table(open_dataframe_table(source), options)
    path = Path(source)
    with create_read_directory(source) as temporary_directory:
        if detect_format(path, options) is None:
            text_file = open_text(path, options, temporary_directory)
            lines = [line for line in text_file.head.split("\n") if not _SKIPPED_LINE.match(line)]
            is_trec = bool(lines) and all(map(_TREC_LINE.match, lines))
            if is_trec or get_uncompressed_suffix(path) == ".trec":
                return _parse_table(open_dataframe_table(_read_trec_run(text_file)), options)
        return _parse_table(open_table(path, options, temporary_directory), options)


def _read_trec_run(text_file: TextFile) -> pd.DataFrame:
    """Return the users and items in trec_eval's order: float32 score, then item id, descending."""
    rows = []
    for line_number, line in enumerate(text_file.iter_lines(), start=1):
        if match := _TREC_LINE.match(line):
            user, item, score = match.groups()
            rows.append((sys.intern(user), sys.intern(item), float(score)))
        elif not _SKIPPED_LINE.match(line):
            raise PrefsError(
                f"{text_file.source}, line {line_number}: a line of a TREC run must have the "
                "fields user, Q0, item, rank, numeric score and run name."
            )
    if not rows:
        raise PrefsError(f"{text_file.source} contains no recommendations.")
    with np.errstate(over="ignore"):  # a score beyond the range of float32 is infinite
        frame = pd.DataFrame(rows, columns=["user", "item", "score"]).astype({"score": np.float32})
    return frame.sort_values(["score", "item"], ascending=False)[["user", "item"]]


def _parse_table(table: TableSource, options: ReadOptions) -> Run:
    """Order the entries by rank, by descending score or, with only two columns, by row."""
    if table.names is None and table.width > 2:
        raise PrefsError(
            f"{table.source} has {table.width} columns and no header. "
            "Add a header that names the columns user, item, and rank or score."
        )
    columns = find_id_columns(table, options)
    for role, sign in (("rank", 1), ("score", -1)):
        column_index = find_column(table, role, options, columns.values())
        if column_index is not None:
            entries = EventParser(table, options, columns | {role: column_index})
            keys = sign * entries.parse_numbers(role).astype(float)
            return Run(entries, np.argsort(keys, kind="stable"))
    if table.width > 2:
        raise PrefsError(
            f"{table.source} has no column that orders the recommendations. "
            "Add a column named rank or score."
        )
    entries = EventParser(table, options, columns)
    return Run(entries, np.arange(len(entries.user_indices)))
