"""What a result records so that it can be reproduced: the code, the data and the protocol."""

import math
import platform
from collections.abc import Mapping
from typing import Any

import numpy as np

from prefs_recs.data.interactions import Interactions
from prefs_recs.data.times import format_time
from prefs_recs.evaluation.config import EvaluationConfig
from prefs_recs.evaluation.result import Evaluation
from prefs_recs.experiments.experiment import Experiment
from prefs_recs.runtime.errors import escape_control_characters
from prefs_recs.runtime.version import VERSION, compute_package_fingerprint

_MAX_REPR_LENGTH = 200


def _describe_code() -> dict[str, str]:
    """Return the version, and a hash that tells apart two checkouts with the same version."""
    return {
        "version": VERSION,
        "source_fingerprint": compute_package_fingerprint("prefs_recs"),
        "python": platform.python_version(),
    }


def describe_setup(experiment: Experiment) -> dict[str, Any]:
    """Return the versions, the data's fingerprints and summaries, and the protocol."""
    test_data = experiment.test_data
    return {
        **_describe_code(),
        **experiment.description,
        "data": experiment.data.summary(),
        "test": None if test_data is None else test_data.summary(),
    }


def record_setup(
    result: Evaluation, train: Interactions, test: Interactions, config: EvaluationConfig
) -> Evaluation:
    """Set `notes["setup"]` of a result that has no `Experiment`, and return the result."""
    result.notes["setup"] = _describe_code() | {
        "data_fingerprint": train.compute_fingerprint(),
        "test_fingerprint": test.compute_fingerprint(),
        "protocol": config.describe(),
        "metrics": list(result.metrics),
    }
    return result


def describe_provenance(setup: dict[str, Any]) -> str:
    """Return the library version and the abbreviated fingerprint of the data."""
    subject = "first fold's" if "folds" in setup else "data"
    return f"prefs-recs {setup['version']}; {subject} fingerprint {setup['data_fingerprint'][:12]}."


def describe_protocol(result: Evaluation, setup: dict[str, Any]) -> str:
    """Summarise the split and the evaluation options."""
    notes = result.notes
    if "folds" in setup:
        clauses = [f"{len(setup['folds'])} folds supplied by the user, aggregated by user"]
    elif setup["test"]:
        clauses = ["Test set supplied by the user"]
    else:
        clauses = [_describe_split(setup["split"], setup["data"].get("time_kind") == "timestamp")]
    match notes["test_protocol"]:
        case "session-prefixes":
            clauses.append(f"{notes['cases']:,} prefixes of {result.users:,} new sessions")
        case "held-out-users":
            clauses.append(f"{result.users:,} new users, each scored from a part of their profile")
        case _:
            clauses.append(f"{result.users:,} users")
    clauses += [f"candidates: {notes['candidates']}", f"gain: {notes['gain']}"]
    if notes["relevant_from"] is not None:
        clauses.append(f"minimum relevant rating: {notes['relevant_from']:g}")
    clauses += [f"{name}: {notes[name]}" for name in ("where", "max_per") if name in notes]
    if "exclude_pairs_fingerprint" in notes:
        clauses.append("the given pairs were never listed")
    if "blocked_pairs" in notes:
        clauses.append(f"{notes['blocked_pairs']:,} test pairs with a blocklisted item excluded")
    if notes["cold_users"]:
        clauses.append(f"{notes['cold_users']:,} users with no training rating excluded")
    if skipped_count := notes.get("skipped_users"):
        clauses.append(f"{skipped_count:,} test users with nothing to predict skipped")
    pair_count = f"{notes['test_pairs']:,} test pairs"
    if notes["repeat_pairs"] or notes["new_item_pairs"] or notes["include_seen"]:
        repeat_handling = "count" if notes["include_seen"] else "were excluded"
        clauses.append(
            f"of {pair_count}, {notes['repeat_pairs']:,} were repeats, which {repeat_handling}, "
            f"and {notes['new_item_pairs']:,} had new items"
        )
    else:
        clauses.append(pair_count)
    return escape_control_characters("; ".join(clauses) + ".")


def _describe_split(split: dict[str, Any], has_timestamps: bool) -> str:
    held_out, seed = f"{split['test_size']:.0%} held out", f"seed {split['seed']}"
    cut = None if split["cut"] is None else f"cut at {format_time(split['cut'], has_timestamps)}"
    match split["method"]:
        case "random":
            text = f"Random split within each user, {held_out}, {seed}"
        case "kfold":
            text = f"{split['folds']} folds aggregated by user, {seed}"
        case "last":
            text = f"Leave-last-{split['last']}-out split"
            if split["ties"] == "random":
                text += f", ties broken at random, {seed}"
        case "users":
            text = f"Split by user, {cut or f'{held_out}, {seed}'}"
        case _:
            text = "Time split"
            if split["folds"] > 1:
                text += f" with {split['folds']} rolling windows aggregated by user"
            text += f", {cut or f'the latest {held_out}'}"
    if split["item_core"] is not None:
        return f"{text}, {split['core']}-core for users and {split['item_core']}-core for items"
    return f"{text}, {split['core']}-core" if split["core"] > 1 else text


def convert_to_json_value(value: Any) -> Any:
    """Convert a hyperparameter value, which a plugin may give any type, to strict JSON."""
    match value:
        case np.generic():
            return convert_to_json_value(value.item())
        case float() if not math.isfinite(value):
            return str(value)
        case None | str() | int() | float():
            return value
        case Mapping():
            return {str(key): convert_to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [convert_to_json_value(item) for item in value]
    return repr(value)[:_MAX_REPR_LENGTH]
