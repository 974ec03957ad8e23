"""Which backend `get_backend` selects."""

import torch

import slicewise as sw
from slicewise.backends import get_backend, get_host_backend
from slicewise.backends.cpu_backend import CpuBackend
from slicewise.backends.cuda_backend import CudaBackend
from slicewise.backends.reference_backend import ReferenceBackend


def test_host_tensor_gets_the_cpu_backend_and_unknown_device_the_reference():
    assert type(get_backend(torch.empty(1))) is CpuBackend
    assert type(get_backend(torch.empty(1, device="meta"))) is ReferenceBackend


def test_portable_kernels_selects_the_reference_backend_except_for_host_routines(device):
    on_host, on_device = torch.empty(1), torch.empty(1, device=device)
    assert type(get_backend(on_device)) is CudaBackend
    with sw.portable_kernels():
        assert type(get_backend(on_host)) is type(get_backend(on_device)) is ReferenceBackend
        assert type(get_host_backend()) is CpuBackend
