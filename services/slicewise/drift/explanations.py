"""Where a batch differs from the reference: along which direction, and in which rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from slicewise.core.unbalanced_options import Unbalanced
from slicewise.distances.api import compute_distance
from slicewise.drift.distances import embed_columns
from slicewise.drift.results import DriftDirection
from slicewise.drift.slices import JointSlices, multiply_matrices
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces import Euclidean

MAX_SAMPLE_ROWS = 2048
_MAX_LOADINGS = 10
_MIN_WHITENED_VARIANCE = 0.1  # of a component that is constant in the reference
_ROW_RHO = 3  # in squared standard deviations, summed over the slices
_MAX_ROW_AXES = 32  # for each of two criteria


@dataclass(frozen=True)
class ReferenceSample:
    """Rows of the reference that did not choose the slices, and their whitened moments."""

    features: np.ndarray  # (features, rows)
    mean: np.ndarray  # (components,)
    correction: np.ndarray  # (components, components): it whitens these rows again

    @staticmethod
    def fit(features: np.ndarray, whitened: np.ndarray) -> "ReferenceSample":
        mean, covariance = _compute_moments(whitened)
        variances, axes = torch.linalg.eigh(torch.from_numpy(covariance))
        correction = (axes / variances.clamp(min=_MIN_WHITENED_VARIANCE).sqrt()).T.contiguous()
        sample = features[:, :MAX_SAMPLE_ROWS].astype(np.float32, order="C")
        return ReferenceSample(sample, mean, correction.numpy())

    def find_direction(
        self, whitened: np.ndarray, slices: JointSlices, feature_names: Sequence[str]
    ) -> DriftDirection:
        """Maximize W_2 between Gaussians with the samples' moments, over the likely candidates."""
        mean, covariance = _compute_moments(
            multiply_matrices(self.correction, whitened - self.mean[:, None])
        )
        axes = torch.linalg.eigh(torch.from_numpy(covariance + np.outer(mean, mean))).eigenvectors
        candidates = np.concatenate([axes.numpy().T, [mean / max(np.linalg.norm(mean), 1e-300)]])
        vectors = multiply_matrices(candidates @ self.correction, slices.whitening)
        reference_scales = multiply_matrices(vectors.astype(np.float32), self.features).std(1)
        shifts = candidates @ mean
        scales = np.sqrt(np.maximum((candidates @ covariance * candidates).sum(1), 0))
        # Along a combination that is constant in both samples, such as all of a column's
        # indicators, the ratio is 1.
        floor = np.sqrt(_MIN_WHITENED_VARIANCE)
        ratios = np.where(reference_scales < floor, np.maximum(scales, floor) / floor, scales)
        index = (shifts**2 + (ratios - 1) ** 2).argmax()
        order = np.argsort(-np.abs(vectors[index]), stable=True)[:_MAX_LOADINGS]
        sign = np.sign(vectors[index, order[0]])
        loadings = sign * vectors[index, order] / max(np.linalg.norm(vectors[index]), 1e-300)
        names = [feature_names[feature] for feature in order]
        return DriftDirection(
            names, loadings.tolist(), float(sign * shifts[index]), float(ratios[index])
        )

    def compute_row_scores(self, features: np.ndarray, slices: JointSlices) -> np.ndarray:
        """Return the fraction of each row's mass that USW discards.

        The slices are features and whitened components. Random directions would dilute a change in
        one column by the number of columns.
        """
        whitening = multiply_matrices(self.correction, slices.whitening)
        sides = [
            np.concatenate([side, multiply_matrices(whitening, side)])
            for side in (features, self.features.astype(np.float64))
        ]
        axes = _select_axes(*sides)
        batch, reference = (side[axes].T for side in sides)
        unbalanced = Unbalanced(rho=_ROW_RHO / len(axes), tolerance=1e-3, max_iterations=200)
        options = SlicedOptions(
            space=Euclidean(), unbalanced=unbalanced, directions=np.eye(len(axes))
        )
        masses = (np.full(len(points), 1 / len(points)) for points in (batch, reference))
        weights = compute_distance(
            batch, reference, next(masses), next(masses), options, importance_sampling=False
        ).x_weights
        assert weights is not None
        return (1 - weights * len(batch)).clamp(0, 1).numpy()


def _select_axes(batch: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the axes that differ most in W_2, and those where the batch extends farthest."""
    costs = np.square(embed_columns(batch) - embed_columns(reference)).sum(1)
    overhangs = np.maximum(batch.max(1) - reference.max(1), reference.min(1) - batch.min(1))
    return np.unique(np.argsort([-costs, -overhangs], stable=True)[:, :_MAX_ROW_AXES])


def _compute_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centered = values - (mean := values.mean(1))[:, None]
    return mean, multiply_matrices(centered, centered.T) / values.shape[1]
