"""Selection of a worker's GPU, and its health checks."""

import warnings

import structlog
import torch

from slicewise.backends import verify_cuda_kernels
from slicewise_service.jobs.worker_registry import DeviceInfo

log = structlog.get_logger()


def select_device(setting: str, index: int = 0) -> str:
    """Return the device of worker number `index` on this machine. No two workers share a GPU."""
    if setting == "auto":
        return f"cuda:{index}" if index < torch.cuda.device_count() else "cpu"
    return "cpu" if setting == "cpu" or index else f"cuda:{torch.device(setting).index or 0}"


def is_device_responsive(device: str) -> bool:
    """After a fault, such as an illegal address, every CUDA call fails until the process exits."""
    try:
        return torch.ones(2, device=device).sum().item() == 2
    except torch.OutOfMemoryError:
        return True
    except RuntimeError:
        return False


def open_gpu(device: str) -> DeviceInfo | None:
    """Run the self-tests and describe the GPU. None means that the worker uses the CPU."""
    if device == "cpu":
        return None
    with warnings.catch_warnings(action="ignore"):  # the failures are logged instead
        failures = verify_cuda_kernels(torch.device(device))
    for kernel, cause in failures.items():
        if cause:
            log.error("CUDA kernel disabled", kernel=kernel, device=device, cause=cause)
    if not is_device_responsive(device):
        log.error("GPU unresponsive, using the CPU", device=device)
        return None
    name = torch.cuda.get_device_name(device)
    kernels = tuple(kernel for kernel, cause in failures.items() if not cause)
    return DeviceInfo(device=device, name=name, kernels=kernels)
