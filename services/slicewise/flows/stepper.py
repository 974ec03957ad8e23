"""The interface that each time-stepping scheme implements."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

from torch import Tensor

from slicewise.core.errors import DivergenceError
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.optim.solver_state import Scalar, SolverState


@dataclass(frozen=True, kw_only=True)
class FlowState(SolverState):
    #: With rescaled columns, the value of the rescaled functional, which the stepper minimizes.
    rescaled_value: Scalar | None = None

    stored_keys: ClassVar[Mapping[str, str | None]] = {"rescaled_value": "objective"}

    def scale_columns(self, factors: Tensor) -> Self:
        """Return the state whose measure has its columns multiplied by `factors`, shape (d,)."""
        raise NotImplementedError


class Stepper[StateT: FlowState](Protocol):
    @property
    def state_type(self) -> type[StateT]: ...

    def create_initial_state(self, progress: Progress | None) -> StateT: ...

    def take_step(self, state: StateT, step: int, progress: Progress | None) -> StateT:
        """Return the state after step number `step`, which starts at 1."""

    def get_measure(self, state: StateT) -> Measures: ...


def build_divergence_error(step: int, step_size: float | None, reason: str) -> DivergenceError:
    """Attribute the divergence to `step_size` if the user set it, and else to the functional."""
    if step == 0:
        return DivergenceError("functional", f"is invalid at the initial measure: {reason}")
    if step_size is None:
        return DivergenceError("functional", f"diverged at step {step}: {reason}", step)
    hint = "reduce it, or omit it to use an adaptive step size"
    message = f"is {step_size:g}, and the flow diverged at step {step}: {reason}; {hint}"
    return DivergenceError("step_size", message, step)
