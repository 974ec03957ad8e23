"""Column rescaling for flows that consist of sliced transport terms; see `column_scales`.

The stepper solves the rescaled problem. Stored states and reported values are in original units.
"""

import math
from dataclasses import replace

from torch import Tensor

from slicewise.core.column_scales import compute_column_factors
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.flows.functional import Functional
from slicewise.flows.stepper import FlowState
from slicewise.flows.terms import SlicedWasserstein
from slicewise.spaces import Euclidean


class Rescaling:
    """The attributes `functional` and `initial_measure` define the rescaled problem."""

    def __init__(self, functional: Functional, initial_measure: Measures, factors: Tensor) -> None:
        self._original_functional, self._factors = functional, factors
        terms = [
            SlicedWasserstein(
                target.points * factors,
                target_weights=None
                if target.weights is None
                else target.get_unnormalized_weights(),
                unbalanced=estimator.options.unbalanced,
                weight=weight,
            )
            for weight, estimator in functional.transport_terms
            if (target := estimator.y) is not None
        ]
        template = replace(functional.template, points=functional.template.points * factors)
        self.functional = Functional(terms, template, functional.options, None)
        self.initial_measure = replace(initial_measure, points=initial_measure.points * factors)

    def to_solver_state[StateT: FlowState](self, state: StateT) -> StateT:
        """Convert to rescaled units. A checkpoint of release 0.3.0 has no rescaled value."""
        value = math.nan if state.rescaled_value is None else state.rescaled_value
        return replace(state.scale_columns(self._factors), value=value)

    def to_stored_state[StateT: FlowState](self, state: StateT) -> StateT:
        """Convert to the original units. The caller must replace `value` by `compute_value`."""
        return replace(state.scale_columns(1 / self._factors), rescaled_value=state.value)

    def compute_value(self, measure: Measures, step: int, progress: Progress | None) -> Tensor:
        """Evaluate the original functional, without a host synchronization."""
        return self._original_functional.fix_directions(step, progress).sum_terms(measure)


def create_rescaling(functional: Functional, initial_measure: Measures) -> Rescaling | None:
    """Return None unless all terms are Euclidean sliced transport, and a column needs rescaling.

    Any other term depends on the relative scales of the columns in the original units.
    """
    if functional.entropy_weight or not functional.has_only_transport_energies:
        return None
    estimators = [estimator for _, estimator in functional.transport_terms]
    has_exact_term = any(estimator.is_exact for estimator in estimators)
    if has_exact_term or not isinstance(functional.space, Euclidean):
        return None
    targets = [estimator.y for estimator in estimators if estimator.y is not None]
    factors = compute_column_factors(targets, initial_measure.points)
    return None if factors is None else Rescaling(functional, initial_measure, factors)
