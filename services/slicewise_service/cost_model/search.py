"""The time and memory of indexing and querying a collection."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from slicewise import Document
from slicewise.core import Measures
from slicewise.retrieval import (
    COEFFICIENT_COUNT,
    SCAN_WORD_COUNT,
    CollectionProblem,
    CollectionSnapshot,
    Encoder,
    Metric,
    RankingProblem,
    SearchProblem,
    TextEncoder,
)
from slicewise_service.cost_model.comparisons import ComparisonCostModel
from slicewise_service.cost_model.workload import Workload

RESULT_COPY_COUNT = 3  # of a hit's text, between the collection and the response
_UNPRUNED_FRACTION = 0.003  # of documents whose distance is computed, besides the candidates
_QUERY_SECONDS = 3e-3  # the serial part of a query on the CPU
_GPU_HOST_SPEEDUP = 8  # of the CPU kernels on a GPU host's 16 cores, over two
#: On a GPU: a job's launches, the host's part of a query, and a document's first upload.
_GPU_JOB_SECONDS, _GPU_QUERY_SECONDS, _GPU_DOCUMENT_SECONDS = 0.02, 5e-4, 1e-5
_GPU_SPEEDUP = 80  # of the scans, over two cores
#: For the default sentence model: the time for one character, and how many of a text it reads.
_SENTENCE_CHARACTER_SECONDS, _SENTENCE_CHARACTERS = 4e-5, 1200
_SENTENCE_BYTES = 8 << 10  # the copies of one vector


def _create_placeholder_measures(point: torch.Tensor, size: float, count: int) -> Measures:
    """Return `count` measures of `size` points, as views that take no memory."""
    starts = np.arange(count + 1) * max(1, round(size))
    weights = torch.ones(1, dtype=torch.float64).expand(starts[-1])
    return Measures(point.expand(starts[-1], *point.shape[1:]), weights, starts)


def _get_sliced_point(encoder: TextEncoder) -> torch.Tensor:
    """Return a point with the dimension in which the encoder slices words."""
    dimension = encoder.options.n_projections if encoder.options.directions is None else None
    return encoder.vectors.table[:1, :dimension]


def _estimate_batch_workload(encoder: Encoder, documents: Sequence[Document]) -> Workload:
    sizes, seconds, memory_bytes = encoder.check_documents(documents, "documents"), 0.01, 0.0
    if isinstance(encoder, TextEncoder):
        point, table = _get_sliced_point(encoder), encoder.vectors.table
        seconds += 4e-7 * sum(len(document.text or "") for document in documents)
        if encoder.fit is None:
            memory_bytes = 4 * (3 * table.numel() + len(table) * encoder.options.n_projections)
            memory_bytes += 40 * encoder.options.n_projections * table.shape[1]
            seconds += 5e-9 * memory_bytes
    elif documents:
        point = encoder.build_measures(encoder.encode_documents(documents[:1])[0]).points[:1]
    if not documents:
        return Workload(seconds, memory_bytes, "embeddings")
    estimator = encoder.build_estimator(_create_placeholder_measures(point, sizes.sum(), 1), None)
    entry_count = len(documents) * estimator.initial_projection_count * COEFFICIENT_COUNT
    slicing = ComparisonCostModel(estimator, with_gradients=False).estimate_per_measure_workload(
        0, seconds + 1e-4 * len(documents) + 3e-8 * entry_count
    )
    if isinstance(encoder, TextEncoder):  # it stores word indices, and embeds one chunk at a time
        memory_bytes += 100 * sizes.sum() + 24 * sizes.max() * table.shape[1]
    else:
        memory_bytes = slicing.memory_bytes
    return Workload(slicing.seconds, memory_bytes + 4 * entry_count, "documents")


def estimate_indexing_workload(
    encoder: Encoder, documents: Sequence[Document], fitting_documents: Sequence[Document] = ()
) -> Workload:
    """`fitting_documents` are those of an earlier write, if the encoder is fitted to them first."""
    workload = _estimate_batch_workload(encoder, documents)
    if not fitting_documents:
        return workload
    fitting = _estimate_batch_workload(encoder, fitting_documents)
    memory_bytes = max(workload.memory_bytes, fitting.memory_bytes)
    return replace(workload, seconds=workload.seconds + fitting.seconds, memory_bytes=memory_bytes)


def add_sentence_workload(workload: Workload, documents: Sequence[Document]) -> Workload:
    """Add the forward passes of a sentence model, which only a worker loads."""
    lengths = (min(len(document.text or ""), _SENTENCE_CHARACTERS) for document in documents)
    seconds = _SENTENCE_CHARACTER_SECONDS * sum(lengths)
    return replace(
        workload,
        seconds=workload.seconds + seconds,
        memory_bytes=workload.memory_bytes + _SENTENCE_BYTES * len(documents),
        requires_job=True,
        gpu_seconds_saved=workload.gpu_seconds_saved + seconds,
    )


def estimate_refit_workload(snapshot: CollectionSnapshot) -> Workload:
    """A refit copies all points. With `standardize`, it also sketches them again."""
    point_bytes = sum(
        item.measures.points.nbytes + item.measures.masses.nbytes for item in snapshot.segments
    )
    seconds, encoder = 0.1 + 2e-8 * point_bytes, snapshot.encoder
    if encoder.fit and encoder.standardization:
        slice_count = len(encoder.fit.directions)
        seconds += slice_count * (2e-8 * snapshot.point_counts.sum() + 2e-6 * len(snapshot.is_live))
    return Workload(seconds, 3 * point_bytes, "collection")


def estimate_removal_workload(id_count: int) -> Workload:
    return Workload(0.01 + 1e-5 * id_count, 0, "ids")


def _estimate_pairs(metric: Metric, n: float, m: float, pair_count: int) -> Workload:
    """Estimate the distances from one measure of n points to `pair_count` measures of m points."""
    encoder, method = metric.encoder, metric.method
    if not isinstance(encoder, TextEncoder):
        assert encoder.fit
        point = torch.tensor(encoder.fit.example_point)
    elif metric.is_exact:
        wmd_seconds = 2e-8 * n * m * (n * m / 1e4) ** 0.15 + 3e-5
        pair_seconds = wmd_seconds if method == "wmd" else 10 * wmd_seconds + 3e-3
        vector_bytes = (n + m) * 8 * encoder.vectors.table.shape[1]
        memory_bytes = n * m * (16 if method == "wmd" else 100) + vector_bytes
        return Workload(pair_count * pair_seconds, memory_bytes, "queries")
    else:
        point = _get_sliced_point(encoder) if method == "sliced" else encoder.vectors.table[:1]
    estimator = metric.build_estimator(
        _create_placeholder_measures(point, n, 1),
        _create_placeholder_measures(point, m, pair_count),
    )
    return ComparisonCostModel(estimator, with_gradients=False).estimate_distance_workload()


def _estimate_gpu_saving(
    snapshot: CollectionSnapshot, scan_seconds: float, query_count: int
) -> float:
    """Return 0 unless a GPU that must first upload the collection is faster than its host's CPU."""
    upload_seconds = _GPU_DOCUMENT_SECONDS * len(snapshot.is_live) + 1e-9 * snapshot.byte_count
    gpu_seconds = _GPU_JOB_SECONDS + upload_seconds + query_count * _GPU_QUERY_SECONDS
    gpu_seconds += scan_seconds / _GPU_SPEEDUP
    serial_seconds = query_count * _QUERY_SECONDS
    is_faster = gpu_seconds < serial_seconds + scan_seconds / _GPU_HOST_SPEEDUP
    return serial_seconds + scan_seconds - gpu_seconds if is_faster else 0


def _estimate_matrix_workload(problem: CollectionProblem[Any, Any], sizes: np.ndarray) -> Workload:
    metric, mean_size, max_size = problem.metric, float(sizes.mean()), float(sizes.max())
    is_sliced, pair_count = metric.method == "sliced", len(sizes) ** 2 / (1 + metric.is_symmetric)
    row_seconds = _estimate_pairs(metric, mean_size, mean_size, 64).seconds
    seconds = pair_count * (row_seconds / (200 if is_sliced else 64))
    memory_bytes = (
        _estimate_pairs(metric, max_size, max_size, 1).memory_bytes + 32 * len(sizes) ** 2
    )
    saving = _estimate_gpu_saving(problem.snapshot, seconds * is_sliced, 0)
    return Workload(
        2e-3 + seconds, memory_bytes, "collection", is_open_ended=True, gpu_seconds_saved=saving
    )


def _compute_mean_query_size(problem: RankingProblem[Any, Any], mean_stored_size: float) -> float:
    """The items after `problem.queries` are stored documents."""
    stored_count = len(problem) - len(problem.queries)
    return float(problem.query_sizes.sum() + stored_count * mean_stored_size) / len(problem)


def _estimate_result_bytes(problem: RankingProblem[Any, Any], matches_per_hit: float) -> float:
    hit_bytes, snapshot = 1000.0, problem.snapshot
    if isinstance(problem, SearchProblem):
        hit_bytes += 1000 * matches_per_hit * problem.with_matches
        payload_bytes = sum(segment.payload_bytes for segment in snapshot.segments)
        hit_bytes += problem.with_text * RESULT_COPY_COUNT * payload_bytes / len(snapshot.is_live)
    return len(problem) * problem.k * hit_bytes


def _estimate_hybrid_workload(problem: RankingProblem[Any, Any], sizes: np.ndarray) -> Workload:
    snapshot, encoder, item_count = problem.snapshot, problem.snapshot.encoder, len(problem)
    assert isinstance(encoder, TextEncoder)
    mean_size, (table_rows, dimension) = float(sizes.mean()), encoder.vectors.table.shape
    query_size = _compute_mean_query_size(problem, mean_size)
    point_count = snapshot.point_counts.sum()
    seconds = 1e-3 + 4e-9 * point_count + 5e-10 * dimension * min(table_rows, point_count / 4)
    if query_size > SCAN_WORD_COUNT:
        seconds += problem.candidate_count * mean_size * (2e-7 + 2e-11 * query_size * dimension)
    if isinstance(problem, SearchProblem) and problem.with_matches:
        seconds += problem.k * (3e-4 + 2e-11 * mean_size * query_size * dimension)
    vector_bytes = 8 * dimension * (sizes.max() + problem.query_sizes.max(initial=1))
    memory_bytes = _estimate_result_bytes(problem, query_size) + vector_bytes
    workload = Workload(item_count * seconds, memory_bytes, problem.field, is_open_ended=True)
    return (
        add_sentence_workload(workload, problem.queries)
        if problem.metric.sentence_model
        else workload
    )


def _estimate_ranking_workload(problem: RankingProblem[Any, Any], sizes: np.ndarray) -> Workload:
    encoder, metric, item_count = problem.snapshot.encoder, problem.metric, len(problem)
    mean_size, max_size = float(sizes.mean()), float(sizes.max())
    stored_query_count = item_count - len(problem.queries)
    mean_query_size = _compute_mean_query_size(problem, mean_size)
    max_query_size = max(problem.query_sizes.max(initial=1), max_size * bool(stored_query_count))
    shortlist_size = len(sizes)
    if not encoder.options.space.is_circular:
        unpruned_count = 2 * problem.candidate_count + int(_UNPRUNED_FRACTION * len(sizes))
        shortlist_size = min(len(sizes), unpruned_count)
    stages = [(Metric(encoder, "sliced"), shortlist_size)]
    if metric.method != "sliced":
        stages.append((metric, problem.candidate_count))
    if isinstance(problem, SearchProblem) and problem.with_matches:
        stages.append((Metric(encoder, "wmd"), 4 * problem.k))
    assert encoder.fit
    seconds_per_slice = 3e-9 if encoder.options.p == 2 else 2e-7
    bound_seconds = len(sizes) * len(encoder.fit.directions) * seconds_per_slice
    shortlist_seconds, *rerank_seconds = (
        _estimate_pairs(stage, mean_query_size, mean_size, count).seconds for stage, count in stages
    )
    query_seconds = _QUERY_SECONDS + bound_seconds + shortlist_seconds + sum(rerank_seconds)
    scan_seconds = item_count * (bound_seconds + shortlist_seconds)
    pair_bytes = max(
        _estimate_pairs(stage, max_query_size, max_size, 1).memory_bytes for stage, _ in stages
    )
    return Workload(
        item_count * query_seconds,
        _estimate_result_bytes(problem, mean_query_size + mean_size) + pair_bytes,
        problem.field,
        is_open_ended=True,
        gpu_seconds_saved=_estimate_gpu_saving(problem.snapshot, scan_seconds, item_count),
    )


def estimate_query_workload(problem: CollectionProblem[Any, Any]) -> Workload:
    """How much pruning saves depends on the data, so the estimate may be far too low."""
    snapshot = problem.snapshot
    if not snapshot.size or not len(problem):
        return Workload(1e-4 * (1 + len(problem)), 0, "queries")
    sizes = snapshot.point_counts[snapshot.is_live]
    if isinstance(problem, RankingProblem):
        is_hybrid = problem.metric.method == "hybrid"
        return (_estimate_hybrid_workload if is_hybrid else _estimate_ranking_workload)(
            problem, sizes
        )
    return _estimate_matrix_workload(problem, sizes)
