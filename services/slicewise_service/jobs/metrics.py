"""Job metrics. Their counters are in the job store, so any gateway reports on all workers.

The counters' names are stored keys:

    ended OPERATION STATE          finished jobs
    bytes TENANT                   the size of a tenant's jobs, which is no metric
    retries crash|stop             revoked leases
    HISTOGRAM OPERATION BOUND      observations in one bucket, not cumulative
    HISTOGRAM OPERATION sum        the sum of the observations
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from slicewise_service.errors import StorageUnavailableError
from slicewise_service.jobs.record import FINISHED_STATES, JobRecord, JobState
from slicewise_service.jobs.stores.interface import QUEUE_SETS, JobStore, SortedSet

_BUCKET_BOUNDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3600, math.inf)
_HISTOGRAMS = {
    "job_seconds": "Time from submission to completion of successful jobs.",
    "job_work_seconds": "Total worker time of successful jobs.",
}
_STATES: tuple[JobState, ...] = ("queued", "running", *FINISHED_STATES)


def build_finish_increments(job: JobRecord) -> dict[str, float]:
    """Return the counter increments for a job that has just finished."""
    increments = {f"ended {job.operation} {job.state}": 1.0}
    if job.state == "succeeded" and job.finished_at is not None:
        durations = ((job.finished_at - job.created_at).total_seconds(), job.work_seconds)
        for name, seconds in zip(_HISTOGRAMS, durations, strict=True):
            bound = _BUCKET_BOUNDS[bisect.bisect_left(_BUCKET_BOUNDS, seconds)]
            increments[f"{name} {job.operation} {bound}"] = 1
            increments[f"{name} {job.operation} sum"] = seconds
    return increments


def build_retry_increments(*, crashed: bool) -> dict[str, float]:
    return {f"retries {'crash' if crashed else 'stop'}": 1}


class JobMetrics(Collector):
    def __init__(self, store: JobStore) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        try:
            families = [*self._collect_gauges(), *self._collect_counters()]
        except StorageUnavailableError:
            families = []
        is_up = bool(families)
        yield GaugeMetricFamily("slicewise_store_up", "1 if the job store is reachable.", is_up)
        yield from families

    def _collect_gauges(self) -> Iterator[Metric]:
        store, now = self._store, self._store.get_time()
        job_counts = GaugeMetricFamily("slicewise_jobs", "Jobs in the store.", labels=["state"])
        for state in _STATES:
            job_counts.add_metric([state], store.count_in_state(state))
        yield job_counts
        queues = QUEUE_SETS.values()
        depth = sum(store.count_members(queue, 0) for queue in queues)
        yield GaugeMetricFamily("slicewise_queue_depth", "Jobs waiting for a worker.", depth)
        scores = (score for queue in queues for score in store.list_members(queue, now, 1).values())
        wait_seconds = now - min(scores, default=now)
        yield GaugeMetricFamily(
            "slicewise_queue_wait_seconds", "Wait of the first queued job.", wait_seconds
        )
        worker_count = store.count_members(SortedSet.WORKERS, now)
        yield GaugeMetricFamily(
            "slicewise_workers", "Workers with a heartbeat within lease_seconds.", worker_count
        )

    def _collect_counters(self) -> Iterator[Metric]:
        counters = defaultdict(float, self._store.get_counters())
        label_pairs = [key.split()[1:] for key in sorted(counters) if key.startswith("ended ")]
        finished = CounterMetricFamily(
            "slicewise_jobs_ended", "Finished jobs.", labels=["operation", "state"]
        )
        for operation, state in label_pairs:
            finished.add_metric([operation, state], counters[f"ended {operation} {state}"])
        yield finished
        retries = CounterMetricFamily(
            "slicewise_job_retries", "Jobs requeued after losing a worker.", labels=["cause"]
        )
        for reason in ("crash", "stop"):
            retries.add_metric([reason], counters[f"retries {reason}"])
        yield retries
        operations = [operation for operation, state in label_pairs if state == "succeeded"]
        for name, help_text in _HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"slicewise_{name}", help_text, labels=["operation"])
            for operation in operations:
                cumulative_count, buckets = 0.0, []
                for bound in _BUCKET_BOUNDS:
                    cumulative_count += counters[f"{name} {operation} {bound}"]
                    buckets.append((str(float(bound)).replace("inf", "+Inf"), cumulative_count))
                histogram.add_metric([operation], buckets, counters[f"{name} {operation} sum"])
            yield histogram
