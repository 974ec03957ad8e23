"""The Triton kernels. Triton reads annotations as its own, so mypy does not check them."""
