"""The compute device for array operations: CPU threads with NumPy, or a CUDA GPU with CuPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Self

import numpy as np
from scipy import sparse

from prefs_recs.runtime.arrays import Array
from prefs_recs.runtime.errors import PrefsError, import_extra, require_choice
from prefs_recs.runtime.resources import resolve_thread_count
from prefs_recs.runtime.sparse_rows import SparseRows
from prefs_recs.runtime.threads import BoundedThreadPool, limit_blas_threads

GPU_TASK_ELEMENTS = 2**27


@dataclass(frozen=True)
class Device:
    """A CPU or a GPU, and the number of host threads.

    NumPy functions dispatch to CuPy for CuPy arrays, so code that creates its arrays with `upload`
    or with NumPy's `like` argument runs on both.
    """

    threads: int = 1
    is_gpu: bool = False

    @classmethod
    def from_name(cls, name: str = "cpu", threads: int | None = None) -> Self:
        """Return the device "cpu" or "cuda". Raise PrefsError if CuPy or a GPU is missing."""
        require_choice("device", name, ("cpu", "cuda"))
        if name == "cpu":
            return cls(resolve_thread_count(threads))
        try:
            import_extra("cupy", "cuda").cuda.runtime.getDeviceCount()
        except PrefsError as error:
            raise PrefsError(f'{error} for CUDA 12, or ".[cuda13]" for CUDA 13.') from error
        except RuntimeError as error:
            raise PrefsError(f"No CUDA GPU was found ({error}). Use --device cpu.") from error
        return cls(resolve_thread_count(threads), is_gpu=True)

    @property
    def host(self) -> "Device":
        """The CPU device with the same thread count."""
        return Device(self.threads)

    @property
    def worker_count(self) -> int:
        """The number of threads that submit tasks. A GPU runs one task at a time."""
        return 1 if self.is_gpu else self.threads

    @property
    def xp(self) -> ModuleType:
        """The array module: `cupy` or `numpy`."""
        return import_extra("cupy", "cuda") if self.is_gpu else np

    @contextmanager
    def open_thread_pool(self) -> Iterator[BoundedThreadPool]:
        """Yield a pool of `worker_count` threads, with BLAS limited to one thread.

        Unlike BLAS threads, the pool also parallelises element-wise operations.
        """
        with limit_blas_threads(1), BoundedThreadPool(self.worker_count) as pool:
            yield pool

    def upload(self, array: Array) -> Array:
        """Copy a dense host array to the GPU. On a CPU, return `array` itself."""
        return self.xp.asarray(array) if self.is_gpu else array

    def upload_sparse(self, matrix: sparse.csr_array) -> SparseRows:
        return SparseRows(*map(self.upload, (matrix.data, matrix.indices, matrix.indptr)))

    def get_rows_per_task(self, column_count: int, cpu_task_elements: int) -> int:
        """Return the number of matrix rows in one task, at least 1.

        A CPU task has `cpu_task_elements` elements, to fit in the cache. A GPU is faster with a
        few large tasks, so it uses `GPU_TASK_ELEMENTS`.
        """
        task_elements = GPU_TASK_ELEMENTS if self.is_gpu else cpu_task_elements
        return max(1, task_elements // max(1, column_count))
