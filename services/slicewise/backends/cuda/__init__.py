"""Triton kernels for NVIDIA GPUs, and the code that launches them. See `cuda_backend.py`."""
