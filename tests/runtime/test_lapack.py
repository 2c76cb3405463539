import ctypes

import numpy as np
import pytest

from prefs_recs.runtime import lapack


def test_lower_triangle_equals_that_of_the_inverse():
    factors = np.random.default_rng(0).random((30, 30))
    gram = factors @ factors.T + np.eye(30)
    matrix = gram.astype(np.float32)
    lapack.invert_lower_triangle(matrix, threads=1)
    np.testing.assert_allclose(np.tril(matrix), np.tril(np.linalg.inv(gram)), atol=1e-4)


def test_singular_matrix_is_rejected():
    with pytest.raises(np.linalg.LinAlgError, match="spotrf"):
        lapack.invert_lower_triangle(np.ones((3, 3), np.float32), threads=1)


def test_routines_release_the_gil():
    # ctypes keeps the GIL only for a prototype with this flag.
    assert not lapack._CholeskyRoutine._flags_ & ctypes._FUNCFLAG_PYTHONAPI
