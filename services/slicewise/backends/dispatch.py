"""Selection of the backend for a tensor."""

from torch import Tensor

from slicewise.backends.cpu_backend import CpuBackend
from slicewise.backends.cuda_backend import CudaBackend
from slicewise.backends.devices import is_on_host
from slicewise.backends.protocol import Backend
from slicewise.backends.reference_backend import ReferenceBackend
from slicewise.backends.selection import has_default_selection, may_have_kernels

_REFERENCE, _CPU, _CUDA = ReferenceBackend(), CpuBackend(), CudaBackend()


def get_backend(tensor: Tensor) -> Backend:
    """Return the backend for the device of `tensor`.

    A device without tuned kernels gets the reference backend, as does every device inside
    `portable_kernels()`. The result depends on that context, so do not cache it.
    """
    if is_on_host(tensor):
        return _CPU if has_default_selection() else _REFERENCE
    return _CUDA if may_have_kernels(tensor) else _REFERENCE


def get_host_backend() -> Backend:
    """Return the CPU backend, for work that is done on the host wherever its input is."""
    return _CPU
