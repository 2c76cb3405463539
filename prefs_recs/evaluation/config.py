"""The validated evaluation options."""

import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from prefs_recs.data.id_map import normalise_ids
from prefs_recs.data.id_pairs import IdPairs
from prefs_recs.data.interactions import Interactions
from prefs_recs.inference.pairs import parse_pairs
from prefs_recs.inference.query import PairSource, Query, Where, parse_max_per, parse_where
from prefs_recs.runtime.errors import make_unknown_name_error, require_choice
from prefs_recs.runtime.validation import make_number_validator

CANDIDATE_MODES = ("all", "test-items", "known-items", "new-items")
_validate_rating = make_number_validator(math.isfinite, "a finite rating")


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig:
    """Validated `EvaluationOptions`, with their defaults."""

    candidates: str | PairSource = "all"
    relevant_from: float | None = None
    gain: str | None = None
    include_seen: bool = False
    where: Where | None = None
    max_per: Mapping[str, int] | None = None
    exclude_pairs: PairSource | None = None

    def __post_init__(self) -> None:
        name: Any = self.candidates
        is_word = isinstance(name, str) and name.replace("-", "").replace("_", "").isalpha()
        if is_word and name not in CANDIDATE_MODES and not os.path.lexists(name):
            raise make_unknown_name_error("--candidates", name, CANDIDATE_MODES)
        require_choice("--gain", self.gain or "rating", ("rating", "binary"))
        if self.relevant_from is not None:
            _validate_rating("--relevant-from", self.relevant_from)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build a configuration. The CLI passes `where` and `max_per` as lists of strings."""
        options = dict(options)
        for name, parse in (("where", parse_where), ("max_per", parse_max_per)):
            if not isinstance(value := options.get(name), Mapping | None):
                options[name] = parse([value] if isinstance(value, str) else value) or None
        return cls(**options)

    @property
    def candidate_mode(self) -> str:
        """One of `CANDIDATE_MODES`, or "per-user" if `candidates` holds pairs."""
        is_mode = isinstance(self.candidates, str) and self.candidates in CANDIDATE_MODES
        return str(self.candidates) if is_mode else "per-user"

    def read_pairs(self, data: Interactions) -> Self:
        """Return a configuration whose files and tables are read, with the id formats of `data`."""
        sources = {"exclude_pairs": self.exclude_pairs, "candidates": self.to_query().candidates}
        pairs: dict[str, Any] = {
            name: parse_pairs(source, data, name)
            for name, source in sources.items()
            if source is not None
        }
        return replace(self, **pairs)

    def to_query(self) -> Query:
        """Return the filters as a query."""
        return Query(
            where=self.where,
            max_per=self.max_per,
            exclude_pairs=self.exclude_pairs,
            candidates=self.candidates if self.candidate_mode == "per-user" else None,
            include_seen=self.include_seen,
        )

    def describe_rules(self) -> dict[str, Any]:
        """Return the rules that are set as JSON values. Call `read_pairs` first."""
        rules: dict[str, Any] = {}
        if self.where:
            rules["where"] = {str(key): normalise_ids(value) for key, value in self.where.items()}
        if self.max_per:
            rules["max_per"] = dict(self.max_per)
        for name in ("candidates", "exclude_pairs"):
            if isinstance(pairs := getattr(self, name), IdPairs):
                rules[f"{name}_fingerprint"] = _compute_fingerprint(pairs)
        return rules

    def describe(self) -> dict[str, Any]:
        """Return everything in the configuration that can change a result, as JSON values."""
        return {
            "candidates": self.candidate_mode,
            "relevant_from": self.relevant_from,
            "gain": self.gain,
            "include_seen": self.include_seen,
            **self.describe_rules(),
        }


def choose_gain(data: Interactions) -> str:
    """Return the default gain of nDCG."""
    return "binary" if data.count_like else "rating"


def _compute_fingerprint(pairs: IdPairs) -> str:
    digest = hashlib.sha256(repr((pairs.users.ids.tolist(), pairs.items.ids.tolist())).encode())
    digest.update(pairs.user_indices.tobytes() + pairs.item_indices.tobytes())
    return digest.hexdigest()[:32]
