"""The map that domain adaptation learns, which also applies to new points."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from slicewise.core.errors import InputError
from slicewise.spaces import Space
from slicewise.spaces.isometries import apply_rigid_motion, get_isometry_space, translate_points
from slicewise.storage.model import Model
from slicewise.validation.arrays import Array, as_tensor
from slicewise.validation.measures import MeasureInput, check_compatible_points, validate_measures

_NEIGHBOR_COUNT = 8
_MAX_BLOCK_ENTRIES = 1 << 22


@contextmanager
def convert_linalg_errors(field: str) -> Iterator[None]:
    """Raise an `InputError` for `field` if a matrix factorization fails."""
    try:
        yield
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        message = "is too far from the target: moving it makes a matrix singular in float64"
        raise InputError(field, f"{message}; rescale it, or set the space's ridge") from None


def check_factorizations(result: Tensor) -> Tensor:
    """Return `result`. A failed factorization raises on the CPU, but is non-finite on a GPU."""
    if not result.is_cpu and not result.isfinite().all():
        raise torch.linalg.LinAlgError("a factorization failed")  # type: ignore[attr-defined]
    return result


@dataclass(frozen=True)
class AdaptationModel(Model):
    """The map from the source domain to the target domain that `adapt` learns.

    It translates points from `source_center` to `base_point`. It then applies the rigid motion or
    the affine map, if there is one, or else a weighted mean of the `displacements` of the 8 nearest
    `anchors`.

    Attributes:
        space: The space of the points, with intrinsic dimension d.
        source_center: The Fréchet mean of the source, shape (1, *point_shape). Without
            recentering, it equals `base_point`.
        base_point: The origin of the tangent coordinates, which is usually the Fréchet mean of the
            target, shape (1, *point_shape).
        length_scale: The root mean square distance of the target from `base_point`.
        motion_parameters: The rotation and translation of the method "transform", or else empty.
        anchors: For the method "particles", the recentered source in tangent coordinates, shape
            (n, d), or else empty.
        displacements: The displacement of each anchor, with the shape of `anchors`.
        column_factors: The factors that rescale the columns in the nearest-neighbor search, shape
            (d,), or None.
        affine_map: For the method "linear", the matrix that multiplies a row of tangent
            coordinates, with the offset as its last row, shape (d + 1, d). Otherwise None.

    Examples:
        >>> model = sw.adapt([[0, 0], [2, 0]], [[5, 5], [7, 5]], steps=0).model
        >>> model.transform([[1, 1]]).round().tolist()
        [[6.0, 6.0]]
    """

    space: Space
    source_center: Tensor
    base_point: Tensor
    length_scale: float
    motion_parameters: Tensor
    anchors: Tensor
    displacements: Tensor
    column_factors: Tensor | None = None
    affine_map: Tensor | None = None

    model_kind = "adaptation"
    stored_keys: ClassVar = {
        "source_center": "start",
        "base_point": "base",
        "length_scale": "unit",
        "motion_parameters": "motion",
        "displacements": "shifts",
    }

    @property
    def actions(self) -> list[str]:
        return ["transform"]

    @torch.no_grad()
    @convert_linalg_errors("x")
    def transform(self, x: Array) -> Tensor:
        """Map points from the source domain to the target domain.

        Args:
            x: Points of the model's space, shape (m, *point_shape).

        Returns:
            The adapted points, with the shape and precision of `x`.

        Raises:
            InputError: If `x` is invalid, has the wrong shape, or is too far from the target.
        """
        raw_points = as_tensor(self.create_alignment().align_points(x, "x"), "x")
        space, base_point = self.space, self.base_point
        points = validate_measures([MeasureInput(raw_points, None, "x", "")], space, None).points
        check_compatible_points(base_point.to(points.device), "the model", points, "x")
        points = recenter_points(self, points.to(base_point))
        if len(motion := self.motion_parameters):
            points = apply_rigid_motion(space, points, base_point, motion, self.length_scale)
        elif self.affine_map is not None:
            points = apply_affine_map(self, points)
        elif len(self.anchors):
            tangents = space.log_to_frame(base_point, points)[0]
            blocks = tangents.split(1 + _MAX_BLOCK_ENTRIES // len(self.anchors))
            tangents = torch.cat(
                [block + self._interpolate_displacements(block) for block in blocks]
            )
            points = space.exp_from_frame(base_point, tangents)
        return check_factorizations(points).reshape(raw_points.shape).to(raw_points.dtype)

    def _interpolate_displacements(self, tangents: Tensor) -> Tensor:
        """Use inverse squared distances as weights, which reproduces each anchor's displacement."""
        anchors = self.anchors
        if self.column_factors is not None:
            tangents, anchors = tangents * self.column_factors, anchors * self.column_factors
        neighbor_count = min(_NEIGHBOR_COUNT, len(anchors))
        indices = torch.cdist(tangents, anchors).topk(neighbor_count, largest=False).indices
        offsets = (tangents[:, None] - anchors[indices]) / self.length_scale
        weights = 1 / (offsets.square().sum(2) + 1e-24)
        weights = weights / weights.sum(1, keepdim=True)
        return (weights[:, None] @ self.displacements[indices])[:, 0]


def apply_affine_map(model: AdaptationModel, points: Tensor) -> Tensor:
    """Map recentered `points` in the tangent coordinates of the base point."""
    assert model.affine_map is not None
    tangents = model.space.log_to_frame(model.base_point, points)[0]
    images = tangents @ model.affine_map[:-1] + model.affine_map[-1]
    return model.space.exp_from_frame(model.base_point, images)


def recenter_points(model: AdaptationModel, points: Tensor) -> Tensor:
    """Apply only the translation of `model`."""
    if torch.equal(model.source_center, model.base_point):
        return points
    space = get_isometry_space(model.space)
    return translate_points(space, points, model.source_center, model.base_point)
