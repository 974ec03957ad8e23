"""Compiles the CPU kernels ahead of their first use."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from filelock import FileLock, Timeout

from slicewise.backends import compilation
from slicewise.backends.host import MIN_GRAM_MEASURES, find_cache_directories
from slicewise.core.unbalanced_options import Unbalanced
from slicewise.distances.api import distance, distance_matrix
from slicewise.distributions.families import LogisticPosterior
from slicewise.drift.api import fit_reference
from slicewise.flows.api import flow
from slicewise.flows.terms import Interaction, Potential
from slicewise.plans.api import plan
from slicewise.retrieval.collection import Collection
from slicewise.retrieval.documents import Document
from slicewise.retrieval.hybrid import SCAN_WORD_COUNT
from slicewise.retrieval.word_embeddings import WordVectors
from slicewise.sliced.embedding import embed
from slicewise.sliced.two_sample import two_sample_test
from slicewise.spaces import SPD, Sphere
from slicewise.unbalanced.unsliced import compile_pivot_kernel
from slicewise.unbalanced.usw import compile_usw_kernels
from slicewise.validation.measures import SharedSupport

_LOCK_TIMEOUT_SECONDS = 60  # several times the longest step, in case the lock's holder is suspended


def _run_distances(dtype: torch.dtype) -> None:
    points = torch.eye(2, dtype=dtype, requires_grad=True)
    distance(points, 2 * points).cost.backward()
    distance_matrix(SharedSupport(points.detach(), np.eye(2)))


def _run_spaces_and_statistics(dtype: torch.dtype) -> None:
    points = torch.eye(2, dtype=dtype)
    for space in (SPD(), SPD("affine_invariant")):
        distance(points[None], 2 * points[None], space=space, n_projections=1)
    distance(points, points, space="sphere", n_projections=1)
    embed([points], n_projections=1)
    distance_matrix(points.expand(MIN_GRAM_MEASURES, 2, 2), n_projections=1)
    two_sample_test(points, points, n_projections=1, n_permutations=1)


def _run_reweighting() -> None:
    for dtype in (torch.float32, torch.float64):
        points = torch.eye(2, dtype=dtype)
        plan(points, points, method="best", n_projections=1)
    x, y = [[0, 0], [1, 2], [5, 1]], [[2, 2], [3, 1]]
    distance(x, y, n_projections=2, unbalanced=Unbalanced("suot"))
    compile_usw_kernels()


def _run_flow_and_search() -> None:
    terms = [Interaction(), Potential(LogisticPosterior([1], [1], intercept=False))]
    flow(np.eye(2), terms, steps=1, step_size=0.1)
    documents = [Document(index, "x") for index in range(20)]  # enough to enable pruning
    words = ["x", *map(str, range(SCAN_WORD_COUNT))]
    vectors = WordVectors(words, [[1, 2]] * len(words))
    collection = Collection(documents, embeddings=vectors, n_projections=2)
    collection.search(["x"], k=1, rerank="wmd", candidates=1)
    collection.search([" ".join(words)], k=1, candidates=1)
    compile_pivot_kernel()


def _run_drift() -> None:
    fit_reference(np.arange(50))


def _run_certified_transport() -> None:
    x, y = np.random.default_rng(0).uniform(-1, 1, size=(2, 400, 2))  # too large for the simplex
    plan(x, y)
    plan(x, y, space=Sphere("lat_lon"))


_STEPS: dict[str, Callable[[], None]] = {
    "distances-float32": partial(_run_distances, torch.float32),
    "distances-float64": partial(_run_distances, torch.float64),
    "reweighting": _run_reweighting,
    "spaces-float32": partial(_run_spaces_and_statistics, torch.float32),
    "spaces-float64": partial(_run_spaces_and_statistics, torch.float64),
    "certified": _run_certified_transport,
    "flow-and-search": _run_flow_and_search,
    "drift": _run_drift,
}


def _run_step_exclusively(name: str, timeout_seconds: float) -> bool:
    """Return False, without running the step, if another process holds its lock for too long."""
    directory = find_cache_directories().writable
    try:
        lock = (
            FileLock(directory / f"{name}.lock").acquire(
                timeout_seconds, cancel_check=compilation.is_cancelled
            )
            if directory
            else nullcontext()
        )
    except (Timeout, PermissionError):  # in a shared directory, the file may be another user's
        return False
    with lock:
        _STEPS[name]()
    return True


def warm_up() -> None:
    """Compile every CPU kernel, or load it from the disk cache.

    Afterwards every call in this process uses the compiled kernels, so results are reproducible to
    the last bit. Without it, small calls may use a fallback that rounds differently. Processes that
    share a cache and call this at the same time divide the compilation between them.

    The cache is in the first writable one of `NUMBA_CACHE_DIR`, the package's directory and the
    user's cache directory.

    Examples:
        >>> sw.warm_up()
    """
    pending_steps = list(_STEPS)
    with compilation.require_compilation():
        for timeout_seconds in (0, _LOCK_TIMEOUT_SECONDS):
            pending_steps = [
                name for name in pending_steps if not _run_step_exclusively(name, timeout_seconds)
            ]
        for name in pending_steps:
            _STEPS[name]()
    compilation.disable_fallback()
