"""Export of embeddings as word2vec text, word2vec binary or Parquet."""

from typing import Annotated

import numpy as np
import pandas as pd
from scipy import sparse

from prefs_recs.inference.scorer import ScoringModel
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, require_choice
from prefs_recs.runtime.filesystem import PathLike, write_atomically
from prefs_recs.runtime.type_checks import TypeRule, check_types
from prefs_recs.storage.table_writer import require_suffix, write_frames

type _Model = Annotated[
    ScoringModel, TypeRule("a fitted model", lambda value: hasattr(type(value), "vectors"))
]


@check_types
def export_embeddings(model: _Model, path: PathLike, side: str | None = None) -> int:
    """Write the vectors that `similar_items` or `similar_users` compares.

    Args:
        model: A fitted model that has embeddings.
        path: A word2vec file (.txt, .vec, .w2v or .bin) or a .parquet file.
        side: "user" or "item". Defaults to the model's `side`, or to "item" if it has none.

    Returns:
        The number of vectors written.
    """
    side = side or str(model.resolved.get("side", "item"))
    suffix = require_suffix(path, (".txt", ".vec", ".w2v", ".bin", ".parquet"))
    require_choice("side", side, ("user", "item"))
    vectors = model.vectors(side)
    if sparse.issparse(vectors):
        raise PrefsError(
            f"{model.spec} has no embeddings. Use a model such as prefs2vec, prin or wrmf."
        )
    data = model.data
    ids = (data.users if side == "user" else data.items).ids.tolist()
    vectors = np.ascontiguousarray(vectors, dtype=np.float32)
    if suffix == ".parquet":
        frame = pd.DataFrame({side: ids, "vector": list(vectors)})
        return write_frames([frame], path, data.permission_mask)
    if invalid_ids := [raw_id for raw_id in ids if len(raw_id.split()) != 1]:
        raise PrefsError(
            "The word2vec format does not support ids with spaces, such as "
            f"{format_truncated_list(invalid_ids)}. Export to .parquet instead."
        )
    from gensim.models import KeyedVectors

    keyed_vectors = KeyedVectors(vectors.shape[1])
    keyed_vectors.add_vectors(ids, vectors)
    # gensim writes by descending count, so these counts preserve the order of `ids`.
    keyed_vectors.expandos["count"] = np.arange(len(ids), 0, -1)
    with write_atomically(path, data.permission_mask) as temporary_path:
        keyed_vectors.save_word2vec_format(str(temporary_path), binary=suffix == ".bin")
    return len(ids)
