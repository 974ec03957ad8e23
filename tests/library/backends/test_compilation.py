"""When kernels are compiled, where they are cached, and which fallback runs until then."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numba
import numpy as np
import ot
import pytest
import torch
from filelock import FileLock
from numba.core.extending import _Intrinsic
from numpy.testing import assert_allclose

import slicewise as sw
from slicewise import warmup
from slicewise.backends import compilation
from slicewise.backends.cpu import cache, interpreter, simd, solver
from slicewise.backends.cpu.jit import Kernel, routine
from slicewise.backends.cpu_backend import CpuBackend
from slicewise.backends.interface import Problem
from slicewise.backends.reference.permutations import compute_split_distances
from slicewise.core.measures import Measures
from tests.library.backends.small_calls import compute_results

SMALL, LARGE = np.ones(3), np.ones(1 << 20)


def add_entries(values):
    total = 0.0
    for value in values:
        total += value
    return total


@pytest.fixture
def cache_directory(monkeypatch, tmp_path):
    """The state of a new process with an empty cache."""
    monkeypatch.setattr(compilation, "_state", compilation._ProcessState())
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    cache.find_cache_directories.cache_clear()
    yield tmp_path / "slicewise"
    cache.find_cache_directories.cache_clear()


def make_directories_read_only(monkeypatch):
    """File permissions would not stop root."""

    def raise_permission_error(dir):
        raise PermissionError(dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", raise_permission_error)
    cache.find_cache_directories.cache_clear()


def test_small_calls_compile_nothing_and_match_the_compiled_kernels(tmp_path):
    script = Path(__file__).with_name("small_calls.py")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    process = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert list(tmp_path.rglob("*.nbc")) == []
    for dtype, tolerance in (("float32", 1e-4), ("float64", 1e-9)):
        actual = json.loads(process.stdout)[dtype]
        for name, expected in compute_results(dtype).items():
            # These stop at a tolerance, and a collection is in float32.
            max_error = (
                max(tolerance, 1e-6) if name.startswith(("usw", "suot", "search")) else tolerance
            )
            assert_allclose(
                actual[name], expected, max_error, max_error, err_msg=f"{name}, {dtype}"
            )


def test_interpreter_replaces_every_vector_intrinsic():
    intrinsics = {name: value for name, value in vars(simd).items() if type(value) is _Intrinsic}
    assert "load" in intrinsics
    replaced = interpreter._REPLACEMENT_BY_ID
    assert [name for name, value in intrinsics.items() if id(value) not in replaced] == []


@pytest.mark.parametrize(("marked_count", "p"), [(1, 2), (4, 1), (6, 3.5)])
def test_reference_split_distances_match_pot(rng, marked_count, p):
    points, directions = rng.normal(size=(12, 3)), rng.normal(size=(5, 3))
    labels = np.array([rng.permutation(12) < marked_count for _ in range(4)])
    problem = Problem(Measures.from_points(torch.tensor(points)), None, directions, p, False)
    coordinates = points @ directions.T
    costs = [ot.wasserstein_1d(coordinates[row], coordinates[~row], p=p).mean() for row in labels]
    assert_allclose(compute_split_distances(problem, labels) ** p, costs, rtol=1e-12)


def test_small_call_is_interpreted_and_large_call_compiles_with_a_notice(cache_directory, caplog):
    kernel = Kernel(add_entries)
    assert (kernel(SMALL), kernel.signatures, caplog.messages) == (3, [], [])
    assert (kernel(LARGE), len(kernel.signatures)) == (len(LARGE), 1)
    assert ["compiling" in message for message in caplog.messages] == [True]


def test_small_calls_compile_after_fallback_budget_is_exhausted(cache_directory):
    compilation._state.fallback_seconds_left = 1e-12
    kernel = Kernel(add_entries)
    assert [(kernel(SMALL), len(kernel.signatures)) for _ in range(2)] == [(3, 0), (3, 1)]


def test_small_call_compiles_after_warm_up(cache_directory):
    sw.warm_up()
    kernel = Kernel(add_entries)
    assert (kernel(SMALL), len(kernel.signatures)) == (3, 1)


@pytest.mark.parametrize(("size", "expected_calls"), [(100, 0), (100_000, 1)])
def test_only_a_large_distance_waits_for_the_compiled_solver(
    cache_directory, monkeypatch, size, expected_calls
):
    calls, solve = [], solver.solve_problem
    monkeypatch.setattr(solver, "is_compiled", lambda _: False)
    monkeypatch.setattr(
        solver, "solve_problem", lambda problem: calls.append(problem) or solve(problem)
    )
    x, y = (Measures.from_points(torch.full((size, 2), value)) for value in (0.0, 3.0))
    solution = CpuBackend().solve(Problem(x, y, np.tile(np.eye(2), (32, 1)), 2.0, True))
    assert (solution.distances.item(), len(calls)) == (pytest.approx(3), expected_calls)


def test_solver_recognizes_its_compiled_signatures():
    assert [solver.is_compiled(dtype) for dtype in (np.float32, np.float64)] == [True, True]


@pytest.mark.parametrize("is_read_only", [False, True])
def test_small_call_loads_a_cached_kernel(cache_directory, monkeypatch, is_read_only):
    Kernel(add_entries)(LARGE)
    if is_read_only:
        make_directories_read_only(monkeypatch)
    kernel = Kernel(add_entries)
    assert (kernel(SMALL), kernel.stats.cache_hits.total()) == (3, 1)


def test_kernel_compiles_without_a_writable_directory(cache_directory, monkeypatch):
    make_directories_read_only(monkeypatch)
    assert Kernel(add_entries)(LARGE) == len(LARGE)
    assert list(cache_directory.iterdir()) == []


def test_truncated_cache_file_is_replaced(cache_directory):
    Kernel(add_entries)(LARGE)
    (path,) = cache_directory.iterdir()
    path.write_bytes(path.read_bytes()[:100])
    assert Kernel(add_entries)(LARGE) == len(LARGE)
    assert path.stat().st_size > 100


def test_routine_is_compiled_once_for_all_constant_arguments(cache_directory):
    @routine
    def multiply_values(value, factor):
        return value * factor

    kernel = Kernel(lambda values: multiply_values(values[0], 2) + multiply_values(values[0], 3))
    assert (kernel(LARGE), len(multiply_values.signatures)) == (5, 1)


def test_background_compilation_does_not_block_small_calls(cache_directory):
    kernel, resume, finished = Kernel(add_entries), threading.Event(), threading.Event()

    def warm_up():
        if compilation.is_compiling_in_background():
            assert resume.wait(60)
        with compilation.require_compilation():
            kernel(SMALL)
        finished.set()

    compilation.disable_fallback()
    with compilation.compile_in_background(warm_up):
        assert (kernel(SMALL), kernel.signatures) == (3, [])
        resume.set()
        assert finished.wait(60)
    assert (len(kernel.signatures), compilation.is_compiling_in_background()) == (1, False)


def test_warm_up_defers_step_locked_by_another_process(cache_directory, monkeypatch):
    order = []
    lock = FileLock(cache.find_cache_directories().writable / "first.lock")

    def run_second_step():
        order.append("second")
        lock.release()

    steps = {"first": lambda: order.append("first"), "second": run_second_step}
    monkeypatch.setattr(warmup, "_STEPS", steps)
    lock.acquire()
    sw.warm_up()
    assert order == ["second", "first"]
