"""Compiled, multithreaded numba kernels for the CPU. `solver.py` has the main entry point.

Terms that the kernels share:

- A *panel* holds eight slices side by side, one in each SIMD lane (see `simd`).
- `u` and `v` are the two measures of a pair on one slice, and `n` and `m` are their sizes.
- `cdf` holds the cumulative weights of sorted coordinates.
- A *displacement* is u's coordinate minus v's, for one entry of a transport plan.
- `unit` divides distances before they are raised to the power p, to keep them in range.
"""
