"""The items of a preview page as display text: titles, images, histories and reasons."""

import re
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from prefs_recs.data.events import Events
from prefs_recs.data.times import TICKS_PER_UNIT
from prefs_recs.inference.explanations import Explanation, aggregate_neighbour_terms
from prefs_recs.inference.result_batch import ResultBatch
from prefs_recs.inference.score_input import Session
from prefs_recs.inference.scorer import Scorer
from prefs_recs.models.popularity import Popularity
from prefs_recs.runtime.errors import format_truncated_list, logger

MAX_HISTORY_ITEMS = 10
MAX_REASONS = 2
MIN_TRENDING_LIFT = 1.5
_POPULAR_NOTE = ("Popular item", "")

# A relative path has no scheme and no backslash, with which it could name a network share.
_IMAGE_SOURCE_PATTERN = (
    r"(?i)https?://.+|data:image/.+|[^:\\]+\.(avif|bmp|gif|jpe?g|png|svg|webp)(\?.*)?"
)
_PHRASES_BY_SOURCE = {
    "similar users": "From similar users",
    "features": "New item with matching features",
}


class Card(NamedTuple):
    """One item on the page. All strings are plain text.

    Attributes:
        hue: A colour, in degrees, that identifies the item wherever it has no image.
        cells: The item's non-empty cells in the columns that the rules use.
        notes: Pairs of a phrase and its detail, such as ("Similar to", a title). Either may be "".
    """

    item: str
    title: str
    image: str | None
    hue: int
    cells: dict[str, str]
    notes: list[tuple[str, str]]


class CardBuilder:
    def __init__(self, scorer: Scorer, image_col: str | None, columns: Iterable[str]) -> None:
        metadata = scorer.data.item_metadata
        if image_col is not None:
            metadata.require_columns("--image-col")
        self._scorer, self._data = scorer, scorer.data
        self._image_col = None if image_col is None else metadata.resolve_column(image_col)
        self._columns = [metadata.resolve_column(str(column)) for column in columns]
        self._rejected_images: dict[str, str] = {}

    def build_card(self, item: str, notes: Iterable[tuple[str, str]] = ()) -> Card:
        metadata = self._data.item_metadata
        row = metadata.items.get_indices([item])[0]
        cells = {name: column[row] for name, column in metadata.columns.items() if row >= 0}
        image_cell = cells.get(self._image_col, "").strip() if self._image_col else ""
        image = parse_image_source(image_cell)
        if image_cell and image is None:
            self._rejected_images[item] = image_cell
        hue = zlib.crc32(item.encode(errors="replace")) % 360
        shown_cells = {name: cells[name] for name in self._columns if cells.get(name)}
        return Card(item, self._get_title(item), image, hue, shown_cells, list(notes))

    def build_list(self, batch: ResultBatch) -> list[Card]:
        return [
            self.build_card(row["item"], [_POPULAR_NOTE] if row.get("fallback") else [])
            for row in batch.to_records()
        ]

    def build_recommendations(self, user: int, rows: list[dict[str, Any]]) -> list[Card]:
        """Return the explained list of a user index, which is -1 for an unknown user."""
        cards = []
        for row in rows:
            reasons = self._select_reasons(user, row["item"], row["because"])
            notes = self._describe_reasons(reasons)
            if row["fallback"] or (not notes and isinstance(self._scorer.model, Popularity)):
                notes = [_POPULAR_NOTE]
            cards.append(self.build_card(row["item"], notes))
        return cards

    def build_history(self, user: int) -> list[Card]:
        """Return a user's latest items or, without times, the targets with the highest values."""
        data = self._data
        events = data.get_user_events(user)
        keys = [events.values, data.schema.mark_targets(events)]
        order = np.lexsort(keys if events.times is None else [*keys, events.times])[::-1]
        return [
            self.build_card(
                data.items[item], [self._describe_events(events.take(events.items == item))]
            )
            for item in pd.unique(events.items[order])[:MAX_HISTORY_ITEMS]
        ]

    def warn_of_rejected_images(self) -> None:
        if self._rejected_images:
            logger.warning(
                "Ignored the cells of %r that are not an http, https or data:image URL, or a "
                "relative path of an image file: %s.",
                self._image_col,
                format_truncated_list(self._rejected_images.values(), max_count=2),
            )

    def _get_title(self, item: str) -> str:
        return " ".join(self._data.titles.get(item, "").split()) or f"Item {item}"

    def _describe_events(self, events: Events) -> tuple[str, str]:
        """Return the types, counts or rating of one pair's events, and the date of the last."""
        schema = self._data.schema
        types = np.full(len(events), -1) if events.event_types is None else events.event_types
        phrases = []
        for type_index in pd.unique(types):
            name, values = (*schema.event_types, "")[type_index], events.values[types == type_index]
            if schema.is_implicit:
                total = values.sum() if schema.sums_duplicates else values[-1]
                count = np.format_float_positional(total, precision=2, trim="-")
                phrases.append(name if total == 1 else f"{name} ×{count}".strip())
            elif schema.list_event_rules()[type_index].is_target:
                phrases.append(f"{name or 'rated'} {values[-1]:g}")
            else:
                phrases.append(name)
        date = ""
        if schema.has_timestamps and events.times is not None:
            date = format_date(events.times.max())
        return ", ".join(filter(None, phrases)), date

    def _select_reasons(self, user: int, item: str, explanation: Explanation) -> Explanation:
        """Return reasons that name only items of the user's own history, and no other user."""
        scorer, reasons = self._scorer, aggregate_neighbour_terms(explanation)
        if isinstance(scorer.model, Popularity):  # Similarity has no effect on its scores.
            return [reason for reason in reasons if "similarity" not in reason]
        if any("user" in reason for reason in explanation):
            # The sum of other users' terms reads the same on every card.
            liked_items = Session.create_empty(user, self._data).list_liked_items(self._data)
            indices = scorer.items.get_indices([item])
            cosines = scorer.get_index("item").compute_cosines(indices, liked_items)[0]
            cosines[liked_items == indices] = 0
            if (cosine := cosines.max(initial=0)) > 0:
                nearest_item = scorer.items[liked_items[cosines.argmax()]]
                reasons.append({"item": nearest_item, "similarity": cosine})
        return reasons

    def _describe_reasons(self, explanation: Explanation) -> list[tuple[str, str]]:
        """Return the strongest reasons that raise the score."""
        reasons = [reason for reason in explanation if reason.get("term", 1) > 0]
        reasons.sort(key=lambda reason: -reason.get("term", 0))
        notes: dict[str, str] = {}
        for reason in reasons:
            if "item" in reason:
                phrase = "Because of" if "term" in reason else "Similar to"
                notes.setdefault(phrase, self._get_title(reason["item"]))
            elif text := reason.get("description") or _PHRASES_BY_SOURCE.get(reason["source"]):
                notes[text[0].upper() + text[1:]] = ""
        if any(reason.get("lift", 0) >= MIN_TRENDING_LIFT for reason in explanation):
            notes["Trending"] = ""
        elif not notes and any("lift" in reason for reason in explanation):
            return [_POPULAR_NOTE]
        return list(notes.items())[:MAX_REASONS]


def format_date(ticks: int) -> str:
    return str(np.datetime_as_string(np.datetime64(int(ticks) // TICKS_PER_UNIT, "s"), "D"))


def parse_image_source(cell: str) -> str | None:
    """Return the first image URL or relative path in `cell`, or None if it is not allowed."""
    source = re.split(r"\s*[|,]\s*(?=https?://)", cell.strip())[0]
    if source.startswith("//"):  # In a local file, this would be a file: URL with a host.
        source = f"https:{source}"
    # Browsers remove tabs and newlines from a URL, so those could hide a scheme or a host.
    return source if source.isprintable() and re.fullmatch(_IMAGE_SOURCE_PATTERN, source) else None
