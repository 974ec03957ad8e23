"""The distance task: a single step if it is short, and otherwise checkpointed batches of tiles."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from slicewise.backends import SliceTable
from slicewise.core import Progress
from slicewise.distances import CertifiedEstimator
from slicewise.exact import CertifiedPair, CertifiedState
from slicewise.sliced import Estimate, SlicedEstimator, merge_partial_results
from slicewise_service.cost_model.comparisons import ComparisonCostModel
from slicewise_service.storage.lazy_array import concatenate_lazily
from slicewise_service.tasks import tiling
from slicewise_service.tasks.certified import CertifiedMatrixTask, CertifiedPairTask
from slicewise_service.tasks.single_step import SingleStepTask
from slicewise_service.tasks.task import Checkpoint, StepContext, Task
from slicewise_service.tasks.unbalanced import UnbalancedTask

#: The stored key of each field of `SliceTable`.
_TABLE_KEYS = {
    "distances": "distances",
    "x_means": "x_anchors",
    "y_means": "y_anchors",
    "x_variances": "x_spreads",
    "y_variances": "y_spreads",
}


@dataclass(frozen=True)
class _TileOutput:
    """The result of one tile, or the merged result of several."""

    direction_count: int
    distances: np.ndarray
    table: SliceTable | None
    error_estimates: np.ndarray | None
    gradients: list[np.ndarray]  # of the cost

    def serialize(self) -> dict[str, Any]:
        table = self.table and {key: getattr(self.table, name) for name, key in _TABLE_KEYS.items()}
        return {
            "count": self.direction_count,
            "distances": self.distances,
            "table": table,
            "bars": self.error_estimates,
            "gradients": self.gradients,
        }

    @classmethod
    def deserialize(cls, stored: dict[str, Any]) -> Self:
        table = stored["table"]
        table = table and SliceTable(**{name: table[key] for name, key in _TABLE_KEYS.items()})
        return cls(stored["count"], stored["distances"], table, stored["bars"], stored["gradients"])


@dataclass(frozen=True)
class _RoundState:
    """The checkpoint between two batches of tiles."""

    direction_count: int  # of the current round
    initial_progress: float  # at the start of the round
    batch: tiling.TileBatch
    accumulated: _TileOutput | None  # over the directions before `batch`
    proposal: dict[str, Any] | None  # fitted once, so that all tiles sample the same directions

    def serialize(self) -> dict[str, Any]:
        return {
            "count": self.direction_count,
            "began": self.initial_progress,
            "wave": list(self.batch),
            "known": self.accumulated and self.accumulated.serialize(),
            "proposal": self.proposal,
        }

    @classmethod
    def deserialize(cls, stored: dict[str, Any]) -> Self:
        accumulated = stored["known"] and _TileOutput.deserialize(stored["known"])
        batch = tiling.TileBatch(*stored["wave"])
        # A checkpoint from before importance sampling has no proposal, and resumes without one.
        return cls(stored["count"], stored["began"], batch, accumulated, stored.get("proposal"))


class PairwiseDistanceTask(Task):
    """Runs an estimator, and differentiates its cost with respect to `variables`."""

    def __init__(
        self, estimator: SlicedEstimator, variables: list[Tensor], *, may_stream: bool = False
    ) -> None:
        self.estimator, self._variables = estimator, variables
        self._cost_model = ComparisonCostModel(
            estimator, with_gradients=bool(variables), may_stream=may_stream
        )
        self.workload = self._cost_model.estimate_distance_workload()

    @abstractmethod
    def build_result(self, estimate: Estimate, gradients: list[np.ndarray], /) -> BaseModel: ...

    def select_task(self) -> Task:
        """Return the task to run. Unbalanced and certified work has no tiles of directions."""
        estimator, build_result = self.estimator, self._build_result_with_gradients
        if estimator.options.unbalanced is not None:
            return UnbalancedTask(estimator, build_result, self.workload)
        if estimator.options.method != "certified":
            return self
        certified = CertifiedEstimator(estimator)
        if estimator.is_one_dimensional:
            return SingleStepTask(
                self.workload, lambda progress: build_result(certified.run(progress))
            )
        if len(certified.pair_indices) != 1:
            return CertifiedMatrixTask(self.workload, certified, build_result)

        def finish_pair(
            pair: CertifiedPair, state: CertifiedState, progress: Progress | None
        ) -> BaseModel:
            return build_result(
                certified.build_estimate([certified.finish_pair(pair, state, progress)])
            )

        return CertifiedPairTask(self.workload, certified, finish_pair)

    def run_step(
        self, state: Any, tiles: Sequence[dict[str, Any]], context: StepContext
    ) -> BaseModel | Checkpoint:
        is_streamed = self._cost_model.band_count > 1
        if state is not None:
            round_state = self._load_state(state)
            # A checkpoint of version 0.3.0 may divide the directions of a large matrix.
            if is_streamed and round_state.batch.directions == [0, round_state.direction_count]:
                return self._stream_result(round_state, tiles, context)
            return self._finish_batch(round_state, map(_TileOutput.deserialize, tiles))
        estimator = self.estimator
        is_long = is_streamed or self.workload.seconds > 2 * tiling.TILE_SECONDS
        if is_long and estimator.options.aggregate == "mean":
            estimator.fit_proposal(context.progress)
            return self._build_checkpoint(estimator.initial_projection_count, None, 0)
        return self._build_result_with_gradients(estimator.run(context.progress))

    def run_tile(self, state: Any, index: int, progress: Progress | None) -> dict[str, Any]:
        estimator, round_state = self.estimator, self._load_state(state)
        count, tile = round_state.direction_count, round_state.batch.list_tiles()[index]
        evaluator = estimator.evaluator.select_block(tile.rows, tile.columns)
        stores_table, table, errors = tiling.stores_slice_table(self._cost_model, count), None, None
        if estimator.estimates_sampling_error and not stores_table:
            distances, errors, _ = evaluator.compute_with_errors(
                estimator.sample_directions(count), None, progress
            )
        else:
            indices = slice(tile.directions.start, tile.directions.stop)
            distances, table = estimator.compute_range(
                evaluator, count, indices, stores_table, progress
            )
        return _TileOutput(
            len(tile.directions),
            distances.numpy(force=True),
            table if stores_table else None,
            errors,
            self._compute_gradients(distances),
        ).serialize()

    def _load_state(self, stored: dict[str, Any]) -> _RoundState:
        state = _RoundState.deserialize(stored)
        self.estimator.load_proposal(state.proposal)
        return state

    def _stream_result(
        self, state: _RoundState, tiles: Sequence[dict[str, Any]], context: StepContext
    ) -> BaseModel:
        """Build a result whose matrices are read from the tiles, one band of rows at a time."""

        @lru_cache(maxsize=1)
        def build_band(index: int) -> BaseModel:
            band = _assemble_band(state.batch, tiles, index)
            distances = torch.from_numpy(band["distances"])
            estimate = self.estimator.finish_round(
                state.direction_count, distances, band.get("error_estimates")
            )
            assert isinstance(estimate, Estimate)
            return self.build_result(estimate, [])

        first_band, matrices = build_band(0), dict[str, Any]()
        for name, block in first_band:
            if isinstance(block, np.ndarray):
                read_band = partial(lambda name, index: getattr(build_band(index), name), name)
                matrix = concatenate_lazily(read_band, state.batch.rows)
                matrices[name] = matrix if context.accepts_lazy_arrays else np.asarray(matrix)
        return first_band.model_copy(update=matrices)

    def _finish_batch(
        self, state: _RoundState, tiles: Iterator[_TileOutput]
    ) -> BaseModel | Checkpoint:
        estimator, count, start = self.estimator, state.direction_count, state.initial_progress
        previous = [state.accumulated] if state.accumulated else []
        merged = self._merge_outputs([*previous, *_assemble_blocks(state.batch, tiles)])
        if merged.direction_count < count:
            return self._build_checkpoint(count, merged, start)
        errors = merged.error_estimates
        if merged.table:
            directions = estimator.sample_directions(count)
            errors = estimator.evaluator.estimate_errors(merged.table, directions)
        result = estimator.finish_round(count, torch.from_numpy(merged.distances), errors)
        if isinstance(result, Estimate):
            return self.build_result(result, merged.gradients)
        is_reusable = merged.table and tiling.stores_slice_table(self._cost_model, result)
        start += estimator.get_round_fraction(start)
        return self._build_checkpoint(result, merged if is_reusable else None, start)

    def _build_checkpoint(
        self, count: int, accumulated: _TileOutput | None, initial_progress: float
    ) -> Checkpoint:
        """Plan the next batch of a round of `count` directions."""
        completed_count = accumulated.direction_count if accumulated else 0
        batch = tiling.plan_next_batch(self._cost_model, count, completed_count)
        state = _RoundState(
            count, initial_progress, batch, accumulated, self.estimator.export_proposal()
        )
        rate = self.estimator.get_round_fraction(initial_progress) / count
        start, stop = (initial_progress + rate * batch.directions[index] for index in (0, -1))
        return Checkpoint(state.serialize(), len(batch.list_tiles()), (start, stop))

    def _build_result_with_gradients(self, estimate: Estimate) -> BaseModel:
        return self.build_result(estimate, self._compute_gradients(estimate.distances))

    def _compute_gradients(self, distances: Tensor) -> list[np.ndarray]:
        if not self._variables:
            return []
        cost = distances**self.estimator.options.p
        # Tiles share the graph that normalizes the weights and standardizes the points.
        gradients = torch.autograd.grad(cost, self._variables, retain_graph=True)
        return [gradient.numpy(force=True) for gradient in gradients]

    def _merge_outputs(self, outputs: list[_TileOutput]) -> _TileOutput:
        """Combine the outputs of disjoint ranges of directions."""
        count = sum(output.direction_count for output in outputs)
        results = [
            (torch.from_numpy(output.distances), output.table, output.direction_count)
            for output in outputs
        ]
        distances, table = merge_partial_results(results, float(self.estimator.options.p))
        fractions = np.array([output.direction_count / count for output in outputs])
        # `build_result` reports an overflow, together with its cause.
        with np.errstate(over="ignore", invalid="ignore"):
            gradients = [
                reduce(np.add, map(np.multiply, fractions, terms)).astype(terms[0].dtype)
                for terms in zip(*(output.gradients for output in outputs), strict=True)
            ]
        return _TileOutput(count, distances.numpy(), table, outputs[-1].error_estimates, gradients)


def _assemble_blocks(
    batch: tiling.TileBatch, tiles: Iterator[_TileOutput]
) -> Iterator[_TileOutput]:
    """Yield the full matrix for each range of directions, reading one tile at a time."""
    blocks, matrix_rows = batch.list_blocks(), range(batch.rows[-1])
    for _ in batch.directions[1:]:
        matrices: dict[str, Any] = {}
        for block, tile in zip(blocks, tiles, strict=False):
            _copy_tile(tile, block, batch, matrices, matrix_rows)
        yield replace(tile, **matrices)


def _assemble_band(
    batch: tiling.TileBatch, tiles: Sequence[dict[str, Any]], index: int
) -> dict[str, np.ndarray]:
    """Return one range of rows of each matrix, from only the tiles that it overlaps."""
    band, matrices = range(*batch.rows[index : index + 2]), dict[str, np.ndarray]()
    for tile_index, (rows, columns) in enumerate(batch.list_blocks()):
        if rows == band or (batch.columns is None and columns == band):
            tile = _TileOutput.deserialize(tiles[tile_index])
            _copy_tile(tile, (rows, columns), batch, matrices, band)
    return matrices


def _copy_tile(
    tile: _TileOutput,
    block: tuple[range, range],
    batch: tiling.TileBatch,
    matrices: dict[str, np.ndarray],
    band: range,
) -> None:
    """Copy a tile, and its transpose in a symmetric matrix, into the rows `band` of `matrices`."""
    for name in ("distances", "error_estimates"):
        if (values := getattr(tile, name)) is None:
            continue
        if name not in matrices:
            matrices[name] = np.empty(
                (len(band), (batch.columns or batch.rows)[-1], *values.shape[2:])
            )
        copies = [(*block, values)]
        if batch.columns is None and block[0] != block[1]:
            copies.append((block[1], block[0], values.swapaxes(0, 1)))
        for rows, columns, source in copies:
            if rows.start in band:
                start = rows.start - band.start
                matrices[name][start : start + len(rows), columns.start : columns.stop] = source
