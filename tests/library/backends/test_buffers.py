import numpy as np
import pytest
import torch

from slicewise.backends.cpu.buffers import allocate_aligned


@pytest.mark.parametrize("size", [10_000, 5_000_000])
def test_large_arrays_are_aligned(size):
    assert allocate_aligned((size, 1), np.float32).ctypes.data % 64 == 0


def test_buffer_is_reused_only_after_its_last_view_is_gone():
    view = torch.from_numpy(allocate_aligned((2, 50_000), np.int32)[0])
    address = view.data_ptr()
    others = [allocate_aligned((100_000,), np.int32) for _ in range(20)]
    assert address not in [array.ctypes.data for array in others]
    del view
    assert allocate_aligned((100_000,), np.int32).ctypes.data == address
