"""Computational kernels behind one protocol: call `get_backend(tensor)`, then an operation.

- `protocol.py` declares the operations, and `interface.py` their inputs and outputs.
- `dispatch.py` selects one of the three implementations, `*_backend.py`.
- `reference/`, `cpu/` and `cuda/` hold their kernels, and are private to this package.
- `host.py` has the routines that run on the CPU wherever the input is.
"""

from slicewise.backends.compilation import compile_in_background, is_compiling_in_background
from slicewise.backends.dispatch import get_backend, get_host_backend
from slicewise.backends.interface import SliceTable
from slicewise.backends.protocol import Backend
from slicewise.backends.selection import portable_kernels, verify_cuda_kernels

__all__ = [
    "Backend",
    "SliceTable",
    "compile_in_background",
    "get_backend",
    "get_host_backend",
    "is_compiling_in_background",
    "portable_kernels",
    "verify_cuda_kernels",
]
