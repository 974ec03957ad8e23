"""The options that are specific to flows."""

from dataclasses import dataclass
from typing import Literal, get_args

from slicewise.core.errors import InputError, check_choice, check_integer, check_positive
from slicewise.flows.grid import Grid
from slicewise.sliced.options import DEFAULT_N_PROJECTIONS

Scheme = Literal["descent", "langevin", "jko"]
Parameterization = Literal["particles", "grid", "neural"]

DEFAULT_N_POINTS = 1000
DEFAULT_STEPS = {"descent": 300, "langevin": 1000, "jko": 30}
DEFAULT_TOLERANCE = 1e-3
_DEFAULT_GRID_N_PROJECTIONS = 48


@dataclass(frozen=True, kw_only=True)
class FlowOptions:
    """See `slicewise.flow` for the meaning of each field."""

    scheme: Scheme | None = None
    parameterization: Parameterization = "particles"
    steps: int | None = None
    step_size: float | None = None
    n_points: int | None = None
    grid: Grid | None = None
    snapshot_every: int | None = None
    tolerance: float = DEFAULT_TOLERANCE

    def __post_init__(self) -> None:
        check_choice("scheme", self.scheme or "jko", get_args(Scheme))
        check_choice("parameterization", self.parameterization, get_args(Parameterization))
        for field in ("steps", "n_points", "snapshot_every"):
            if (count := getattr(self, field)) is not None:
                check_integer(field, count, 1)
        if self.step_size is not None:
            check_positive("step_size", self.step_size)
        check_positive("tolerance", self.tolerance)
        if self.parameterization != "grid" and self.grid is not None:
            message = f"is given, but parameterization is {self.parameterization!r}; use 'grid'"
            raise InputError("grid", message)
        if self.parameterization == "grid" and not isinstance(self.grid, Grid):
            raise InputError("grid", "is required, with its bounds, for parameterization 'grid'")
        if self.grid is not None and self.n_points is not None:
            raise InputError("n_points", "does not apply to a grid; set grid.resolution instead")

    def resolve_n_projections(self, n_projections: int | None) -> int:
        """Return `n_projections`, or the default for this parameterization."""
        if n_projections is not None:
            return n_projections
        return _DEFAULT_GRID_N_PROJECTIONS if self.grid else DEFAULT_N_PROJECTIONS
