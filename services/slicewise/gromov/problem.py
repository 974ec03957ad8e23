"""The options and the validated input of `match`."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from slicewise.core.errors import InputError, check_choice, check_integer, is_finite_number
from slicewise.distributions.families import Distribution
from slicewise.distributions.gaussian_parameters import GaussianParameters, get_gaussian_parameters
from slicewise.gromov.couplings import WeightedCloud
from slicewise.gromov.meshes import Mesh, ValidatedMesh
from slicewise.gromov.subspace_detour import CouplingKind, Disintegration, disintegrate_cloud
from slicewise.spaces import Euclidean
from slicewise.validation.arrays import Array, check_magnitude
from slicewise.validation.measures import MeasureInput, validate_measures

MatchMethod = Literal["subspace_detour", "inner_gw_1d", "hadamard", "gromov_wasserstein"]
ShapeInput = MeasureInput | Distribution | Mesh
Shape = WeightedCloud | GaussianParameters | ValidatedMesh

_SHAPE_NAMES = {WeightedCloud: "a cloud", GaussianParameters: "a Gaussian", ValidatedMesh: "a mesh"}


@dataclass(frozen=True, kw_only=True)
class MatchOptions:
    """The options of `match`, which documents them."""

    method: MatchMethod
    coupling: CouplingKind | None
    subspace_dimension: int | None
    x_subspace: Array | None
    y_subspace: Array | None
    degeneracy: float | None

    def check_applicable(self, x: Shape, y: Shape) -> None:
        """Check each option's value, and that it applies to the method and to these shapes."""
        check_choice("method", self.method, get_args(MatchMethod))
        x_name, y_name = _SHAPE_NAMES[type(x)], _SHAPE_NAMES[type(y)]
        if x_name != y_name:
            raise InputError("y", f"is {y_name}, but x is {x_name}; pass two of the same kind")
        if not isinstance(x, WeightedCloud) and self.method in ("inner_gw_1d", "hadamard"):
            raise InputError("method", f"{self.method!r} requires point clouds, but x is {x_name}")
        uses_subspaces = self.method == "subspace_detour" and not isinstance(x, ValidatedMesh)
        for field in ("coupling", "subspace_dimension", "x_subspace", "y_subspace"):
            if getattr(self, field) is not None and not uses_subspaces:
                message = "is only for method 'subspace_detour' on clouds or Gaussians; omit it"
                raise InputError(field, message)
        check_choice("coupling", self.coupling_kind, get_args(CouplingKind))
        if self.subspace_dimension is not None:
            check_integer("subspace_dimension", self.subspace_dimension, 1)
        if self.degeneracy is None:
            return
        if self.method != "hadamard":
            raise InputError("degeneracy", f"is only for method 'hadamard', not {self.method!r}")
        if not (is_finite_number(self.degeneracy) and 0 < self.degeneracy <= 1):
            raise InputError("degeneracy", f"is {self.degeneracy!r}; expected 0 < degeneracy ≤ 1")

    @property
    def coupling_kind(self) -> CouplingKind:
        return self.coupling or "monge_knothe"

    @property
    def principal_dimension(self) -> int:
        """The dimension of a subspace that is not provided: by default that of the other one."""
        subspaces = self.x_subspace, self.y_subspace
        shapes = [np.shape(subspace) for subspace in subspaces if subspace is not None]
        return self.subspace_dimension or (shapes[0][0] if shapes and len(shapes[0]) == 2 else 1)


class MatchProblem:
    """The validated input of `match`.

    Attributes:
        original_indices: Points of weight 0 are dropped. For a weighted "x" or "y", this holds the
            index in the input of each remaining point.
        disintegrations: For a subspace detour between clouds, those of x and y.
    """

    def __init__(self, x: ShapeInput, y: ShapeInput, options: MatchOptions) -> None:
        self.options, self.original_indices = options, dict[str, np.ndarray]()
        self.x, self.y = self._validate_shape(x, "x"), self._validate_shape(y, "y")
        options.check_applicable(self.x, self.y)
        self.disintegrations: tuple[Disintegration, Disintegration] | None = None
        if not (isinstance(self.x, WeightedCloud) and isinstance(self.y, WeightedCloud)):
            return
        p, q = self.x.points.shape[1], self.y.points.shape[1]
        if options.method == "inner_gw_1d" and max(p, q) > 1:
            message = f"has dimension {max(p, q)}; method 'inner_gw_1d' requires dimension 1"
            raise InputError("x" if p > 1 else "y", message)
        if options.method == "hadamard" and p != q:
            message = f"has dimension {q} but x has {p}; 'hadamard' requires equal dimensions"
            raise InputError("y", message)
        if options.method == "subspace_detour":
            dimension = options.principal_dimension
            self.disintegrations = (
                disintegrate_cloud(self.x, options.x_subspace, dimension, "x"),
                disintegrate_cloud(self.y, options.y_subspace, dimension, "y"),
            )

    def _validate_shape(self, shape: ShapeInput, field: str) -> Shape:
        if isinstance(shape, Mesh):
            return ValidatedMesh(shape, field)
        if not isinstance(shape, MeasureInput):
            return get_gaussian_parameters(shape, field)
        measure = validate_measures([shape], Euclidean(), None)
        points = measure.points.numpy(force=True).astype(np.float64, copy=False)
        check_magnitude(points, shape.points_field)
        if measure.weights is None:
            return WeightedCloud(points, np.full(len(points), 1 / len(points)))
        weights = measure.weights.numpy(force=True)
        self.original_indices[field] = indices = np.flatnonzero(weights)
        return WeightedCloud(points[indices], weights[indices])
