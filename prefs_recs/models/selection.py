"""Which built-in top-N models apply to a data set. `auto` and the presets share these rules."""

from prefs_recs.data.interactions import Interactions

MAX_EASE_ITEMS = 15_000  # EASE takes time cubic in the number of items
# The models that run only on request.
OPTIONAL_MODELS = ("bpr",)


def list_applicable_models(
    data: Interactions, *, predicts_next_events: bool, include_seen: bool
) -> list[str]:
    """Return the names of the top-N models that are worth fitting on `data`, baselines first.

    Args:
        data: The training data.
        predicts_next_events: Whether the test events follow the events that a model is given.
        include_seen: Whether the items in a user's history are candidates.
    """
    is_applicable = {
        "popularity": True,
        "trending": data.has_global_time_order,
        "repeat": include_seen or data.has_auxiliary_events,
        "wsr": True,
        "rp3beta": True,
        "wrmf": True,
        "bpr": True,
        "ease": data.n_items <= MAX_EASE_ITEMS,
        "prefs2vec": True,
        "prin": True,
        "nextitem": predicts_next_events,
    }
    return [name for name, applies in is_applicable.items() if applies]
