"""Distances between many splits of one pooled cloud on the line, without compiled code."""

import numpy as np
import torch

from slicewise.backends.interface import Problem, compute_power_mean


def compute_split_distances(problem: Problem, labels: np.ndarray) -> np.ndarray:
    """See `Backend.compute_split_distances`."""
    points, directions = problem.x.points.detach().cpu(), problem.host_directions
    if problem.projection:
        coordinates = problem.projection.compute_coordinates(
            points.double(), torch.from_numpy(directions)
        ).numpy()
    else:
        rows = points.double().numpy()
        coordinates = np.einsum("ld,nd->ln", directions, rows - rows.mean(0))
    # Uniform weights give all splits one plan, with breakpoints at multiples of 1 / (n m).
    n = int(labels[0].sum())
    m = labels.shape[1] - n
    breakpoints = np.union1d(np.arange(1, n + 1) * m, np.arange(1, m + 1) * n)
    masses = np.diff(breakpoints, prepend=0) / (n * m)
    marked_ranks, unmarked_ranks = (breakpoints - 1) // m, (breakpoints - 1) // n
    distances = np.empty((len(labels), len(coordinates)))
    for index, row in enumerate(coordinates):
        order = row.argsort()
        # A stable sort by label leaves both subsets in ascending order.
        values = row[order].take(labels[:, order].argsort(1, kind="stable"))
        displacements = np.abs(values[:, m + marked_ranks] - values[:, unmarked_ranks])
        scales = displacements.max(1, keepdims=True, initial=np.finfo(float).tiny)
        costs = np.einsum("sc,c->s", (displacements / scales) ** problem.p, masses)
        distances[:, index] = scales[:, 0] * costs ** (1 / problem.p)
        if problem.progress:
            problem.progress((index + 1) / len(coordinates))
    return compute_power_mean(distances, problem.p)
