"""The barycenter on a fixed support, by mirror descent with momentum (Bonet, 2023, §8.5.3).

In the unbalanced case, each input also has two relaxed marginals: α on its own points, and β on the
support. They are optimized jointly with the barycenter, so a step costs one balanced pass and no
inner solve. The KL penalties are handled implicitly, which allows long steps for any ρ, and the
total masses have a closed form.

On a GPU the scalars of the state are 0-d tensors, and a step branches only through `select`. It
never synchronizes, so it can be replayed as a CUDA graph.
"""

import math
import weakref
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from slicewise.backends import get_backend, get_host_backend
from slicewise.backends.devices import copy_to_device
from slicewise.backends.presorted import PresortedPair, SliceOptions, Vector
from slicewise.backends.protocol import TensorFunction
from slicewise.barycenters.problem import Barycenter, BarycenterProblem
from slicewise.core.errors import InputError
from slicewise.core.measures import Measures
from slicewise.core.progress import Progress
from slicewise.core.unbalanced_options import Rho
from slicewise.optim.iterative_solver import MeasureSolver, SolverRun
from slicewise.optim.solver_state import SolverState
from slicewise.sliced.estimator import SlicedEstimator
from slicewise.unbalanced.mass_normalization import MassScaling, compute_log_weights
from slicewise.unbalanced.vectors import get_array_module, select_where

_MAX_GROWTH_STEPS = 40  # in which the step size may increase
_GRAPH_WARMUP_STEPS = 3
_MIN_GRAPH_STEPS = 20  # fewer steps do not amortize the capture of a CUDA graph
_MAX_GRAPH_ENTRIES = 1 << 25  # above this, kernel launches are a negligible part of a step

#: A Python number or bool on the host, and a 0-d tensor on a GPU.
type _Number = Any


@dataclass(frozen=True, kw_only=True)
class FixedSupportState(SolverState):
    """`value` and `weights` belong to the best iterate so far, and the rest to the current one."""

    weights: Tensor
    #: The logarithms of the barycenter's normalized weights, of each β and of each α.
    variables: Tensor
    current_value: _Number
    total_mass: _Number  # of the barycenter
    x_potentials: Tensor | None  # concatenated; None if the α are not variables
    y_potentials: Tensor  # one row for each input
    transport_fractions: Tensor  # each input's weighted fraction of the transported mass
    step_size: _Number
    first_rejected_step_size: _Number  # 0 until a step is rejected
    previous_variables: Tensor  # before the momentum was added
    momentum_step_count: _Number
    is_stalled: _Number  # whether no step size decreases the objective

    stored_keys: ClassVar = {
        "variables": "logs",
        "current_value": "here",
        "total_mass": "mass",
        "x_potentials": "f",
        "y_potentials": "g",
        "transport_fractions": "pulls",
        "step_size": "size",
        "first_rejected_step_size": "longest",
        "previous_variables": "behind",
        "momentum_step_count": "run",
        "is_stalled": "stalled",
    }


class FixedSupportSolver(MeasureSolver[FixedSupportState, Barycenter]):
    state_type = FixedSupportState
    optimizes_weights = True

    def __init__(self, problem: BarycenterProblem) -> None:
        assert problem.support is not None
        options, total_masses = problem.options, problem.inputs.total_masses
        self._problem, self.steps = problem, problem.steps
        self._support, self._support_size = problem.support, len(problem.support)
        self._estimator = SlicedEstimator(
            problem.inputs, Measures.from_points(self._support), options, compute_intervals=False
        )
        self._cost_unit = options.space.length_unit**options.p
        rho = problem.rho
        self._estimator.validate_cost_range()
        self._rho = rho and (rho[0] / self._cost_unit, rho[1] / self._cost_unit)
        self._inverse_rho = (1 / self._rho[0], 1 / self._rho[1]) if self._rho else (0.0, 0.0)
        self._is_on_device = get_backend(self._support).can_presort_on_device(
            self._support, is_circular=options.space.is_circular
        )
        weights = problem.input_weights
        weights = copy_to_device(weights, self._support) if self._is_on_device else weights
        self._input_weights = weights
        self._input_masses = (
            torch.ones_like(weights) if total_masses is None else total_masses.to(weights)
        )
        self._graph: TensorFunction | None = None

    @cached_property
    def _inputs(self) -> list[tuple[PresortedPair, Tensor]]:
        """For each input: its presorted pair with the support, and its log-weights."""
        evaluator = self._estimator.evaluator
        x, y = evaluator.x, evaluator.y
        assert y is not None
        problem = evaluator.build_problem(self._estimator.get_host_directions())
        distinct_x = x
        if x.has_shared_support:
            distinct_x = y if torch.equal(x.points, y.points) else Measures.from_points(x.points)
        backend = get_backend(self._support) if self._is_on_device else get_host_backend()
        create_pair = backend.presort_pairs(problem, distinct_x, y, SliceOptions(accuracy=1e-6))
        inputs: list[tuple[PresortedPair, Tensor]] = []
        for index in range(len(x)):
            pair = create_pair(0 if x.has_shared_support else index, 0)
            max_cost = pair.compute_max_ground_cost()
            if not max_cost * max(self._cost_unit, *self._inverse_rho) < 1e150:
                raise InputError("p", f"is {problem.p:g}, and costs overflow; rescale the points")
            weights = self._to_vector(x.slice_measures(index, index + 1).get_weights().flatten())
            log_weights = compute_log_weights(weights, max_cost * self._inverse_rho[0])
            inputs.append((pair, _to_tensor(log_weights)))
        return inputs

    def _to_vector(self, tensor: Tensor) -> Vector:
        """On the host, NumPy is several times faster than torch for short vectors."""
        return tensor if self._is_on_device else tensor.numpy(force=True)

    def _to_number(self, value: Any) -> _Number:
        return value if self._is_on_device else float(value)

    def _stack_numbers(self, numbers: list[_Number]) -> Vector:
        return torch.stack(numbers) if self._is_on_device else np.array(list(map(float, numbers)))

    def _split_variables(self, variables: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the logarithms of the barycenter's weights, of each β and of each α.

        A marginal with a hard constraint is not a variable, so its fixed value is returned.
        """
        count, size = len(self._input_weights), self._support_size
        input_log_weights = [log_weights for _, log_weights in self._inputs]
        log_weights, log_betas, log_alphas = variables.tensor_split(
            [size, size * (1 + count * bool(self._inverse_rho[1]))]
        )
        return (
            log_weights,
            log_betas.view(count, -1) if len(log_betas) else log_weights.expand(count, -1),
            list(log_alphas.split(list(map(len, input_log_weights))))
            if len(log_alphas)
            else input_log_weights,
        )

    def _join_variables(
        self, log_weights: Tensor, log_betas: Tensor, log_alphas: list[Tensor]
    ) -> Tensor:
        """Invert `_split_variables`, and normalize each block to a probability vector."""
        blocks = [
            log_weights,
            *(log_betas if self._inverse_rho[1] else ()),
            *(log_alphas if self._inverse_rho[0] else ()),
        ]
        return torch.cat([block.log_softmax(0) for block in blocks])

    def _create_state(self, variables: Tensor, progress: Progress | None) -> FixedSupportState:
        """Evaluate `variables`, as the first and best iterate of a run without a step size."""
        log_weights, log_betas, log_alphas = self._split_variables(variables)
        x_inverse_rho, y_inverse_rho = self._inverse_rho
        terms, x_potentials, y_potentials = [], [], []
        for (pair, log_input), log_alpha, log_beta in zip(
            self._inputs, log_alphas, log_betas, strict=True
        ):
            alpha, beta = log_alpha.exp(), log_beta.exp()
            y_offset = pair.layout.y_start
            marginals = torch.cat([pad(alpha, (0, y_offset - len(alpha))), beta])
            potentials, slice_costs = pair.compute_potentials(self._to_vector(marginals), progress)
            pair.release_workspaces()
            x_potentials.append(_to_tensor(potentials[: len(alpha)]))
            y_potentials.append(_to_tensor(potentials[y_offset:]))
            terms.append(slice_costs.mean())
            if x_inverse_rho:
                terms.append(self._to_number(alpha @ (log_alpha - log_input)) / x_inverse_rho)
            if y_inverse_rho:
                terms.append(self._to_number(beta @ (log_beta - log_weights)) / y_inverse_rho)
        costs = self._stack_numbers(terms).clip(min=0).reshape(len(log_alphas), -1).sum(1)
        input_weights = fractions = self._to_vector(self._input_weights)
        total_mass = get_array_module(costs).ones_like(costs[0])
        if self._rho is not None:
            total_mass, transported_masses, costs = self._optimize_masses(costs, self._rho)
            total = (fractions := input_weights * transported_masses).sum()
            fractions = select_where(
                total > 0, fractions / select_where(total > 0, total, 1), input_weights
            )
        value = self._to_number(input_weights @ costs) * self._cost_unit
        total_mass = self._to_number(total_mass)
        return FixedSupportState(
            value=value,
            weights=variables[: self._support_size].exp() * total_mass,
            variables=variables,
            current_value=value,
            total_mass=total_mass,
            x_potentials=torch.cat(x_potentials) if x_inverse_rho else None,
            y_potentials=torch.stack(y_potentials),
            transport_fractions=_to_tensor(fractions),
            step_size=math.nan,
            first_rejected_step_size=0.0,
            previous_variables=variables,
            momentum_step_count=0,
            is_stalled=False,
        )

    def _optimize_masses(self, unit_costs: Vector, rho: Rho) -> tuple[_Number, Vector, Vector]:
        """Return the barycenter's optimal mass, and each input's transported mass and cost.

        `unit_costs` are the costs, including the KL penalties, between measures of mass 1.
        """
        (x_inverse_rho, y_inverse_rho), xp = self._inverse_rho, get_array_module(unit_costs)
        masses, weights = self._to_vector(self._input_masses), self._to_vector(self._input_weights)
        log_masses = xp.log(masses) - x_inverse_rho * unit_costs
        power = y_inverse_rho / (x_inverse_rho + y_inverse_rho)
        max_log_mass = select_where(weights > 0, log_masses, -math.inf).max()
        offsets = (log_masses - max_log_mass).clip(max=0)
        log_mass = max_log_mass + (
            xp.log1p(weights @ xp.expm1(power * offsets)) / power if power else weights @ offsets
        )
        scaling = MassScaling((masses, xp.exp(log_mass.clip(min=-600))), rho)
        transported_masses = scaling.compute_transported_mass(unit_costs)
        return xp.exp(log_mass), transported_masses, scaling.compute_cost(unit_costs)

    def _take_mirror_step(self, state: FixedSupportState) -> Tensor:
        log_weights, log_betas, log_alphas = self._split_variables(state.variables)
        x_inverse_rho, y_inverse_rho = self._inverse_rho
        step_size, fractions = state.step_size, state.transport_fractions
        if state.x_potentials is not None:
            updates = (step_size * state.x_potentials).split(list(map(len, log_alphas)))
            shrinkage = x_inverse_rho / (x_inverse_rho + step_size)
            log_alphas = [
                log_input.lerp(log_alpha - update, shrinkage)
                for log_alpha, update, (_, log_input) in zip(
                    log_alphas, updates, self._inputs, strict=True
                )
            ]
        if not y_inverse_rho:
            log_weights = log_weights - state.y_potentials.T @ (step_size * fractions)
            return self._join_variables(log_weights, log_betas, log_alphas)
        # The new weights are a power mean of the separate updates of the β.
        shrinkage = y_inverse_rho / (y_inverse_rho + step_size)
        unpenalized_updates = log_betas - step_size * state.y_potentials - log_weights
        beta_updates = (log_weights + shrinkage * unpenalized_updates).log_softmax(1) - log_weights
        power_mean = (beta_updates + fractions.log()[:, None]).logsumexp(0) / shrinkage
        update = select_where(shrinkage < 1e-7, unpenalized_updates.T @ fractions, power_mean)
        log_betas = log_weights + beta_updates + (1 - shrinkage) * update
        return self._join_variables(log_weights + update, log_betas, log_alphas)

    def _create_initial_state(self, progress: Progress | None) -> FixedSupportState:
        zeros = self._input_weights.new_zeros(len(self._input_weights), self._support_size)
        variables = self._join_variables(zeros[0], zeros, [logs for _, logs in self._inputs])
        state = self._create_state(variables, progress)
        deviation = self._to_number(state.y_potentials.std(1, correction=0).max().clamp(min=1e-300))
        return replace(state, step_size=1 / deviation / 4).map_fields(self._convert_field)

    def _take_step(
        self, state: FixedSupportState, step: _Number, progress: Progress | None
    ) -> FixedSupportState:
        step_size, rejected_size = state.step_size, state.first_rejected_step_size
        count, is_stalled = state.momentum_step_count, state.is_stalled
        variables = self._take_mirror_step(state)
        extrapolated = variables + count / (count + 3) * (variables - state.previous_variables)
        trial = self._create_state(
            self._join_variables(*self._split_variables(extrapolated)), progress
        )
        # At a kink no step decreases the objective, so a stalled run becomes a subgradient method.
        is_accepted = is_stalled | (trial.value <= state.current_value)
        has_decreased = trial.value < state.current_value
        is_growing = (rejected_size == 0) & (step < _MAX_GROWTH_STEPS) & has_decreased
        decayed_size = 0.4 * rejected_size * 0.01 ** (step / self.steps)
        is_best = is_accepted & (trial.value < state.value)
        best_value = select_where(is_best, trial.value, state.value)
        best_weights = select_where(is_best, trial.weights, state.weights)
        if_accepted = replace(
            trial,
            value=best_value,
            weights=best_weights,
            step_size=select_where(
                is_stalled, decayed_size, select_where(is_growing, 1.5 * step_size, step_size)
            ),
            first_rejected_step_size=rejected_size,
            previous_variables=variables,
            momentum_step_count=select_where(is_stalled | is_growing, 0, count + 1),
            is_stalled=is_stalled,
        )
        rejected_size = select_where(rejected_size == 0, step_size, rejected_size)
        if_rejected = replace(
            state,
            value=best_value,
            weights=best_weights,
            step_size=0.7 * step_size,
            first_rejected_step_size=rejected_size,
            previous_variables=state.variables,
            is_stalled=step_size < 1e-3 * rejected_size,
        )
        return _select_state(is_accepted, if_accepted, if_rejected)

    def _convert_field(self, value: Any) -> Any:
        """Convert a field of a state, whose checkpoint may come from the other kind of device."""
        if isinstance(value, Tensor):
            value = value.to(self._input_weights.device)
            return value if self._is_on_device or value.ndim else value.item()
        if value is None or not self._is_on_device:
            return value
        dtype = torch.bool if type(value) is bool else None
        return self._input_weights.new_full((), value, dtype=dtype)

    def _replay_step(self, state: FixedSupportState, step: Tensor) -> FixedSupportState:
        """Run `_take_step` as a CUDA graph, whose inputs and outputs are the state's tensors."""
        names = [name for name, value in vars(state).items() if value is not None]
        defaults: dict[str, Any] = dict.fromkeys(vars(state))
        solver = weakref.proxy(self)  # a cycle would retain GPU memory until a garbage collection

        def pack_state(tensors: Any) -> FixedSupportState:
            return FixedSupportState(**defaults | dict(zip(names, tensors, strict=True)))

        def take_step(step: Tensor, *tensors: Tensor) -> list[Tensor]:
            next_state = solver._take_step(pack_state(tensors), step, None)
            return [getattr(next_state, name) for name in names]

        if self._graph is None:
            backend = get_backend(step)
            entry_count = max(pair.slice_count * pair.point_count for pair, _ in self._inputs)
            is_worthwhile = self.steps >= _MIN_GRAPH_STEPS and entry_count <= _MAX_GRAPH_ENTRIES
            should_capture = is_worthwhile and backend.can_capture_graphs(step)
            self._graph = backend.create_graphed_function(
                take_step, _GRAPH_WARMUP_STEPS if should_capture else math.inf
            )
        return pack_state(self._graph(step, *(getattr(state, name) for name in names)))

    def compute_state(
        self, previous: FixedSupportState | None, step: int, progress: Progress | None
    ) -> FixedSupportState:
        if previous is None:
            return self._create_initial_state(progress)
        state = previous.map_fields(self._convert_field)
        if not self._is_on_device:
            return self._take_step(state, step, progress)
        if progress:
            progress(0)
        return self._replay_step(state, self._input_weights.new_full((), step))

    def get_measure(self, state: FixedSupportState, step: int) -> tuple[Tensor, Tensor]:
        points = self._support.to(self._estimator.dtype)
        return points, state.weights.to(points)

    def build_result(self, run: SolverRun[FixedSupportState]) -> Barycenter:
        return self._problem.build_result(*self.get_measure(run.state, self.steps), run.values)


def _to_tensor(vector: Vector) -> Tensor:
    return vector if isinstance(vector, Tensor) else torch.from_numpy(vector)


def _select_state(
    condition: _Number, if_true: FixedSupportState, if_false: FixedSupportState
) -> FixedSupportState:
    if not isinstance(condition, Tensor):
        return if_true if condition else if_false
    return FixedSupportState(
        **{
            name: select_where(condition, value, getattr(if_false, name))
            for name, value in vars(if_true).items()
        }
    )
