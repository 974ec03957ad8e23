"""The two-dimensional view of each space."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from slicewise import SPD, Circle, Euclidean, Space, Sphere
from slicewise.spaces import Hyperbolic
from slicewise_service.plots.coastlines import load_coastlines
from slicewise_service.plots.labels import format_label

MAX_POINT_COUNT = 5000  # per point cloud
_MAX_BIN_COUNT = 60
_EUCLIDEAN = Euclidean()


def subsample_indices(count: int, max_count: int = MAX_POINT_COUNT) -> np.ndarray:
    """Select rows to plot. The seed is fixed, so every frame of an animation has the same rows."""
    if count <= max_count:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, max_count, replace=False))


def compute_principal_plane(rows: np.ndarray) -> np.ndarray:
    """Return the first two right singular vectors of `rows`, with shape (D, 2)."""
    scaled = torch.from_numpy(rows / (np.abs(rows).max() or 1)).double()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        plane = torch.svd_lowrank(scaled, q=min(8, *scaled.shape), niter=4)[2][:, :2].numpy()
    return np.pad(plane, ((0, 0), (0, 2 - plane.shape[1])))


class PlaneView:
    """A Cartesian plane. Data with more dimensions is projected onto its principal plane."""

    centers_data = True

    def __init__(
        self, space: Space, clouds: Sequence[np.ndarray], column_names: list[str] | None = None
    ) -> None:
        # In other spaces, the plotted features are not the columns of the input.
        self.column_names = column_names if isinstance(space, Euclidean | Circle) else None
        self.space = space
        max_count = max(20, MAX_POINT_COUNT // len(clouds))
        samples = [cloud[subsample_indices(len(cloud), max_count)] for cloud in clouds]
        coordinates = np.concatenate([self.compute_chart(sample) for sample in samples])
        self.plane: np.ndarray | None = None
        if coordinates.shape[1] > 2:
            self.center = coordinates.mean(0) * self.centers_data
            self.plane = compute_principal_plane(coordinates - self.center)

    def compute_chart(self, points: np.ndarray) -> np.ndarray:
        """Map points to Euclidean coordinates, of any dimension."""
        space = SPD(ridge=self.space.ridge) if isinstance(self.space, SPD) else self.space
        return space.compute_features(self.validate_points(points)).numpy()

    def validate_points(self, points: np.ndarray) -> torch.Tensor:
        return self.space.validate_points(torch.tensor(points), "points").double()

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return positions on the axes, with shape (n, 2)."""
        coordinates = self.compute_chart(points)
        return coordinates if self.plane is None else (coordinates - self.center) @ self.plane

    def add_axes(self, figure: Any, *cell: Any) -> Any:
        axes = figure.add_subplot(*cell)
        names = self.column_names if self.column_names and len(self.column_names) == 2 else ["", ""]
        if self.plane is not None:
            names = ["first principal component", "second principal component"]
        axes.set(xlabel=format_label(names[0]), ylabel=format_label(names[1]))
        return axes

    def plot_measure(
        self, axes: Any, points: np.ndarray, weights: np.ndarray | None, **style: Any
    ) -> Any:
        """Plot points as markers whose areas are proportional to their weights."""
        support = np.arange(len(points)) if weights is None else np.flatnonzero(weights.ravel() > 0)
        rows = support[subsample_indices(len(support))]
        size: Any = _get_marker_size(len(rows))
        if weights is not None and len(rows):
            size = size * np.minimum(weights.ravel()[rows] / weights.ravel()[rows].mean(), 12)
        style = {"alpha": 0.6, "linewidths": 0} | style
        return axes.scatter(*self.project_points(points[rows]).T, s=size, **style)

    def plot_values(self, axes: Any, points: np.ndarray, values: np.ndarray, **style: Any) -> Any:
        """Color each point by its value. Points that form a grid are plotted as cells."""
        if points.shape[1:] == (2,) and len(points) > 8:
            (xs, column), (ys, row) = (np.unique(axis, return_inverse=True) for axis in points.T)
            if len(xs) * len(ys) == len(points) and isinstance(self.space, Euclidean):
                table = np.zeros((len(ys), len(xs)))
                table[row, column] = values
                return axes.pcolormesh(xs, ys, table, shading="nearest", rasterized=True, **style)
        rows = subsample_indices(len(points), 6 * MAX_POINT_COUNT)
        positions, size = self.project_points(points[rows]).T, _get_marker_size(len(rows))
        return axes.scatter(*positions, c=values[rows], s=size, linewidths=0, **style)


class LineView(PlaneView):
    """One-dimensional points on the horizontal axis. A measure is plotted as a histogram."""

    def compute_chart(self, points: np.ndarray) -> np.ndarray:
        coordinates = super().compute_chart(points) * self.space.length_unit
        return np.column_stack([coordinates, np.zeros(len(coordinates))])

    def add_axes(self, figure: Any, *cell: Any) -> Any:
        axes = figure.add_subplot(*cell)
        axes.set_xlabel(format_label(self.column_names[0]) if self.column_names else "")
        return axes

    def plot_measure(
        self, axes: Any, points: np.ndarray, weights: np.ndarray | None, **style: Any
    ) -> Any:
        positions = self.project_points(points)[:, 0]
        distinct = np.unique(positions)
        bins: Any = min(_MAX_BIN_COUNT, 2 * math.isqrt(len(positions)))
        steps = np.diff(distinct)
        if 1 < len(distinct) <= 2000 and steps.min() > steps.max() / 2:  # already binned
            left_edges = distinct - np.append(steps[0], steps) / 2
            bins = np.append(left_edges, distinct[-1] + steps[-1] / 2)
        elif np.ptp(positions) <= 1e-9 * abs(positions[0]):
            bins = positions[0] + np.array([-0.01, 0.01]) * (abs(positions[0]) or 1)
        masses = None if weights is None else weights.ravel()
        heights, edges = np.histogram(positions, bins, weights=masses, density=True)
        axes.set_ylabel("density")
        return axes.stairs(heights, edges, fill=True, **{"alpha": 0.5} | style)

    def plot_values(self, axes: Any, points: np.ndarray, values: np.ndarray, **style: Any) -> Any:
        rows = subsample_indices(len(points))
        positions, size = self.project_points(points[rows])[:, 0], _get_marker_size(len(rows))
        return axes.scatter(positions, values[rows], c=values[rows], s=size, **style)


class GlobeView(PlaneView):
    """The Mollweide projection, which preserves areas."""

    def compute_chart(self, points: np.ndarray) -> np.ndarray:
        unit_vectors = self.space.compute_features(self.validate_points(points))
        return Sphere("lat_lon").convert_unit_vectors(unit_vectors).flip(1).deg2rad().numpy()

    def add_axes(self, figure: Any, *cell: Any) -> Any:
        axes = figure.add_subplot(*cell, projection="mollweide")
        axes.set_longitude_grid(60)
        axes.set_latitude_grid(30)
        axes.grid(color="0.85")
        axes.tick_params(labelsize=7, labelcolor="0.45")
        axes.plot(*load_coastlines().T, color="0.45", linewidth=0.5, zorder=1.5)
        return axes


class DiskView(PlaneView):
    """The Poincaré disk. In more dimensions, the principal plane through the origin."""

    centers_data = False

    def compute_chart(self, points: np.ndarray) -> np.ndarray:
        features = self.space.compute_features(self.validate_points(points))
        ball_points = (features[:, :-1] * features[:, -1:].sigmoid()).numpy()
        return np.pad(ball_points, ((0, 0), (0, max(0, 2 - ball_points.shape[1]))))

    def add_axes(self, figure: Any, *cell: Any) -> Any:
        axes, angles = figure.add_subplot(*cell), np.linspace(0, 2 * np.pi, 200)
        axes.plot(np.cos(angles), np.sin(angles), color="0.3", linewidth=1)
        axes.set(aspect="equal", xlim=(-1.04, 1.04), ylim=(-1.04, 1.04))
        axes.set_axis_off()
        return axes


def create_view(
    clouds: Sequence[np.ndarray], space: Space = _EUCLIDEAN, column_names: list[str] | None = None
) -> PlaneView:
    point_size = clouds[0][0].size
    view_class = LineView if isinstance(space, Circle) or point_size == 1 else PlaneView
    if isinstance(space, Hyperbolic):
        view_class = DiskView
    elif isinstance(space, Sphere) and space.get_dimension((point_size,)) == 2:
        view_class = GlobeView
    return view_class(space, clouds, column_names)


def _get_marker_size(point_count: int) -> float:
    return float(np.clip(6000 / max(point_count, 1), 3, 50))
