"""Limits thread pools to the CPUs that the process may use, which a container may restrict."""

import joblib
import threadpoolctl
import torch


def count_usable_cpus() -> int:
    """Return the CPU count allowed by the affinity mask and the cgroup's quota, rounded up."""
    return int(joblib.cpu_count())


def apply_cpu_quota() -> None:
    """Limit torch's and NumPy's threads, which default to one for each core of the host."""
    if (cpu_count := count_usable_cpus()) < torch.get_num_threads():
        threadpoolctl.threadpool_limits(cpu_count, user_api="blas")
        torch.set_num_threads(cpu_count)
