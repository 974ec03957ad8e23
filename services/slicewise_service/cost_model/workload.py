"""The estimated cost of a request, and its check against the service's limits."""

from dataclasses import dataclass

from slicewise_service.errors import LimitExceededError
from slicewise_service.settings import Limits


@dataclass(frozen=True)
class Workload:
    """An estimate for one two-core machine, which the gateway uses to route or reject a request."""

    seconds: float
    memory_bytes: float
    dominant_field: str  # the request field that contributes most, for error messages
    requires_job: bool = False  # regardless of its duration
    is_open_ended: bool = False  # it iterates to a tolerance, and so may take far longer
    #: The part of `seconds` that a GPU would nearly eliminate, minus the overhead that it adds.
    gpu_seconds_saved: float = 0

    @property
    def benefits_from_gpu(self) -> bool:
        return self.gpu_seconds_saved > max(0.1, self.seconds / 3)


def check_workload_limits(workload: Workload, limits: Limits, mapped_bytes: int = 0) -> None:
    """Raise a LimitExceededError if `workload` exceeds the memory limit or the time limit.

    `mapped_bytes` of its memory are mapped from files, which the kernel can evict.
    """
    if (memory_bytes := workload.memory_bytes - mapped_bytes) > limits.max_memory_bytes:
        amount = f"{memory_bytes / 1e6:,.0f} MB of memory"
        limit = f"max_memory_bytes ({limits.max_memory_bytes / 1e6:,.0f} MB)"
    elif workload.seconds > limits.max_job_seconds:
        amount, limit = (
            f"{workload.seconds:,.0f} s",
            f"max_job_seconds ({limits.max_job_seconds:g})",
        )
    else:
        return
    hint = "use fewer points, measures, directions or steps"
    message = f"would need about {amount}, over the limit {limit}; {hint}"
    raise LimitExceededError.for_field(workload.dominant_field, message)
