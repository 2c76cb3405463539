from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401 (loads the second BLAS library before the thread counts are read)
from threadpoolctl import threadpool_info, threadpool_limits

import prefs_recs as pr
from prefs_recs.runtime.threads import BoundedThreadPool


def get_thread_counts():
    return {library["filepath"]: library["num_threads"] for library in threadpool_info()}


def test_concurrent_inference_restores_blas_thread_count(sample):
    model = pr.PRIN(engine="exact", epochs=1, dim=4).fit(sample)

    def send_request(index):
        return model.recommend() if index % 2 else model.recommend_for([index + 1])

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(6) as executor:
        expected = get_thread_counts()
        list(executor.map(send_request, range(24)))
        assert get_thread_counts() == expected


@pytest.mark.parametrize("threads", [1, 3])
def test_pool_map_preserves_order_and_consumes_tasks_lazily(threads):
    tasks = iter(range(1000))
    with BoundedThreadPool(threads) as pool:
        results = pool.map(str, tasks)
        assert [next(results) for _ in range(3)] == ["0", "1", "2"]
    assert next(tasks) < 20


@pytest.mark.parametrize("threads", [1, 3])
def test_pool_run_calls_each_task_once_and_propagates_errors(threads):
    completed = []
    with BoundedThreadPool(threads) as pool:
        pool.run(completed.append, range(100))
        with pytest.raises(ZeroDivisionError):
            pool.run(lambda divisor: 1 / divisor, range(-50, 50))
    assert sorted(completed) == list(range(100))
