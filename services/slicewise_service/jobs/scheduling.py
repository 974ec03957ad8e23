"""Orders the queued jobs: tenants take turns, and so do the jobs of each tenant.

A tenant's score is the time at which it last started or finished a work item, plus the duration of
a finished one. The lowest score runs next. A tenant that has been idle therefore waits for one work
item at most, and long work items do not give a tenant a larger share of the workers.
"""

import math
from collections.abc import Iterator

from slicewise_service.jobs.record import Queue
from slicewise_service.jobs.stores.interface import NO_LIMIT, QUEUE_SETS, JobStore, SortedSet
from slicewise_service.jobs.worker_registry import has_only_gpu_workers

_MAX_CANDIDATES_PER_QUEUE = 100


def list_tenants(store: JobStore) -> list[str]:
    """Return the tenants that have submitted a job, in the order of their turns."""
    return list(store.list_members(SortedSet.TENANTS, math.inf, NO_LIMIT))


def register_tenant(store: JobStore, tenant: str) -> None:
    """A new tenant goes first, even before an only tenant, whose work was never charged."""
    if tenant not in (tenants := list_tenants(store)):
        store.add_member(SortedSet.TENANTS, tenant, -len(tenants))


def charge_tenant(store: JobStore, tenant: str, work_seconds: float) -> None:
    store.add_member(SortedSet.TENANTS, tenant, store.get_time() + work_seconds)


def iterate_candidates(store: JobStore, tenants: list[str], *, has_gpu: bool) -> Iterator[str]:
    """Yield the ids of the queued jobs that a worker should try to lease, in order.

    A worker with a GPU serves the GPU queue before the CPU queue. If every worker has a GPU, it
    merges both queues by age instead, so that the CPU queue does not starve.
    """
    queues: tuple[Queue, ...] = ("gpu", "cpu") if has_gpu else ("cpu",)
    merges_queues = has_gpu and has_only_gpu_workers(store)

    def list_jobs(tenant: str | None, selected_queues: tuple[Queue, ...]) -> list[str]:
        scores: dict[str, float] = {}
        for queue in selected_queues:
            scores |= (
                store.list_members(QUEUE_SETS[queue], math.inf, _MAX_CANDIDATES_PER_QUEUE)
                if tenant is None
                else store.list_queued_jobs(queue, tenant, _MAX_CANDIDATES_PER_QUEUE)
            )
        return sorted(scores, key=scores.__getitem__)

    for selected_queues in [queues] if merges_queues else [(queue,) for queue in queues]:
        if (job_ids := list_jobs(None, selected_queues)) and len(tenants) > 1:
            for tenant in tenants:
                yield from list_jobs(tenant, selected_queues)
        yield from job_ids
