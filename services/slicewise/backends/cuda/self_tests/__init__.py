"""One module for each CUDA kernel that can be disabled by itself. See `self_test`."""
