"""The exact barycenter on the line: each quantile minimizes the cost to the inputs' quantiles."""

from dataclasses import dataclass

import torch
from torch import Tensor

from slicewise.backends.interface import NEGLIGIBLE_MASS
from slicewise.barycenters.problem import Barycenter, BarycenterProblem
from slicewise.core.progress import Progress
from slicewise.optim.iterative_solver import MeasureSolver, SolverRun
from slicewise.optim.solver_state import SolverState

_MAX_BLOCK_ENTRIES = 1 << 20
_BISECTION_STEPS = 55


@dataclass(frozen=True, kw_only=True)
class QuantileState(SolverState):
    points: Tensor
    weights: Tensor


class QuantileSolver(MeasureSolver[QuantileState, Barycenter]):
    """Its initial state is the solution, with free points or on a fixed support."""

    state_type = QuantileState
    steps = 0

    def __init__(self, problem: BarycenterProblem) -> None:
        self._problem = problem

    def get_measure(self, state: QuantileState, step: int) -> tuple[Tensor, Tensor]:
        dtype = self._problem.estimator.dtype
        return state.points.to(dtype)[:, None], state.weights.to(dtype)

    def build_result(self, run: SolverRun[QuantileState]) -> Barycenter:
        return self._problem.build_result(*self.get_measure(run.state, self.steps), run.values)

    def compute_state(
        self, previous: QuantileState | None, step: int, progress: Progress | None
    ) -> QuantileState:
        inputs = []
        for measure in self._problem.inputs.split_measures():
            values, order = measure.points[:, 0].double().sort()
            cdf = measure.get_weights()[order].cumsum(0)
            inputs.append((values, cdf / cdf[-1]))
        breakpoints = torch.cat([cdf for _, cdf in inputs]).unique()
        # Merge breakpoints that differ only by the rounding error of the cumulative sums.
        spacings = breakpoints.diff(append=breakpoints.new_tensor([2]))
        breakpoints = breakpoints[spacings > 1e3 * NEGLIGIBLE_MASS]
        breakpoints = breakpoints[breakpoints > 0]
        masses = breakpoints.diff(prepend=breakpoints.new_zeros(1))
        blocks = (breakpoints - masses / 2).split(max(1, _MAX_BLOCK_ENTRIES // len(inputs)))
        block_results = []
        for index, midpoints in enumerate(blocks):
            quantiles = [values[torch.searchsorted(cdf, midpoints)] for values, cdf in inputs]
            block_results.append(self._minimize_costs(torch.stack(quantiles, 1)))
            if progress:
                progress(index / len(blocks))
        minimizers, costs = map(torch.cat, zip(*block_results, strict=True))
        if (support := self._problem.support) is None:
            points, indices = minimizers.unique_consecutive(return_inverse=True)
        else:
            points, indices = support[:, 0].double(), minimizers
        weights = masses.new_zeros(len(points)).index_add_(0, indices, masses)
        return QuantileState(points=points, weights=weights, value=float(masses @ costs))

    def _minimize_costs(self, quantiles: Tensor) -> tuple[Tensor, Tensor]:
        """Return, for each row, the optimal point (or its index in the support) and its cost."""
        p, support = float(self._problem.options.p), self._problem.support
        weights = self._problem.input_weights.to(quantiles)
        minimizers = quantiles @ weights
        if p != 2:
            low, high = quantiles.aminmax(dim=1)
            width = (high - low).clamp(min=1e-300)[:, None]
            for _ in range(_BISECTION_STEPS):
                minimizers = (low + high) / 2
                differences = (minimizers[:, None] - quantiles) / width
                is_increasing = (differences.sign() * differences.abs() ** (p - 1)) @ weights > 0
                low = torch.where(is_increasing, low, minimizers)
                high = torch.where(is_increasing, minimizers, high)
        if support is None:
            return minimizers, (minimizers[:, None] - quantiles).abs() ** p @ weights
        # The cost is convex, so the best support point is adjacent to the unconstrained minimizer.
        nodes, order = support[:, 0].double().sort()
        upper_indices = torch.searchsorted(nodes, minimizers)
        neighbors = torch.stack([upper_indices - 1, upper_indices]).clamp(0, len(nodes) - 1)
        costs, choices = ((nodes[neighbors][..., None] - quantiles).abs() ** p @ weights).min(0)
        return order[neighbors.gather(0, choices[None])[0]], costs
