"""Copies of a collection's immutable arrays on a GPU, in bounded memory."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from weakref import WeakKeyDictionary

import torch
from torch import Tensor


@dataclass
class _Copy:
    tensors: list[Tensor]
    byte_count: int
    last_use: int = 0


_copies: dict[torch.device, WeakKeyDictionary[object, _Copy]] = {}
_clock, _lock = count(), threading.Lock()


def get_resident_tensors(
    owner: object, create: Callable[[], list[Tensor]], device: torch.device, max_bytes: int
) -> list[Tensor]:
    """Return the tensors of `create()`, copied to `device`. Do not write to them.

    They stay there while `owner` is alive, unless the copies of all owners exceed `max_bytes`.
    Then the least recently used ones are evicted.
    """
    with _lock:
        copies = _copies.setdefault(device, WeakKeyDictionary())
        if copy := copies.get(owner):
            copy.last_use = next(_clock)
            _evict_copies(copies, max_bytes)
            return copy.tensors
    tensors = create()
    byte_count = sum(tensor.nbytes for tensor in tensors)
    with _lock:
        _evict_copies(copies, max_bytes - byte_count)
    tensors = [tensor.to(device) for tensor in tensors]  # it blocks, so any stream may read them
    if byte_count <= max_bytes:
        with _lock:
            copies[owner] = _Copy(tensors, byte_count, next(_clock))
    return tensors


def _evict_copies(copies: WeakKeyDictionary[object, _Copy], max_bytes: int) -> None:
    for owner, copy in sorted(copies.items(), key=lambda item: -item[1].last_use):
        max_bytes -= copy.byte_count
        if max_bytes < 0:
            del copies[owner]
