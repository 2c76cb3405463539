import gzip
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.io import mmwrite

import prefs_recs as pr
from tests.io.helpers import to_triples


@pytest.mark.parametrize(
    "matrix_type",
    [sparse.csr_array, sparse.csc_array, sparse.coo_array, sparse.csr_matrix, sparse.coo_matrix],
)
def test_all_sparse_types_load_identically_and_are_copied(matrix_type):
    rows, columns = np.array([2, 0, 0], dtype=np.int64), np.array([1, 3, 1], dtype=np.int64)
    matrix = matrix_type(([1.0, 2, 3], (rows, columns)))
    original = matrix.toarray()
    data = pr.load(matrix)
    assert data.to_frame().to_numpy().tolist() == [["0", "1", 3], ["0", "3", 2], ["2", "1", 1]]
    assert data.matrix.indices.dtype == np.int32
    data.matrix.data[:] = 0
    np.testing.assert_array_equal(matrix.toarray(), original)


def test_matrix_files_match_the_in_memory_matrix():
    matrix = sparse.coo_array(([5.0, 4], ([0, 1], [0, 2])), (3, 4))
    mmwrite("ratings.mtx", matrix)
    sparse.save_npz("ratings.npz", matrix.tocsr())
    Path("ratings.txt").write_bytes(Path("ratings.mtx").read_bytes())
    Path("ratings.mtx.gz").write_bytes(gzip.compress(Path("ratings.mtx").read_bytes()))
    for source in (matrix, "ratings.mtx", "ratings.npz", "ratings.txt", "ratings.mtx.gz"):
        assert to_triples(pr.load(source)) == [("0", "0", 5), ("1", "2", 4)]


def test_npz_file_without_a_sparse_matrix_is_rejected():
    np.savez("other.npz", a=np.array([{}]))
    with pytest.raises(pr.PrefsError, match="as a sparse matrix"):
        pr.load("other.npz")
