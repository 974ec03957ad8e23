"""Compares each CUDA kernel with the reference backend before its first use on a device.

A module of `self_tests` stands for one kernel, or for a few that only work together. It defines
`run_self_test(device)`, which raises if they are wrong or cannot be compiled.
"""

import contextlib
import contextvars
import hashlib
import importlib
import pkgutil
import threading
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import torch

from slicewise.backends.cuda import self_tests

KERNEL_NAMES = tuple(module.name for module in pkgutil.iter_modules(self_tests.__path__))

_failures: dict[tuple[str, torch.device], str | None] = {}
_lock = threading.RLock()  # one self-test may need the result of another


def get_failure(name: str, device: torch.device) -> str | None:
    """Return why the kernel `name` is disabled on `device`, or None if it passes its self-test."""
    if (name, device) not in _failures:
        with _lock:
            if (name, device) not in _failures:
                # An empty context hides the caller's kernel selection and deferred checks.
                _failures[name, device] = contextvars.Context().run(_verify_kernel, name, device)
    return _failures[name, device]


def has_failures(device: torch.device) -> bool:
    """Return whether any self-test that has run so far on `device` has failed."""
    return any(failure for key, failure in list(_failures.items()) if key[1] == device)


def _verify_kernel(name: str, device: torch.device) -> str | None:
    """Only a pass is stored: a failure may be temporary, such as a missing C compiler."""
    try:
        marker = _get_cache_directory(device) / name
        with contextlib.suppress(OSError):
            if marker.exists():
                return None
        with torch.inference_mode(False), torch.autocast("cuda", enabled=False):
            importlib.import_module(f"{self_tests.__name__}.{name}").run_self_test(device)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # noqa: BLE001  (such as no Triton, or a GPU too old for it)
        failure = f"{type(error).__name__}: {error}"[:500]
        warnings.warn(f"the CUDA kernel {name!r} is disabled on {device}. {failure}", stacklevel=1)
        return failure
    with contextlib.suppress(OSError):  # without a writable cache, each process runs the test
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return None


@cache
def _get_cache_directory(device: torch.device) -> Path:
    """Return a directory in Triton's cache, named by a hash of all that the tests depend on."""
    import triton

    # This builds a C module, so a host without a compiler fails here and not in a later launch.
    target = triton.runtime.driver.active.get_current_target()
    properties = torch.cuda.get_device_properties(device)
    versions = torch.__version__, torch.version.cuda, triton.__version__, np.__version__
    digest = hashlib.sha256(f"{properties.uuid} {target} {versions}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return Path(triton.knobs.cache.dir, "slicewise", digest.hexdigest()[:32])
