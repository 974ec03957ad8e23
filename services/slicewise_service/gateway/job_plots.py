"""Plots and exports of a stored job, which need its request as well as its result."""

import sys
from contextlib import suppress
from typing import Any

from slicewise_service.errors import LimitExceededError, NotFoundError
from slicewise_service.jobs.inputs import get_references, restore_input
from slicewise_service.jobs.lifecycle import JobManager
from slicewise_service.jobs.record import JobRecord
from slicewise_service.jobs.snapshots import JobSnapshots
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.plots.rendering import PlotFormat, render_plot
from slicewise_service.storage.lazy_array import count_lazy_bytes
from slicewise_service.storage.model_repository import ModelRepository

_MAX_PLOTTED_BYTES = 320 << 20  # a plot loads the job's data into the gateway


def _read_input(jobs: JobManager, job: JobRecord) -> Any:
    stored = jobs.blobs.read_blob(job.input_key)
    byte_count = get_references(stored).part_bytes
    if job.state == "succeeded":
        byte_count += count_lazy_bytes(jobs.read_result(job, "lazy"))
    if byte_count > _MAX_PLOTTED_BYTES:
        raise LimitExceededError(
            f"job {job.id} has {byte_count:,} bytes of datasets and results, over the limit of "
            f"{_MAX_PLOTTED_BYTES:,} for a plot; download its result, and plot that"
        )
    return stored


def _validate_input(jobs: JobManager, job: JobRecord, stored_input: Any) -> Any:
    operation = OPERATIONS[job.operation]
    payload, resolver = restore_input(jobs.blobs, stored_input, operation, sys.maxsize)
    return operation.request_schema.model_validate(payload, context=resolver)


def read_latest_measure(jobs: JobManager, job: JobRecord) -> dict[str, Any]:
    """Return a flow's or a barycenter's latest snapshot, with the fields of its result."""
    if job.operation not in ("flow", "barycenter"):
        raise NotFoundError(f"a {job.operation} job has no snapshots of a measure")
    snapshot = JobSnapshots(jobs.blobs, job).read_snapshot(None)
    request = _validate_input(jobs, job, _read_input(jobs, job))
    points = request.get_fixed_points() if snapshot["points"] is None else snapshot["points"]
    return {"points": points, "weights": snapshot["weights"], "names": request.get_column_names()}


def render_job_plot(
    jobs: JobManager, job: JobRecord, image_format: PlotFormat, *, is_narrow: bool
) -> bytes:
    """Plot the job's result, or its latest snapshot if it has not succeeded."""
    stored_input = _read_input(jobs, job)
    snapshots = JobSnapshots(jobs.blobs, job)
    if job.state != "succeeded" and (latest := snapshots.read_latest()):
        saved_snapshots = (
            snapshots.read_saved_snapshots() if image_format in ("gif", "frames") else []
        )
        result = latest["snapshot"] | {"values": latest["values"], "snapshots": saved_snapshots}
    else:
        result = jobs.read_result(job)
        if model_id := result.get("model"):
            models = ModelRepository(jobs.blobs)
            with suppress(NotFoundError):  # the model may have been deleted
                result["stored_model"] = models.read_content(job.tenant, model_id)
    plot, request = OPERATIONS[job.operation].plot, _validate_input(jobs, job, stored_input)
    return render_plot(plot, request, result, image_format, job.inputs, is_narrow=is_narrow)
