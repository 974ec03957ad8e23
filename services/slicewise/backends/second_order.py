"""Second derivatives of sliced distances, which the kernels do not compute.

The optimal plan of each slice is locally constant. With the plan fixed, a cost is a plain torch
expression of the points and the weights, and autograd differentiates that twice. It runs on the
host in float64, one pair and one block of directions at a time.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from slicewise.backends.first_order import first_order_only
from slicewise.backends.interface import Problem
from slicewise.backends.reference.circle import CircleTransport, UniformCircleTransport
from slicewise.backends.reference.solver import sort_coordinates
from slicewise.backends.reference.transport_1d import LineTransport
from slicewise.backends.selection import portable_kernels

_BLOCK_ENTRIES = 1 << 19

type _Backward = Callable[..., tuple[Tensor | None, ...]]
type _Inputs = Sequence[Tensor | None]  # x's points and weights, and then y's


def allow_second_derivative(backward: _Backward) -> _Backward:
    """Decorate the `backward` of a function that solves `ctx.problem` for `ctx.distances`.

    Its first four inputs, which it must save, are the points and the weights of x and of y.
    """

    @wraps(backward)
    def run_backward(ctx: Any, grad_output: Tensor, *others: None) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():  # no `create_graph`
            return backward(ctx, grad_output, *others)
        with torch.no_grad():
            result = backward(ctx, grad_output, *others)
        state = ctx.problem, torch.as_tensor(ctx.distances), result[:4]
        return *_Gradients.apply(state, grad_output, *ctx.saved_tensors), *result[4:]

    return run_backward


class _Gradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: Any, *tensors: Tensor | None) -> tuple[Tensor | None, ...]:
        ctx.problem, ctx.distances, gradients = state
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(None if gradient is None else gradient.clone() for gradient in gradients)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, *vectors: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        grad_output, *inputs = map(_copy_to_host, tensors)
        assert grad_output is not None
        directions = list(map(_copy_to_host, vectors))
        is_variable = [
            flag or vector is not None
            for flag, vector in zip(ctx.needs_input_grad[2:], vectors, strict=True)
        ]
        with torch.enable_grad(), portable_kernels():
            results = _multiply_hessian(
                ctx.problem, ctx.distances.cpu(), grad_output, inputs, directions, is_variable
            )
        pairs = zip(results, tensors, strict=True)
        return None, *(None if result is None else result.to(like) for result, like in pairs)


def _copy_to_host(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.detach().to("cpu", torch.float64)


def _multiply_hessian(
    problem: Problem,
    distances: Tensor,
    grad_output: Tensor,
    inputs: _Inputs,
    vectors: _Inputs,
    is_variable: Sequence[bool],
) -> list[Tensor | None]:
    """Differentiate ⟨∇⟨grad_output, distances⟩, vectors⟩ in `grad_output` and in `inputs`."""
    if problem.circular and any(is_variable[1::2]):
        raise NotImplementedError(
            "on the circle and the sphere, a distance has no second derivative in the weights; "
            "detach them"
        )
    is_symmetric, y = problem.y is None, problem.y or problem.x
    sources = (0, 1, 0, 1) if is_symmetric else (0, 1, 2, 3)
    products = [
        torch.zeros_like(tensor) if flag and tensor is not None else None
        for tensor, flag in zip(inputs, is_variable, strict=True)
    ]
    slopes = torch.zeros_like(grad_output)
    factors = grad_output + grad_output.T if is_symmetric else grad_output
    for i, j in (
        torch.ones_like(grad_output).triu(1 if is_symmetric else -len(slopes)).nonzero().tolist()
    ):
        if not (distance := float(distances[i, j])):
            raise NotImplementedError("a distance of 0 has no second derivative")
        partner = i if problem.is_paired else j
        rows = [slice(*problem.x.starts[i : i + 2])] * 2
        rows += [slice(*y.starts[partner : partner + 2])] * 2

        def select_pair(tensors: _Inputs, rows: list[slice] = rows) -> list[Tensor | None]:
            selected = zip((tensors[source] for source in sources), rows, strict=True)
            return [None if tensor is None else tensor[indices] for tensor, indices in selected]

        outputs = select_pair(products)
        leaves = [
            None if tensor is None else tensor.detach().requires_grad_(output is not None)
            for tensor, output in zip(select_pair(inputs), outputs, strict=True)
        ]
        slopes[i, j], terms = _differentiate_pair(problem, distance, leaves, select_pair(vectors))
        for output, term in zip((o for o in outputs if o is not None), terms, strict=True):
            output.add_(term, alpha=float(factors[i, j]))
    return [slopes + slopes.T if is_symmetric else slopes, *products]


def _differentiate_pair(
    problem: Problem, distance: float, leaves: _Inputs, vectors: _Inputs
) -> tuple[Tensor, list[Tensor]]:
    """Return the distance's slope along `vectors`, and that slope's gradient in each variable."""
    pairs = [pair for pair in zip(leaves, vectors, strict=True) if pair[0] is not None]
    variables, directions = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)  # type: ignore[union-attr]
    axes, p = torch.as_tensor(problem.directions).cpu(), problem.p
    memory_factor = problem.projection.autograd_memory_factor if problem.projection else 1
    point_count = sum(len(points) for points in leaves[::2] if points is not None)
    # Of c = (cost / distance)^p, which is 1: the slope, the gradient, and the slope's gradient.
    slope = axes.new_zeros(())
    gradients, products = ([torch.zeros_like(v) for v in variables] for _ in range(2))
    for block in axes.split(max(1, _BLOCK_ENTRIES // (point_count * memory_factor))):
        cost = _sum_slice_costs(problem, block, distance, leaves) / len(axes)
        terms = torch.autograd.grad(cost, variables, create_graph=True, materialize_grads=True)
        block_slope = 0 * cost
        for total, term, direction in zip(gradients, terms, directions, strict=True):
            total += term.detach()
            block_slope = block_slope + (0 if direction is None else (term * direction).sum())
        slope += block_slope.detach()
        terms = torch.autograd.grad(block_slope, variables, materialize_grads=True)
        for total, term in zip(products, terms, strict=True):
            total += term
    # The chain rule through the root, distance · c^(1/p).
    terms_by_variable = zip(products, gradients, strict=True)
    scale = distance / p
    return scale * slope, [scale * (h + (1 / p - 1) * slope * g) for h, g in terms_by_variable]


def _sum_slice_costs(problem: Problem, directions: Tensor, unit: float, inputs: _Inputs) -> Tensor:
    """Return the sum of (W_p / unit)^p over `directions`, with the optimal plans held fixed."""
    sides, changes, cdfs, p = [], [], [], problem.p
    for points, weights in (inputs[:2], inputs[2:]):
        assert points is not None
        if weights is None:
            weights = points.new_ones(len(points)) / max(len(points), 1)
        if problem.projection and len(points):
            coordinates = problem.projection.project(points, directions)
        else:
            coordinates = (
                (directions @ points.T) if len(points) else points.new_empty(len(directions), 0)
            )
        sides.append(side := sort_coordinates(coordinates.detach(), weights.detach()))
        changes.append(coordinates - coordinates.detach())
        cdfs.append((weights / weights.sum())[side.point_indices[0]].cumsum(-1))
    if not changes[1].numel():
        return _sum_uniform_costs(UniformCircleTransport(sides[0], sides[1], p), changes[0], unit)
    plan = (CircleTransport if problem.circular else LineTransport)(sides[0], sides[1], p)
    mass, displacement, u_indices, v_indices = (tensor[0] for tensor in plan.list_entries())
    if any(cdf.requires_grad for cdf in cdfs):
        order = torch.cat([side.cdf[0] for side in sides], -1).argsort(stable=True)
        breakpoints = torch.cat(cdfs, -1).gather(-1, order)
        mass = breakpoints.diff(prepend=torch.zeros_like(breakpoints[:, :1]))
    displacement = (
        displacement + changes[0].gather(-1, u_indices) - changes[1].gather(-1, v_indices)
    )
    return (mass * _raise_magnitude(displacement / unit, p)).sum()


def _sum_uniform_costs(plan: UniformCircleTransport, changes: Tensor, unit: float) -> Tensor:
    """The best shift varies smoothly here. One Newton step gives its first derivative."""
    p, ends = (
        plan.p,
        (plan.displacements[:, 0] + changes.gather(-1, plan.u.point_indices[0])) / unit,
    )
    fixed_ends = ends.detach()
    curvature = (p * fixed_ends.sign() * fixed_ends.abs() ** (p - 1)).diff(dim=0).sum(-1, True)
    ends = ends - _raise_magnitude(ends, p).diff(dim=0).sum(-1, True) / curvature
    return -(ends * _raise_magnitude(ends, p)).diff(dim=0).sum() * unit / (p + 1)


def _raise_magnitude(values: Tensor, p: float) -> Tensor:
    """Return |values|^p. Except at p = 2, its derivatives at 0 are taken as 0."""
    if p == 2:
        return values.square()
    is_zero = values == 0
    return (values.abs().masked_fill(is_zero, 1) ** p).masked_fill(is_zero, 0)
