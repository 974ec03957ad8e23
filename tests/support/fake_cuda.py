"""A fake CUDA device, for machines without a GPU. Its tensors report "meta", and use the CPU.

Like CUDA, it rejects operations that mix devices, and conversion to NumPy. It counts host
synchronizations and kernel launches, interprets Triton kernels, and records and replays graphs.
"""

import contextlib
from functools import partial
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from slicewise.backends.cuda import graphs, self_test

DEVICE = torch.device("meta")
# Interpreting a sort takes 50 ms a segment, so ragged measures use torch's outside their own tests.
KERNELS = frozenset(self_test.KERNEL_NAMES) - {"sort", "sort_indices", "sort_float64"}
_aten = torch.ops.aten
_COPY_OPERATORS = {_aten._to_copy, _aten.copy_}
_INDEX_OPERATORS = {_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_}
_ALLOCATION_OPERATORS = {_aten.empty, _aten.empty_like, _aten.new_empty, _aten.empty_strided}
_SYNCHRONIZING_OPERATORS = {
    _aten._local_scalar_dense,
    _aten.nonzero,
    _aten.equal,
    _aten._linalg_check_errors,
}
# These read a status or a norm inside the operator.
_SYNCHRONIZING_OPERATORS |= {_aten.linalg_matrix_exp, _aten._linalg_svd, _aten._linalg_eigh}


class FakeCudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host_tensor):
        layout = {"strides": host_tensor.stride(), "storage_offset": host_tensor.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, host_tensor.shape, dtype=host_tensor.dtype, device=DEVICE, **layout
        )
        tensor.host_tensor = host_tensor
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        return FakeCudaMode().__torch_dispatch__(operator, types, arguments, options)

    def __repr__(self):
        return f"FakeCudaTensor({self.host_tensor})"

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a fake CUDA tensor to numpy; use force=True")
        return self.detach().cpu().numpy()


class FakeCudaMode(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.synchronization_count = self.launch_count = 0
        self.captured_graph = None

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options, name = dict(options or {}), operator.overloadpacket
        tensors = [t for t in tree_leaves((arguments, options)) if isinstance(t, torch.Tensor)]
        is_on_device = [isinstance(tensor, FakeCudaTensor) for tensor in tensors]
        targets_device = options["device"] == DEVICE if options.get("device") else any(is_on_device)
        if not (targets_device or any(is_on_device)):
            return operator(*arguments, **options)
        host_inputs = [
            tensor for tensor in tensors if not isinstance(tensor, FakeCudaTensor) and tensor.ndim
        ]
        has_host_indices = (
            name in _INDEX_OPERATORS
            and is_on_device[0]
            and not any(t.is_floating_point() for t in host_inputs)
        )
        writes_to_host = operator._schema.is_mutable and not is_on_device[0]
        if (
            any(is_on_device)
            and (host_inputs or writes_to_host)
            and not (has_host_indices or name in _COPY_OPERATORS)
        ):
            raise RuntimeError(f"expected all tensors to be on the same device in {operator}")
        is_transfer = name in _COPY_OPERATORS and not (targets_device and all(is_on_device))
        has_mask = name in _INDEX_OPERATORS and any(t.dtype == torch.bool for t in tensors[1:])
        non_blocking = options.get("non_blocking") or (name is _aten.copy_ and any(arguments[2:]))
        synchronizes = bool(
            has_mask
            or name in _SYNCHRONIZING_OPERATORS
            or (not non_blocking and (is_transfer or host_inputs))
        )
        if (synchronizes or is_transfer) and self.captured_graph is not None:
            raise RuntimeError(f"{operator} is not permitted while a graph is being captured")
        self.synchronization_count += synchronizes
        self.launch_count += not (operator.is_view or name in _ALLOCATION_OPERATORS)
        if options.get("device"):
            options["device"] = torch.device("cpu")
        host_arguments, host_options = tree_map_only(
            FakeCudaTensor, lambda tensor: tensor.host_tensor, (arguments, options)
        )
        if self.captured_graph is not None and operator._schema.is_mutable:
            self.captured_graph.save_contents(
                tree_leaves((host_arguments[:1], host_options.get("out")))
            )
        with (
            torch._C._DisableTorchDispatch(),
            torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False),
        ):
            result = operator(*host_arguments, **host_options)
        if not targets_device or writes_to_host:
            return result
        wrapped = tree_map_only(torch.Tensor, FakeCudaTensor, result)
        if self.captured_graph is not None:
            self.captured_graph.append(
                partial(_replay_operator, operator, host_arguments, host_options, result)
            )
        return return_and_correct_aliasing(operator, arguments, options, wrapped)


def _replay_operator(operator, arguments, options, outputs):
    result = operator(*arguments, **options)
    for output, new_output in zip(tree_leaves(outputs), tree_leaves(result), strict=True):
        if (
            output is not None
            and output.untyped_storage().data_ptr() != new_output.untyped_storage().data_ptr()
        ):
            output.copy_(new_output)


class _FakeGraph(list):
    """A real capture computes nothing, so the writes of a fake one are undone at its end."""

    def __init__(self, steps=()):
        super().__init__(steps)
        self._saved = []

    def save_contents(self, tensors):
        with torch._C._DisableTorchDispatch():
            self._saved += [(value, value.clone()) for value in tensors if torch.is_tensor(value)]

    def restore_contents(self):
        with torch._C._DisableTorchDispatch():
            while self._saved:
                tensor, content = self._saved.pop()
                tensor.data.copy_(content)

    def replay(self):
        with torch._C._DisableTorchDispatch(), np.errstate(all="ignore"):
            for step in self:
                step()


def _interpret_kernel(launch, *arguments, **options):
    """Triton patches its language at every device function call; once a module is enough."""
    from triton.runtime import interpreter

    patch_language, scopes = interpreter._patch_lang, {}

    def patch_once(function):
        if function.__module__ not in scopes:
            scopes[function.__module__] = patch_language(function)
        return scopes[function.__module__]

    with mock.patch.object(interpreter, "_patch_lang", patch_once):
        launch(*arguments, **options)


def _wrap_tensor_factory(factory):
    """Create the tensor on the host first: on "meta", torch would discard the data."""

    def create_tensor(data, *arguments, device=None, requires_grad=False, **options):
        result = factory(data, *arguments, **options).to(device)
        return result.requires_grad_() if requires_grad else result

    return create_tensor


@contextlib.contextmanager
def fake_cuda_mode():
    from slicewise.backends.cuda.jit import Kernel

    mode, launch = FakeCudaMode(), Kernel.__call__

    def new_tensor(like, data, dtype=None):
        return torch.tensor(data, dtype=dtype or like.dtype, device=DEVICE)

    def launch_fake_kernel(kernel, program_count, *arguments, **options):
        tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
        assert all(isinstance(value, FakeCudaTensor) and value.is_contiguous() for value in tensors)
        host_arguments = tree_map_only(FakeCudaTensor, lambda tensor: tensor.host_tensor, arguments)
        step = partial(_interpret_kernel, launch, kernel, program_count, *host_arguments, **options)
        mode.launch_count += 1
        if mode.captured_graph is not None:
            mode.captured_graph.append(step)
            mode.captured_graph.save_contents([value.host_tensor for value in tensors])
        _FakeGraph([step]).replay()

    @contextlib.contextmanager
    def capture_fake_graph(graph, _):
        with mock.patch.object(mode, "captured_graph", graph):
            yield lambda: None
        graph.restore_contents()

    with (
        mock.patch("torch.tensor", _wrap_tensor_factory(torch.tensor)),
        mock.patch("torch.as_tensor", _wrap_tensor_factory(torch.as_tensor)),
        mock.patch("torch.cuda.CUDAGraph", _FakeGraph),
        mock.patch.object(graphs, "capture_graph", capture_fake_graph),
        mock.patch.object(FakeCudaTensor, "new_tensor", new_tensor),
        mock.patch.object(Kernel, "__call__", launch_fake_kernel),
        mode,
    ):
        yield mode
