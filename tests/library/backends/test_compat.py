"""Canary tests: each fails if numba or torch changes a private API that `compat` depends on."""

import ast
import inspect
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from torch._subclasses import FakeTensorMode

from slicewise import compat
from slicewise.backends.cpu import cache

PACKAGE_DIRECTORY = Path(compat.__file__).parent


class MemoryCache(compat.DispatcherCache):
    def __init__(self):
        self.entries = {}

    def read_entry(self, signature):
        return self.entries.get(signature)

    def write_entry(self, signature, content):
        self.entries[signature] = content


def iterate_nodes(directory):
    for path in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            yield path, node


def get_dotted_names(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [ast.unparse(node)] if isinstance(node, ast.Attribute) and node.attr[0] == "_" else []


def is_private_api(dotted_name):
    library, *components = dotted_name.split(".")
    if library == "numba" and components[:1] in (["core"], ["misc"], ["np"], ["cpython"]):
        return True
    return library in ("numba", "llvmlite", "torch") and any(
        name.startswith("_") and not name.endswith("__") for name in components
    )


def test_only_compat_imports_private_apis():
    file_names = {
        str(path.relative_to(PACKAGE_DIRECTORY))
        for path, node in iterate_nodes(PACKAGE_DIRECTORY)
        if any(map(is_private_api, get_dotted_names(node)))
    }
    assert file_names == {"compat.py"}


def test_cache_key_covers_compat_and_imported_constants():
    constant_paths = {
        Path(sys.modules[node.module].__file__)
        for _, node in iterate_nodes(Path(cache.__file__).parent)
        if isinstance(node, ast.ImportFrom)
        and node.module.startswith("slicewise.")
        and any(alias.name.isupper() for alias in node.names)
    }
    assert constant_paths | {Path(compat.__file__)} <= set(cache._SOURCE_PATHS)


@pytest.mark.parametrize(
    ("base_class", "method_name", "parameter_count"),
    [
        (NullCache, "load_overload", 3),
        (NullCache, "save_overload", 3),
        (JITCodeLibrary, "_optimize_final_module", 1),
        (JITCodeLibrary, "_finalize_final_module", 1),
        (Compiler, "compile_extra", 2),
        (CPUDispatcher, "get_call_template", 3),
        (CPUDispatcher, "add_overload", 2),
        (CPUDispatcher, "_compile_for_args", 3),
    ],
)
def test_overridden_numba_method_exists(base_class, method_name, parameter_count):
    assert len(inspect.signature(getattr(base_class, method_name)).parameters) == parameter_count


def test_kernel_links_routine_and_reloads_from_cache():
    compiled_names, memory_cache = [], MemoryCache()

    @contextmanager
    def record_compilation():
        compiled_names.append("kernel")
        yield

    double = compat.RoutineDispatcher(lambda value: 2 * value, nullcontext, inline=False)
    for _ in range(2):
        kernel = compat.KernelDispatcher(lambda x: double(x[0]), record_compilation, memory_cache)
        assert kernel(np.ones(1)) == 2
        assert kernel.is_loaded(kernel.get_signature([np.ones(1)]))
    assert (compiled_names, len(memory_cache.entries)) == (["kernel"], 1)


def test_kernel_calls_fallback_without_compiling():
    kernel = compat.KernelDispatcher(lambda x: x, nullcontext, MemoryCache())
    kernel.find_fallback = lambda _: lambda x: -x
    assert (kernel(1), kernel.signatures) == (-1, [])


def test_processor_key_has_triple_name_and_features():
    assert list(map(type, compat.get_processor_key())) == [str] * 3


def test_suspend_fake_mode_creates_real_tensors():
    with FakeTensorMode():
        assert compat.is_fake_tensor(torch.ones(1))
        with compat.suspend_fake_mode():
            assert not compat.is_fake_tensor(torch.ones(1))


def test_copy_tensors_copies_in_place():
    destinations = [torch.zeros(2), torch.zeros(1)]
    compat.copy_tensors(destinations, [torch.ones(2), torch.full((1,), 2.0)])
    assert torch.cat(destinations).tolist() == [1, 1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="only the Linux builds of torch link libgomp")
def test_torch_library_exposes_openmp():
    library = compat.load_torch_library()
    assert all(hasattr(library, name) for name in ("GOMP_parallel", "omp_pause_resource_all"))
