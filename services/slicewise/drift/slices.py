"""The slices that the test compares, and their bins.

In order, they are the column slices (each number, whether it is missing or extreme, each category,
and whether it is rare or new), directions through the features, directions through the whitened
features, the closeness to some rows of the reference, and scores of how unusual a row is. Only
training rows choose them, so that the other rows and a batch without drift are exchangeable.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtr

from slicewise.backends.host import kernel
from slicewise.drift.calibration import ORDERED, UNORDERED, UPPER_TAIL, SliceGroup
from slicewise.drift.encoding import BIN_COUNT, OTHER_CODE, FeatureEncoding, Rows

MAX_TRAINING_ROWS = 1024
_MAX_COMPONENTS = 64
_RANDOM_DIRECTION_COUNT = 32
_LEADING_COMPONENT_COUNT = 4
_ANCHOR_COUNT = 48
_MIN_VARIANCE = 1e-4  # added to every component, so that a constant one does not amplify rounding
_NOVELTY_COUNT = 4
_NEIGHBOR_BLOCK = 256  # rows whose distances to the training rows stay in the cache
#: Quantile levels at equal steps of a normal variable weigh the tails as W_2 does.
_LEVELS = ndtr(np.linspace(-2.4, 2.4, BIN_COUNT - 1))
_LIMIT_LEVELS = 0.0005, 0.9995
_ANCHOR_LEVELS = ndtr(np.linspace(0.2, 2.2, BIN_COUNT - 1))
_TAIL_LEVELS = ndtr(np.linspace(2.1, 3.3, BIN_COUNT - 1))
_PROJECTION_NOISE = 1e-4


def multiply_matrices(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """In torch, because NumPy's own thread pool would compete with torch's."""
    return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()


class Projection(NamedTuple):
    coordinates: np.ndarray  # (joint slices, rows)
    whitened: np.ndarray  # (components, rows)
    nearest_rows: np.ndarray  # each row's nearest training row, or -1 unless they are equal


@dataclass(frozen=True)
class JointSlices:
    """The slices that combine columns."""

    mean: np.ndarray  # (features,)
    whitening: np.ndarray  # (components, features), by decreasing variance
    directions: np.ndarray  # (directions, features)
    whitened_directions: np.ndarray  # (directions, components)
    anchors: np.ndarray  # (anchors, features), some of the centered training rows
    training_rows: np.ndarray  # (components, rows), whitened

    @staticmethod
    def fit(features: np.ndarray, rng: np.random.Generator) -> "JointSlices":
        (feature_count, row_count), mean = features.shape, features.mean(1)
        centered = features - mean[:, None]
        axes, singular_values, _ = torch.linalg.svd(torch.from_numpy(centered), full_matrices=False)
        count = min(feature_count, _MAX_COMPONENTS, max(row_count // 3, 1))
        axes, variances = axes.numpy().T[:count], singular_values.numpy()[:count] ** 2 / row_count
        whitening = np.ascontiguousarray(axes / np.sqrt(variances + _MIN_VARIANCE)[:, None])
        directions = rng.normal(size=(_RANDOM_DIRECTION_COUNT, feature_count))
        directions = np.concatenate([axes[:_LEADING_COMPONENT_COUNT], _normalize_rows(directions)])
        # Column j of `whitening` gives the residual of feature j, predicted from all the others.
        residuals = whitening.T[np.argsort(-np.square(whitening).sum(0))[:_MAX_COMPONENTS]]
        whitened_directions = np.concatenate([np.eye(count), _normalize_rows(residuals)])
        return JointSlices(
            mean,
            whitening,
            directions,
            whitened_directions,
            np.resize(centered.T, (_ANCHOR_COUNT, feature_count)),
            multiply_matrices(whitening, centered),
        )

    def project_features(self, features: np.ndarray) -> Projection:
        centered = features - self.mean[:, None]
        whitened = multiply_matrices(self.whitening, centered)
        nearest_rows = _find_nearest_columns(whitened, self.training_rows)
        neighbor_distances = np.linalg.norm(whitened - self.training_rows[:, nearest_rows], axis=0)
        norms = np.linalg.norm(whitened, axis=0), np.linalg.norm(centered, axis=0)
        coordinates = [
            multiply_matrices(self.directions, centered),
            multiply_matrices(self.whitened_directions, whitened),
            multiply_matrices(2 * self.anchors, centered) - norms[1] ** 2,  # closeness to each
            [neighbor_distances, norms[0], neighbor_distances, norms[1]],
        ]
        nearest_rows[neighbor_distances > _PROJECTION_NOISE] = -1
        return Projection(np.concatenate(coordinates), whitened, nearest_rows)

    def list_groups(self, rows: Rows) -> list[SliceGroup]:
        first = 2 * (len(rows.numbers) + len(rows.codes))
        second = first + len(self.directions)
        third = second + len(self.whitened_directions)
        fourth = third + _ANCHOR_COUNT
        return [
            SliceGroup(slice(0, first), True, 0.35),
            SliceGroup(slice(first, second), False, 0.1),
            SliceGroup(slice(first, third), True, 0.1),
            SliceGroup(slice(second, third), False, 0.05),
            SliceGroup(slice(third, fourth), True, 0.3),
            SliceGroup(slice(fourth, fourth + _NOVELTY_COUNT), True, 0.1),
        ]


def _find_nearest_columns(queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    left = np.concatenate([queries.T, np.ones((queries.shape[1], 1))], 1, dtype=np.float32)
    right = np.concatenate([-2 * candidates, np.square(candidates).sum(0)[None]], dtype=np.float32)
    buffer = torch.empty(_NEIGHBOR_BLOCK, right.shape[1], dtype=torch.float32, device="cpu")
    return np.concatenate(
        [
            torch.mm(block, torch.from_numpy(right), out=buffer[: len(block)]).numpy().argmin(1)
            for block in torch.from_numpy(left).split(_NEIGHBOR_BLOCK)
        ]
    )


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return torch.nn.functional.normalize(torch.from_numpy(vectors)).numpy()


@kernel
def _fill_bins(values: np.ndarray, edges: np.ndarray, codes: np.ndarray) -> None:
    """`codes` counts the `edges` of each slice below each of its `values`."""
    for index in range(len(values)):
        for row in range(values.shape[1]):
            value, code = values[index, row], 0
            for step in (16, 8, 4, 2, 1):  # a branchless binary search among the BIN_COUNT bins
                code += step * (edges[index, np.uint64(code + step - 1)] < value)
            codes[index, row] = code


def _assign_bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    codes = np.empty(values.shape, np.uint8)
    _fill_bins(np.ascontiguousarray(values), edges.copy(), codes)
    return codes


def _compute_edges(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """At least two values lie beyond each edge, or no simulated batch could have one there."""
    count = values.shape[1]
    return np.sort(values)[:, (levels * count).astype(int).clip(2, count - 3)]


@dataclass(frozen=True)
class Bins:
    """Edges at the reference's quantiles.

    They lie alternately just below and just above a quantile, so that a frequent value has a bin
    of its own, which is wide enough for its rounding to float32.
    """

    number_edges: np.ndarray  # (numeric columns, edges)
    limits: np.ndarray  # (numeric columns, 2): a number outside them is extreme
    joint_edges: np.ndarray  # (joint slices, edges)

    @staticmethod
    def fit(rows: Rows, coordinates: np.ndarray, encoding: FeatureEncoding) -> "Bins":
        signs = (-1.0) ** np.arange(BIN_COUNT - 1)
        numbers, scales = encoding.impute_numbers(rows.numbers), encoding.scales[:, None]
        number_edges = _compute_edges(numbers, np.append(_LEVELS, _LIMIT_LEVELS))
        margins = np.clip(2.0**-22 * np.abs(number_edges), 1e-12 * scales, 1e-2 * scales)
        number_edges, limits = np.split(number_edges + np.append(signs, [-1, 1]) * margins, [-2], 1)
        joint_edges = _compute_edges(coordinates, _LEVELS)
        anchors = slice(-_NOVELTY_COUNT - _ANCHOR_COUNT, -_NOVELTY_COUNT)
        joint_edges[anchors] = _compute_edges(coordinates[anchors], _ANCHOR_LEVELS)
        joint_edges[-2:] = _compute_edges(coordinates[-2:], _TAIL_LEVELS)
        return Bins(
            np.sort(number_edges), limits.copy(), np.sort(joint_edges + signs * _PROJECTION_NOISE)
        )

    def assign_bins(
        self, rows: Rows, coordinates: np.ndarray, encoding: FeatureEncoding
    ) -> np.ndarray:
        """Return the (rows, slices) codes."""
        is_extreme = (rows.numbers < self.limits[:, :1]) | (rows.numbers > self.limits[:, 1:])
        codes = [
            _assign_bins(encoding.impute_numbers(rows.numbers), self.number_edges),
            np.isnan(rows.numbers) + np.uint8(2) * is_extreme,
            rows.codes,
            rows.codes == OTHER_CODE,
            _assign_bins(coordinates, self.joint_edges),
        ]
        return np.ascontiguousarray(np.concatenate(codes).T)

    def list_modes(self, categorical_count: int) -> np.ndarray:
        numeric_count = len(self.number_edges)
        counts = (
            numeric_count,
            numeric_count,
            categorical_count,
            categorical_count,
            len(self.joint_edges) - _ANCHOR_COUNT - _NOVELTY_COUNT,
            _ANCHOR_COUNT + _NOVELTY_COUNT,
        )
        return np.repeat([ORDERED, UNORDERED, UNORDERED, UNORDERED, ORDERED, UPPER_TAIL], counts)
