"""Resumable iterative solvers, and L-BFGS."""

from slicewise.optim.iterative_solver import IterativeSolver, SolverRun

__all__ = ["IterativeSolver", "SolverRun"]
