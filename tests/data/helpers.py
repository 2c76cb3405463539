"""Accessors for the tests of incremental updates."""


def get_pair_values(model):
    """Return the rating or count of each (user id, item id) in the model's training data."""
    rows = model.data.to_frame().itertuples(index=False)
    return {(user, item): value for user, item, value, *_ in rows}
