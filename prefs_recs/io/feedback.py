"""The value of each event, and whether the values are ratings, counts or absent."""

import shlex
from dataclasses import replace

import numpy as np

from prefs_recs.data.interactions import Interactions
from prefs_recs.data.schema import Schema
from prefs_recs.io.column_patterns import is_count_header, is_weight_header, rank_header
from prefs_recs.io.event_parser import EventParser
from prefs_recs.io.value_parsing import sample_evenly
from prefs_recs.runtime.errors import PrefsError, logger

_EVENT_LOG_SCHEMA = Schema(feedback="events", merge_rule="sum")
_MIN_SCALE_SIZE = 4  # Fewer positive ratings, as in -1, 0, 1, 2, may be a scale with dislikes.


def parse_feedback(
    parser: EventParser, quantities: np.ndarray | None, training_data: Interactions | None
) -> tuple[np.ndarray, Schema]:
    """Return each row's value, and a schema with only the fields that describe the values.

    This changes `parser.column_indices`. An inferred rating column is removed if it has no header
    and is all 0. It gets the role "weight" if its header names an amount and it is all 1.
    """
    options, roles = parser.options, parser.column_indices
    if "weight" in roles:
        _require_unit_weights(parser)
    if "rating" not in roles:
        if "unrated" in options and training_data is None:
            raise PrefsError(
                f"--unrated has no effect, because {parser.table.source} has no rating column. "
                "Select one with --rating-col, or remove the option."
            )
        if training_data is not None and _has_optional_ratings(training_data.schema):
            schema = training_data.schema
            values = np.full(len(parser.user_indices), schema.imputed_rating, np.float32)
            return values, _copy_feedback(schema)
        return np.ones(len(parser.user_indices), np.float32), _EVENT_LOG_SCHEMA

    # A return has no rating, and an event such as a view may have none.
    empty_mask = np.zeros(len(parser.user_indices), dtype=bool)
    is_blank = parser.mark_missing("rating") if "event" in roles else empty_mask
    is_return = empty_mask if quantities is None else quantities < 0
    if (is_rated := ~(is_blank | is_return)).all():
        values = parser.parse_numbers("rating")
    else:
        values = np.ones(len(is_rated), np.float32)
        if is_rated.any():
            values[is_rated] = parser.parse_numbers("rating", is_rated)
    is_unrated = is_blank & ~is_return
    if (unrated := options.get("unrated")) is not None:
        is_unrated = is_unrated | (values == np.float32(unrated))
    if training_data is not None and training_data.schema.has_values:
        schema = _get_stored_feedback(parser, training_data.schema)
    elif "event" in roles and is_blank.all():
        del roles["rating"]
        schema = _EVENT_LOG_SCHEMA
    elif "event" in roles and is_unrated.any():  # an event log in which some events have a rating
        schema = Schema(feedback="counts", merge_rule="sum")
    else:
        schema = _infer_feedback(parser, values)
    if not schema.has_values:
        return np.ones_like(values), schema
    if unrated is None and not is_unrated.any():
        if not schema.is_implicit and training_data is None:
            _warn_of_unrated_value(values, parser.table.source)
        return values, schema
    if schema.imputed_rating is None:
        # The median positive rating has the weight 1, like an event without a rating.
        ratings = (
            values[~is_unrated] if training_data is None else training_data.get_events().values
        )
        ratings = ratings[ratings > 0]
        schema = replace(schema, imputed_rating=float(np.median(ratings)) if len(ratings) else 1.0)
    values[is_unrated] = schema.imputed_rating
    return values, schema


def _infer_feedback(parser: EventParser, values: np.ndarray) -> Schema:
    roles, header = parser.column_indices, parser.get_header("rating")
    is_timed = "time" in roles or "day" in roles
    if "rating_col" not in parser.options:
        if parser.table.names is None and not values.any():  # a placeholder
            del roles["rating"]
            return _EVENT_LOG_SCHEMA
        if rank_header("amount", header) is not None and (values == 1).all():
            roles["weight"] = roles.pop("rating")
            return _EVENT_LOG_SCHEMA
    if is_count_header(header) or (is_timed and is_weight_header(header)):
        return Schema(feedback="counts", merge_rule="sum")
    # Values that are all 1 are implicit feedback. With the merge rule "latest", a 0 replaces a 1.
    if is_timed and (sample_evenly(values) == 1).all() and (values == 1).all():
        return Schema(feedback="counts")
    return Schema(feedback="ratings")


def _get_stored_feedback(parser: EventParser, stored: Schema) -> Schema:
    header, stored_header = parser.get_header("rating"), stored.columns.get("rating")
    has_explicit_ratings = not (stored.is_implicit or stored.sums_duplicates)
    is_inferred = "rating_col" not in parser.options and stored_header is not None
    if has_explicit_ratings and is_inferred and is_count_header(header):
        raise parser.make_row_error(
            0,
            f"column {header!r} holds counts, but the training data has ratings, in column "
            f"{stored_header!r}. If these are ratings too, use --rating-col {shlex.quote(header)}.",
        )
    return _copy_feedback(stored)


def _has_optional_ratings(schema: Schema) -> bool:
    return bool(schema.event_types) and schema.imputed_rating is not None


def _copy_feedback(stored: Schema) -> Schema:
    return Schema(
        feedback=stored.feedback, merge_rule=stored.merge_rule, imputed_rating=stored.imputed_rating
    )


def _require_unit_weights(parser: EventParser) -> None:
    header, weights = parser.get_header("weight"), parser.parse_numbers("weight")
    if (weights != 1).any():
        row_index = int((weights != 1).argmax())
        raise parser.make_row_error(
            row_index,
            f"the weight {weights[row_index]:g} in column {header!r} is not 1, but every weight of "
            f"the training data is. Ignore the weights with --rating-col none, or train again with "
            f"--rating-col {shlex.quote(header)}.",
        )


def _warn_of_unrated_value(ratings: np.ndarray, source: str) -> None:
    """Warn if the only non-positive rating is negative, or is an unusually frequent 0."""
    scale, counts = np.unique(sample_evenly(ratings), return_counts=True)
    if len(scale) <= _MIN_SCALE_SIZE or scale[0] > 0 or scale[1] <= 0:
        return
    if scale[0] < 0 or counts[0] > max(2 * counts[1], counts.mean()):
        logger.warning(
            "%s: the rating %g, in about %.0f%% of the rows, is read as a dislike. If it means "
            "that the item was used but not rated, add --unrated=%g to count it as an interaction.",
            source,
            scale[0],
            100 * counts[0] / counts.sum(),
            scale[0],
        )
