"""The plot of a matching between two shapes."""

from typing import Any

import numpy as np

from slicewise_service.plots.layout import enlarge_figure
from slicewise_service.plots.projections import create_view, subsample_indices


def plot_matching(figure: Any, request: Any, result: dict[str, Any]) -> None:
    """Color each point of y like its match in x."""
    enlarge_figure(figure, 10, 5.5)
    figure.suptitle(f"Matched points have the same color. The cost is {result['cost']:.4g}")
    if result["rows"] is None:
        x, y = _sample_gaussian_coupling([request.x, request.y], result["cross_covariance"])
    else:
        pairs = subsample_indices(len(result["rows"]), 10_000)
        x, y = request.x.points[result["rows"][pairs]], request.y.points[result["columns"][pairs]]
    views = [create_view([points]) for points in (x, y)]
    positions = views[0].project_points(x)
    scaled = (positions - positions.min(0)) / np.maximum(np.ptp(positions, axis=0), 1e-300)
    colors = np.column_stack([scaled[:, 0], 0.85 * scaled[:, 1], 1 - scaled[:, 0]]).clip(0, 1)
    marker_size = np.clip(8000 / len(x), 3, 60)
    for index, (view, points) in enumerate(zip(views, (x, y), strict=True)):
        axes = view.add_axes(figure, 1, 2, index + 1)
        axes.scatter(*view.project_points(points).T, c=colors, s=marker_size, linewidths=0)
        axes.set(title="xy"[index], aspect="equal", adjustable="datalim")


def _sample_gaussian_coupling(
    gaussians: list[Any], cross_covariance: np.ndarray
) -> list[np.ndarray]:
    covariances = (1 if g.covariance is None else g.covariance for g in gaussians)
    x_covariance, y_covariance = (
        covariance if np.shape(covariance) == (size, size) else np.eye(size) * np.ravel(covariance)
        for covariance, size in zip(covariances, cross_covariance.shape, strict=True)
    )
    mean = np.concatenate([gaussian.mean for gaussian in gaussians])
    joint = np.block([[x_covariance, cross_covariance], [cross_covariance.T, y_covariance]])
    samples = np.random.default_rng(0).multivariate_normal(mean, joint, 1500, check_valid="ignore")
    return np.hsplit(samples, [len(cross_covariance)])
