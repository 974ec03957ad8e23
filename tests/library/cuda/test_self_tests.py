"""The self-tests of the CUDA kernels, their cached results, and compilation for sm_90."""

import importlib
import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from slicewise.backends import selection
from slicewise.backends.cuda import self_test
from tests.support import fake_cuda
from tests.support.cuda_comparison import assert_matches_cpu, build_pair_computation

pytest.importorskip("triton")

from slicewise.backends.cuda import jit, triton_kernels
from slicewise.backends.cuda.triton_kernels import sort, transport

POINTER_TYPES = {
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.bool: "*i1",
    torch.int8: "*i8",
    torch.uint8: "*u8",
    torch.int16: "*i16",
    torch.int32: "*i32",
    torch.int64: "*i64",
}


def is_called_from_selection(_):
    """The fake device reports `is_cuda` only to the kernel selection, as it has no streams."""
    return sys._getframe(1).f_globals is vars(selection)


@pytest.fixture
def self_test_results(device, monkeypatch, tmp_path):
    """Require each kernel to pass its self-test, as in a new process with an empty cache."""
    monkeypatch.setattr(self_test, "_failures", failures := {})
    monkeypatch.setattr(self_test, "_get_cache_directory", lambda _: tmp_path)
    monkeypatch.setattr(
        fake_cuda.FakeCudaTensor, "is_cuda", property(is_called_from_selection), raising=False
    )
    with selection.select_kernels(None):
        yield failures


def get_triton_type(name, value):
    if torch.is_tensor(value):
        return POINTER_TYPES[value.dtype]
    return value if name.isupper() else "i32" if abs(value) < 2**31 else "i64"


@pytest.mark.slow
def test_every_kernel_passes_a_self_test_and_compiles_for_sm_90(
    device, self_test_results, monkeypatch
):
    variants, launch = {}, jit.Kernel.__call__

    def record_launch(kernel, program_count, *arguments, num_warps=4):
        function = kernel.function.fn
        types = list(map(get_triton_type, function.__code__.co_varnames, arguments))
        # The last variant of each kernel only: all of them would take minutes.
        variants[function.__module__, function.__name__] = types, num_warps
        launch(kernel, program_count, *arguments, num_warps=num_warps)

    monkeypatch.setattr(jit.Kernel, "__call__", record_launch)
    assert selection.verify_cuda_kernels(device) == dict.fromkeys(self_test.KERNEL_NAMES)
    modules = pkgutil.iter_modules(triton_kernels.__path__, f"{triton_kernels.__name__}.")
    assert variants.keys() == {
        (value.function.fn.__module__, name)
        for module in modules
        for name, value in vars(importlib.import_module(module.name)).items()
        if isinstance(value, jit.Kernel)
    }
    process = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_ahead.py")],
        input=json.dumps([[*key, *variant] for key, variant in variants.items()]),
        env=os.environ | {"TRITON_INTERPRET": "0"},
        text=True,
        capture_output=True,
    )
    assert process.returncode == 0, process.stderr[-3000:]
    compiled = [line.split() for line in process.stdout.splitlines()]
    assert len(compiled) == len(variants)
    # Atomic sums would make results depend on the order of execution.
    assert all(int(size) > 1000 and has_atomics == "False" for _, size, has_atomics in compiled)


def test_first_call_tests_only_its_kernels_and_caches_the_results(
    device, self_test_results, rng, monkeypatch
):
    x, y = rng.normal(size=(2, 5, 2)).astype(np.float32)
    assert_matches_cpu(device, build_pair_computation(seed=9871), x, y, rtol=1e-5)
    tested = {name for name, _ in self_test_results}
    assert tested == {"frames", "project", "sort", "sort_indices", "uniform_gradient"}
    self_test_results.clear()
    monkeypatch.setattr(self_test.importlib, "import_module", None)  # no self-test can run now
    assert [self_test.get_failure(name, device) for name in tested] == [None] * 5


@pytest.mark.parametrize(
    ("module", "kernel", "output_index", "space", "y_size", "disabled"),
    [
        (sort, "merge_runs", 1, "euclidean", 3, "sort"),
        (transport, "compute_chunk_distances", -1, "euclidean", 2, "merge"),
        (transport, "find_shifts", -3, "circle", 2, "circle"),
    ],
)
def test_wrong_kernel_is_disabled_with_a_warning_and_falls_back(
    device,
    self_test_results,
    monkeypatch,
    tmp_path,
    module,
    kernel,
    output_index,
    space,
    y_size,
    disabled,
):
    def write_wrong_output(_, *arguments, **__):
        arguments[output_index].fill_(0.25)

    monkeypatch.setattr(module, kernel, write_wrong_output)
    x = np.array([[0.1, 0.3], [0.47, 0.2], [0.6, 0.9]], np.float32)
    y = np.array([[0.96, 0.1], [0.3, 0.5], [0.8, 0.7]], np.float32)[:y_size]
    clouds = (x[:, 0], y[:, 0]) if space == "circle" else (x, y)
    with pytest.warns(UserWarning, match="is disabled"):
        assert_matches_cpu(device, build_pair_computation(space=space), *clouds, rtol=1e-5)
    assert "max absolute error" in self_test_results[disabled, device]
    assert not (tmp_path / disabled).exists()
