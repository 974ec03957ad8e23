"""A small presorted pair for the self-tests of unbalanced transport, with reference formulas."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from slicewise.backends.cuda.presorted_pair import DevicePair, get_vector_layout, sort_measures
from slicewise.backends.cuda.self_test_cases import create_problem, move_problem
from slicewise.backends.devices import BLOCK_ENTRIES
from slicewise.backends.interface import Problem
from slicewise.backends.reference import solver as reference_solver
from slicewise.backends.selection import select_kernels
from slicewise.core.measures import Measures

INVERSE_RHO = 4.0, 1.5


@dataclass(frozen=True)
class ReweightingCase:
    """Its methods take and return CPU tensors. Vectors are padded as in `get_vector_layout`."""

    problem: Problem
    x: Measures
    y: Measures

    @staticmethod
    def from_sizes(n: int, m: int, p: float, *, use_float32: bool) -> "ReweightingCase":
        problem = create_problem([n], [m], p, use_float32=use_float32, weighted=True)
        assert problem.y is not None
        y = replace(problem.y, points=problem.y.points + 0.2)
        return ReweightingCase(replace(problem, y=y), problem.x, y)

    def create_pair(self, device: torch.device) -> DevicePair:
        problem = move_problem(self.problem, device)
        assert problem.y is not None
        with select_kernels(frozenset()):
            u, v = sort_measures(problem, [problem.x, problem.y])
        return DevicePair(u, v, problem, INVERSE_RHO)

    def get_weights(self) -> Tensor:
        n, _, v_start, _ = get_vector_layout(len(self.x.points), len(self.y.points), 0)
        a, b = self.x.get_weights(), self.y.get_weights()
        return torch.cat([a, b.new_zeros(v_start - n), b])

    def split_vector(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        return vector[..., : len(self.x.points)], vector[..., -len(self.y.points) :]

    def compute_transport_costs(self, weights: Tensor) -> Tensor:
        """Return each slice's balanced cost under `weights`, by the reference backend."""
        x, y = map(Measures.from_points, (self.x.points, self.y.points), self.split_vector(weights))
        problem = replace(self.problem, x=x, y=y)
        table = reference_solver.solve_problem(problem, BLOCK_ENTRIES).slice_table
        assert table is not None
        return torch.from_numpy(table.distances[0, 0] ** self.problem.p)

    def compute_slacks(self, potentials: Tensor) -> Tensor:
        """Return the (slices, n, m) ground costs minus both potentials."""
        directions = torch.from_numpy(self.problem.host_directions)
        x, y = (directions @ measure.points.double().T for measure in (self.x, self.y))
        f, g = self.split_vector(potentials)
        return (x[..., None] - y[:, None]).abs() ** self.problem.p - f[..., None] - g[..., None, :]

    def evaluate_dual(self, potentials: Tensor) -> tuple[Tensor, Tensor]:
        """Return the dual value of the potentials, and their marginals."""
        values, marginals = [], torch.zeros_like(potentials)
        vectors = map(self.split_vector, (self.get_weights(), potentials, marginals))
        for weights, f, output, inverse_rho in zip(*vectors, INVERSE_RHO, strict=True):
            exponents = weights.log() - inverse_rho * f
            values.append(-exponents.logsumexp(-1) / inverse_rho)
            output.copy_(exponents.softmax(-1))
        return values[0] + values[1], marginals


def assert_at_most(name: str, value: Tensor | float, limit: float) -> None:
    if not float(value) <= limit:
        raise ArithmeticError(f"{name} is {float(value):.3g}; expected at most {limit:.3g}")
