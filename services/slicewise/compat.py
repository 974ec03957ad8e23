"""Every use of a private API of numba or torch. llvmlite is used only through its public `ir`.

`tests/library/backends/test_compat.py` checks each assumption that this module makes. Run it before
raising the upper version bound of either library in `pyproject.toml`.

This file affects the generated machine code, so it is a part of the kernel cache's key.
"""

import ctypes
import pickle
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from numba import types
from numba.core import cgutils, serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.registry import CPUDispatcher, cpu_target
from numba.misc.appdirs import user_cache_dir
from torch import Tensor
from torch._C import _functorch
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily

#: The numba types of a call's arguments.
type Signature = tuple[Any, ...]
#: Creates the context manager that encloses each compilation. A cache hit does not enter it.
type CompilationContext = Callable[[], AbstractContextManager[None]]

# Kernels never allocate, so reference counting (_nrt) would only slow their calls down.
_TARGET_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def has_active_transform() -> bool:
    """Return whether this runs inside a `torch.func` transform or a level of forward mode."""
    return torch._C._are_functorch_transforms_active() or _is_forward_mode_active()


def _is_forward_mode_active() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def count_jvp_transforms() -> int:
    stack = _functorch.get_interpreter_stack() or ()
    return sum(interpreter.key() == _functorch.TransformType.Jvp for interpreter in stack)


def is_transformed(tensor: Tensor) -> bool:
    """Return whether `tensor` is wrapped by a `torch.func` transform, or may have a tangent."""
    return _functorch.is_functorch_wrapped_tensor(tensor) or _is_forward_mode_active()


def may_have_derivative(tensor: Tensor) -> bool:
    """Return whether autograd, or any active transform, may differentiate in `tensor`."""
    while not tensor.requires_grad and _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.requires_grad or _is_forward_mode_active()


@contextmanager
def enable_autograd_dispatch() -> Iterator[None]:
    """Let autograd record inside a custom operator, which torch runs below autograd."""
    keys = torch._C.DispatchKey
    with ExitStack() as stack:
        for key in (keys.AutogradFunctionality, keys.AutogradOther, keys.ADInplaceOrView):
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        yield


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def is_in_function_forward() -> bool:
    """Return whether this runs in the `forward` of an autograd function, unlike in `no_grad`."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def is_in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_fake_tensor(tensor: Tensor) -> bool:
    """Return whether `tensor` belongs to a `FakeTensorMode`, and so has no data."""
    return type(tensor) is FakeTensor


def suspend_fake_mode() -> AbstractContextManager[Any]:
    """Return a context in which torch creates real tensors, even inside a `FakeTensorMode`."""
    return unset_fake_temporarily()


def copy_tensors(destinations: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each source into its destination, in a single kernel launch where torch can."""
    torch._foreach_copy_(list(destinations), list(sources))


def load_torch_library() -> ctypes.CDLL:
    """Return a handle that resolves symbols in the libraries that torch links, such as OpenMP."""
    return ctypes.CDLL(torch._C.__file__)


def get_user_cache_directory(application_name: str) -> Path:
    return Path(user_cache_dir(application_name))


def get_processor_key() -> tuple[str, ...]:
    """Return the target triple, the CPU name and the CPU features that numba compiles for."""
    return tuple(cpu_target.target_context.codegen().magic_tuple())


def unpack_ir_tuple(builder: Any, value: Any) -> list[Any]:
    """Emit IR that extracts the elements of a tuple."""
    return list(cgutils.unpack_tuple(builder, value))


def declare_ir_function(module: Any, function_type: Any, name: str) -> Any:
    """Return the function `name` of an LLVM module, and declare it if it is absent."""
    return cgutils.get_or_insert_function(module, function_type, name)


class DispatcherCache(NullCache):  # type: ignore[misc]
    """Adapts numba's cache interface to a subclass that stores bytes."""

    @abstractmethod
    def read_entry(self, signature: Signature) -> bytes | None: ...

    @abstractmethod
    def write_entry(self, signature: Signature, content: bytes) -> None: ...

    def load_overload(self, signature: Signature, context: Any) -> Any:
        context.refresh()
        if content := self.read_entry(signature):
            # An entry that a crash has truncated is compiled again.
            with suppress(EOFError, pickle.UnpicklingError):
                return CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: Signature, result: Any) -> None:
        self.write_entry(signature, serialize.dumps(result._reduce()))


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    """LLVM IR that is optimized and turned into machine code only as a part of a kernel.

    numba would do both for each routine, and again for each of its callers.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LinkOnlyCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        context = self.state.targetctx
        self.state.library = library = _LinkOnlyLibrary(context.codegen(), function.__qualname__)
        self.state.flags.no_compile = True
        result = super().compile_extra(function)
        entry_point = object()  # only a key, by which callers find the routine
        context.insert_user_function(entry_point, result.fndesc, [library])
        return result._replace(entry_point=entry_point)


@cache
def _wrap_compiler(base_class: Any, compilation_context: CompilationContext) -> type:
    class WrappedCompiler(base_class):  # type: ignore[misc]
        def compile_extra(self, function: Callable[..., Any]) -> Any:
            with compilation_context():
                return super().compile_extra(function)

    return WrappedCompiler


class Dispatcher(CPUDispatcher):  # type: ignore[misc]
    """A compiled function. `py_func` is its Python source."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # numba would compile a copy for each constant argument. LLVM propagates constants anyway.
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class RoutineDispatcher(Dispatcher):
    """A function that only compiled code calls. It has no machine code of its own."""

    def __init__(
        self, function: Callable[..., Any], compilation_context: CompilationContext, *, inline: bool
    ) -> None:
        options = {"no_cpython_wrapper": True, "forceinline": inline, **_TARGET_OPTIONS}
        compiler_class = _wrap_compiler(_LinkOnlyCompiler, compilation_context)
        super().__init__(function, targetoptions=options, pipeline_class=compiler_class)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result  # it has no wrapper to register


class KernelDispatcher(Dispatcher):
    """A function that Python calls, with a custom cache and an optional fallback."""

    def __init__(
        self,
        function: Callable[..., Any],
        compilation_context: CompilationContext,
        kernel_cache: DispatcherCache,
    ) -> None:
        options = dict(_TARGET_OPTIONS)
        compiler_class = _wrap_compiler(Compiler, compilation_context)
        super().__init__(function, targetoptions=options, pipeline_class=compiler_class)
        self._cache = kernel_cache

    def get_signature(self, arguments: Sequence[Any]) -> Signature:
        return tuple(map(self.typeof_pyval, arguments))

    def is_loaded(self, signature: Signature) -> bool:
        return signature in self.overloads

    def find_fallback(self, arguments: tuple[Any, ...]) -> Callable[..., Any] | None:
        """Return a function to call instead of compiling for `arguments`, or None to compile."""
        return None

    def _compile_for_args(self, *arguments: Any) -> Any:
        # numba calls this when no loaded overload matches, and then calls what it returns.
        return self.find_fallback(arguments) or super()._compile_for_args(*arguments)
