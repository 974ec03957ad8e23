"""Unbalanced sliced transport (Bonet, 2023, chapter 8)."""

from slicewise.unbalanced.pairwise import MAX_SMALL_PAIR_ENTRIES, UnbalancedSolver

__all__ = ["MAX_SMALL_PAIR_ENTRIES", "UnbalancedSolver"]
