"""LAPACK calls that release the GIL.

The wrappers in `scipy.linalg` hold it, which stops a Dask worker's heartbeats until the scheduler
kills the worker. `ctypes` releases it around the same routines in `scipy.linalg.cython_lapack`.
"""

import ctypes
from ctypes import PYFUNCTYPE, byref, c_char_p, c_int, c_void_p, py_object, pythonapi

import numpy as np

from prefs_recs.runtime.threads import limit_blas_threads

_get_capsule_name = PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", pythonapi))
_get_capsule_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", pythonapi)
)
_CholeskyRoutine = ctypes.CFUNCTYPE(
    None,
    c_char_p,  # uplo
    ctypes.POINTER(c_int),  # n
    np.ctypeslib.ndpointer(np.float32, ndim=2, flags=("C_CONTIGUOUS", "WRITEABLE")),  # a
    ctypes.POINTER(c_int),  # lda
    ctypes.POINTER(c_int),  # info
)


def invert_lower_triangle(matrix: np.ndarray, threads: int) -> None:
    """Overwrite the lower triangle of a symmetric float32 matrix with that of its inverse.

    Raise `LinAlgError` if the matrix is not positive definite.
    """
    from scipy.linalg import cython_lapack  # This loads SciPy's BLAS, so it precedes the limit.

    order, status = c_int(len(matrix)), c_int()
    with limit_blas_threads(threads):
        for name in ("spotrf", "spotri"):
            capsule = cython_lapack.__pyx_capi__[name]
            routine = _CholeskyRoutine(_get_capsule_pointer(capsule, _get_capsule_name(capsule)))
            # LAPACK reads the array in Fortran order, so its upper triangle is our lower one.
            routine(b"U", byref(order), matrix, byref(order), byref(status))
            if status.value:
                raise np.linalg.LinAlgError(f"{name} failed with status {status.value}.")
