"""Tests of `device="cuda"`. They run on a CuPy mock, and also on a GPU if there is one.

The mock computes with NumPy. Like CuPy, it rejects operations that mix host and device arrays, and
the functions and keywords that CuPy lacks. It does not verify CuPy's own results.
"""

import importlib.util
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import prefs_recs as pr
from prefs_recs.embedding import exact_engine
from prefs_recs.embedding.log_partition import compute_log_partition
from prefs_recs.embedding.network import NetworkWeights, TrainingConfig
from prefs_recs.retrieval.topk import select_top_k
from prefs_recs.runtime import sparse_rows
from prefs_recs.runtime.device import Device
from tests.helpers import SHOP_CUT_DATE, make_shop_log

# According to the source of CuPy 14.3.
UNSUPPORTED_FUNCTIONS = {"block", "matvec", "nanquantile", "top_k", "unstack", "vecdot", "vecmat"}
UNSUPPORTED_KEYWORDS = {"device", "initial", "stable", "where"}
# CuPy waits for the GPU in these, and in boolean indexing and conversions to Python scalars.
SYNCHRONISING_FUNCTIONS = {"bincount", "flatnonzero", "nonzero", "repeat", "unique"}
# With `like=`, these create a device array from host arguments. NumPy also passes `device` to
# `ones`, `empty` and `full`, which CuPy rejects.
CREATION_FUNCTIONS = {np.arange, np.asarray, np.zeros}


def is_host_array(value):
    return isinstance(value, np.ndarray) or sparse.issparse(value)


def unwrap_arrays(value):
    if isinstance(value, tuple | list):
        return type(value)(map(unwrap_arrays, value))
    if is_host_array(value):
        raise TypeError("A host array was passed to a device operation.")
    return value.host_array if isinstance(value, MockDeviceArray) else value


def wrap_arrays(value):
    if isinstance(value, tuple):
        return tuple(map(wrap_arrays, value))
    if isinstance(value, np.generic):  # CuPy has no scalars: a reduction gives a 0-d device array
        value = np.asarray(value)
    return MockDeviceArray(value) if isinstance(value, np.ndarray) else value


def call_on_device(function, *args, **kwargs):
    name = function.__name__
    has_take_mode = name == "take" and "mode" in kwargs
    if name in UNSUPPORTED_FUNCTIONS or UNSUPPORTED_KEYWORDS & kwargs.keys() or has_take_mode:
        raise TypeError(f"CuPy does not support {name} with the keywords {list(kwargs)}.")
    MockDeviceArray.sync_count += name in SYNCHRONISING_FUNCTIONS
    host_kwargs = {key: unwrap_arrays(value) for key, value in kwargs.items()}
    return wrap_arrays(function(*unwrap_arrays(args), **host_kwargs))


class MockDeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    __cuda_array_interface__ = None
    sync_count = 0

    def __init__(self, host_array):
        self.host_array = host_array

    def get(self):
        MockDeviceArray.sync_count += 1
        return self.host_array.copy()

    def __array__(self, *args, **kwargs):
        raise TypeError("A device array was passed to a host operation.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return call_on_device(getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        if function in CREATION_FUNCTIONS:
            return wrap_arrays(np.array(function(*args, **kwargs)))
        return call_on_device(function, *args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        attribute = getattr(self.host_array, name)
        return partial(call_on_device, attribute) if callable(attribute) else wrap_arrays(attribute)

    def __bool__(self):
        return bool(self.get())

    def __len__(self):
        return len(self.host_array)

    def __getitem__(self, key):
        # CuPy accepts a host array as an index.
        host_key = key if isinstance(key, np.ndarray) else unwrap_arrays(key)
        MockDeviceArray.sync_count += getattr(host_key, "dtype", None) == np.bool_
        return wrap_arrays(self.host_array[host_key])

    def __int__(self):
        return int(self.get())

    def __setitem__(self, key, value):
        self.host_array[unwrap_arrays(key)] = unwrap_arrays(value)


def multiply_sparse_rows(*arguments):
    """Compute the result of the only custom kernel, and check the types in its signature."""
    values, columns, indptr, dense, width, product = unwrap_arrays(arguments)
    assert values.dtype == dense.dtype == product.dtype
    assert product.shape == (len(indptr) - 1, width)
    product[:] = sparse.csr_array((values, columns, indptr), (len(product), len(dense))) @ dense
    return arguments[-1]


def install_mock_cupy(monkeypatch, get_device_count):
    cupy = SimpleNamespace(
        asarray=lambda array: MockDeviceArray(np.array(array)),
        cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=get_device_count)),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(sparse_rows, "_create_product_kernel", lambda: multiply_sparse_rows)


@pytest.fixture(params=["mock", "gpu"])
def cuda(request, monkeypatch):
    if request.param == "mock":
        install_mock_cupy(monkeypatch, lambda: 1)
    try:
        Device.from_name("cuda")
    except pr.PrefsError:
        pytest.skip("requires CuPy and a GPU")


@pytest.mark.parametrize(
    "spec_prefix", ["prin:", "prin:negatives=100,", "prefs2vec:", "prefs2vec:side=item,"]
)
def test_cuda_fit_matches_cpu_fit_and_loads_without_a_gpu(cuda, sample, spec_prefix):
    train, test = pr.split(sample)
    spec = spec_prefix + "engine=exact,epochs=4"
    cuda_model = pr.make_model(spec, device="cuda").fit(train)
    cpu_model = pr.make_model(spec, device="cpu").fit(train)
    cuda_model.save("model.prefs")
    expected = pr.evaluate(cpu_model, test, candidates="test-items").metrics
    for model in (cuda_model, pr.load_model("model.prefs")):
        metrics = pr.evaluate(model, test, candidates="test-items").metrics
        assert metrics == pytest.approx(expected, rel=0.01)
        assert len(model.recommend_for([1, 2], explain=True, exclude=[3])) == 10
        assert len(model.similar_items(1)) == 10


@pytest.mark.parametrize(
    "spec",
    [
        "prin:engine=exact,epochs=4,dim=16",
        "prefs2vec:engine=exact,epochs=4,dim=16,approximate=true",
        "nextitem:epochs=2,dim=16,negatives=50",
        "nextitem:epochs=1,dim=16,logit_scale=6",
        "wrmf:dim=8",
        "bpr:dim=8,epochs=2",
        "wsr",
    ],
)
def test_cuda_inference_matches_cpu_with_item_features_after_update(cuda, spec):
    log = make_shop_log()
    initial_log, update_log = log[log["date"] < SHOP_CUT_DATE], log[log["date"] >= SHOP_CUT_DATE]
    items = pd.DataFrame({"item": range(130), "kind": ["even", "odd"] * 65})
    cuda_model = pr.make_model(spec, device="cuda")
    cuda_model.fit(initial_log, items=items, feature_cols=["kind"])
    cuda_model.update(update_log)
    cuda_model.save("model.prefs")
    for run_query in (
        lambda model: model.recommend(include_seen=True, exclude=[5]),
        lambda model: model.recommend("u1", explain=True, where={"kind": "odd"}),
        lambda model: model.recommend_for([1, 3]),
        lambda model: model.similar_items(1),
        lambda model: model.audience(2),
    ):
        expected = run_query(pr.load_model("model.prefs"))["score"]
        np.testing.assert_allclose(run_query(cuda_model)["score"], expected, rtol=1e-3)


def train_random_profiles(device_name, negatives, batch_size):
    profiles = sparse.random_array((120, 50), density=0.2, format="csr", dtype="f4", rng=0)
    config = TrainingConfig(
        "exact", 8, 2, 0.5, negatives, 0.02, batch_size=batch_size, hidden_dropout=0.2
    )
    return exact_engine.train(profiles, config, Device.from_name(device_name))


@pytest.mark.parametrize("negatives", [0, 15])
def test_cuda_and_cpu_train_the_same_network_over_several_chunks(cuda, negatives):
    cuda_network, cpu_network = (
        train_random_profiles(name, negatives, batch_size=3) for name in ("cuda", "cpu")
    )
    for name, expected in cpu_network.get_arrays().items():
        np.testing.assert_allclose(cuda_network.get_arrays()[name], expected, atol=1e-4)
    np.testing.assert_allclose(cuda_network.losses, cpu_network.losses, rtol=1e-4)


@pytest.mark.parametrize("negatives", [0, 15])
def test_training_steps_do_not_synchronise(monkeypatch, negatives):
    install_mock_cupy(monkeypatch, lambda: 1)

    def count_syncs(batch_size):
        MockDeviceArray.sync_count = 0
        train_random_profiles("cuda", negatives, batch_size)
        return MockDeviceArray.sync_count

    assert count_syncs(batch_size=10) == count_syncs(batch_size=60) > 0


def test_sampled_log_partition_on_cuda_matches_cpu(cuda):
    rng = np.random.default_rng(0)
    hidden, outputs = rng.standard_normal((2, 300, 8), np.float32)
    network = NetworkWeights(outputs, outputs, rng.standard_normal(300, np.float32))
    profiles = sparse.csr_array(rng.random((300, 300)) < 0.005, dtype=np.float32)
    cuda_values, cpu_values = (
        compute_log_partition(network, hidden, profiles, Device.from_name(name), sample_size=50)
        for name in ("cuda", "cpu")
    )
    np.testing.assert_allclose(cuda_values, cpu_values, rtol=1e-5)


def test_host_ranking_keeps_the_thread_count_of_a_cuda_model(cuda, sample):
    model = pr.WSR(device="cuda", threads=2).fit(sample)
    assert model.create_scorer().ranking_device == Device.from_name("cpu", threads=2)


def test_top_k_breaks_ties_identically_on_cuda_and_cpu(cuda):
    scores = np.random.default_rng(0).integers(40, size=(9, 3000)).astype(np.float32)
    np.testing.assert_array_equal(
        select_top_k(Device.from_name("cuda").upload(scores), 90).indices,
        select_top_k(scores, 90).indices,
    )


@pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="CuPy is installed")
def test_missing_cupy_error_gives_the_install_command(prefs):
    message = prefs.error("train", "--device", "cuda")
    assert 'pip install ".[cuda]" for CUDA 12, or ".[cuda13]" for CUDA 13' in message


def test_missing_gpu_is_reported_as_a_user_error(prefs, monkeypatch):
    def raise_driver_error():
        raise RuntimeError("cudaErrorInsufficientDriver")

    install_mock_cupy(monkeypatch, raise_driver_error)
    assert "No CUDA GPU" in prefs.error("train", "--device", "cuda")
