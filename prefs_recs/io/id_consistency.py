"""Checks that the files of one dataset spell each id in the same way, and in the same column."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from prefs_recs.data.id_map import IdMap
from prefs_recs.data.interactions import Interactions
from prefs_recs.io.event_parser import EventParser
from prefs_recs.io.schema_inference import ID_ROLES
from prefs_recs.io.value_parsing import compute_id_keys, match_regex, to_arrow_strings
from prefs_recs.runtime.errors import PrefsError

_RESPELLED_ID_HINT = (
    "One of the files has lost its leading zeros, as happens in a spreadsheet, or differs in the "
    "number format or the Unicode form. Export the ids as text, in the same way for both."
)


def require_compatible_ids(parser: EventParser, data: Interactions) -> None:
    """Raise if known ids are in the wrong column, or are respelled and would be duplicated."""
    if parser.table.names is None and "user_col" not in parser.options:
        _reject_swapped_ids(parser, data)
    for role, ids, indices, known_ids in (
        ("user", parser.users, parser.user_indices, data.users),
        ("item", parser.items, parser.item_indices, data.items),
    ):
        if conflict := _find_respelled_id(ids, known_ids, parser.stored_formats[role].padded_width):
            id_index, stored_id = conflict
            raise parser.make_row_error(
                int((indices == id_index).argmax()),
                f"the {role} {ids[id_index]!r} in column {parser.get_header(role)!r} would be "
                f"{stored_id!r} in the training data. {_RESPELLED_ID_HINT}",
            )


def require_consistent_partitions(parser: EventParser, partition_indices: np.ndarray) -> None:
    """Raise if two partitions spell an id differently, unless one partition tells such ids apart.

    Args:
        partition_indices: The file index of each row of `parser`.
    """
    for role, ids, indices in (
        ("user", parser.users, parser.user_indices),
        ("item", parser.items, parser.item_indices),
    ):
        keys = compute_id_keys(to_arrow_strings(ids)).dictionary_encode().indices.to_numpy()
        if not (has_variants := np.bincount(keys)[keys] > 1).any():
            continue
        rows = np.flatnonzero(has_variants[indices])
        spellings = pd.DataFrame(
            {"partition": partition_indices[rows], "id": indices[rows], "key": keys[indices[rows]]},
            index=rows,
        ).drop_duplicates()
        if spellings.duplicated(["partition", "key"]).any():
            continue
        first_row, row = (
            spellings[spellings["key"] == keys[indices[rows[0]]]].drop_duplicates("id").index[:2]
        )
        raise parser.make_row_error(
            row,
            f"the {role} {ids[indices[row]]!r} in column {parser.get_header(role)!r} is "
            f"{ids[indices[first_row]]!r} in an earlier file. {_RESPELLED_ID_HINT} "
            "If the ids are different, combine the files into one.",
        )


def _reject_swapped_ids(parser: EventParser, data: Interactions) -> None:
    def compute_known_fraction(ids: IdMap, known_ids: IdMap) -> float:
        return float(np.mean(known_ids.get_indices(ids.ids) >= 0))

    if (
        compute_known_fraction(parser.users, data.items) > 0.5
        and not compute_known_fraction(parser.users, data.users)
        and not compute_known_fraction(parser.items, data.items)
    ):
        user_number, item_number = (parser.column_indices[role] + 1 for role in ID_ROLES)
        raise PrefsError(
            f"{parser.table.source} has no header, and column {user_number} holds the training "
            f"data's items, not its users. Use --user-col {item_number} --item-col {user_number}, "
            f"or --user-col {user_number} if they are new users."
        )


def _find_respelled_id(
    ids: IdMap, known_ids: IdMap, padded_width: int | None
) -> tuple[int, str] | None:
    """Return the index of a new id that is another spelling of a known one, and that spelling."""
    strings, known_strings = to_arrow_strings(ids), to_arrow_strings(known_ids)
    is_new = ~np.asarray(pc.is_in(strings, known_strings))
    if not is_new.any():
        return None
    if padded_width and not match_regex(strings, r"^0\d").any():
        is_short = is_new & match_regex(strings, r"^\d+$")
        is_short &= np.asarray(pc.utf8_length(strings)) < padded_width
        if is_short.any():
            return int(is_short.argmax()), ids[is_short.argmax()].zfill(padded_width)
    keys, known_keys = compute_id_keys(strings), compute_id_keys(known_strings)
    if len(known_keys.unique()) < len(known_keys):  # The training data tells such ids apart.
        return None
    known_indices = np.asarray(pc.index_in(keys, known_keys).fill_null(-1))
    if not (is_respelled := is_new & (known_indices >= 0)).any():
        return None
    return int(is_respelled.argmax()), known_ids[known_indices[is_respelled.argmax()]]
