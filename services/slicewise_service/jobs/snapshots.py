"""The intermediate states that a job publishes. They are deleted only with the job.

Each work item stores its snapshots as one batch. A repeated item produces the same snapshots, but
may stop at a different step, so batches can overlap.
"""

import contextlib
import re
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from slicewise_service.errors import NotFoundError
from slicewise_service.jobs.record import JobRecord
from slicewise_service.schemas.arrays import ResultArray
from slicewise_service.storage.blobs import BlobStore
from slicewise_service.storage.serialization import ArrayMode, serialize_blob

_BATCH_KEY_PATTERN = re.compile(r".*/(?P<first_step>\d+)-(?P<last_step>\d+)\.safetensors")


class SnapshotList(BaseModel):
    """The snapshots that a job has published so far."""

    steps: list[int] = Field(description="The step of each snapshot, including the latest.")
    values: ResultArray = Field(
        description="The objective at the start and after each step, shape (latest step + 1,)."
    )


class JobSnapshots:
    """The `SnapshotStore` of one job, in the blob store."""

    def __init__(self, blobs: BlobStore, job: JobRecord) -> None:
        self._blobs, self._job, self._prefix = blobs, job, f"{job.blob_prefix}/snapshots"
        #: The size of the batches that this object has stored.
        self.written_bytes = 0

    def publish_snapshots(self, batch: list[Any], latest: Any, values: np.ndarray) -> None:
        if batch:
            key = self._get_key(f"{batch[0]['step']}-{batch[-1]['step']}")
            self._blobs.write_blob(key, data := serialize_blob(batch))
            self.written_bytes += len(data)
        content = {"snapshot": latest, "values": values}
        self._blobs.write_blob(self._get_key("latest"), serialize_blob(content))

    def read_saved_snapshots(
        self, step: int | None = None, *, arrays: ArrayMode = "load"
    ) -> list[Any]:
        """Return the snapshots of every batch, or of the batches whose range contains `step`."""
        snapshots: dict[int, Any] = {}
        for match in map(_BATCH_KEY_PATTERN.fullmatch, self._blobs.list_keys(self._prefix)):
            if match is None:
                continue
            if step is None or int(match["first_step"]) <= step <= int(match["last_step"]):
                with contextlib.suppress(FileNotFoundError):  # the job was deleted in the meantime
                    batch = self._blobs.read_blob(match.string, arrays=arrays)
                    snapshots |= {snapshot["step"]: snapshot for snapshot in batch}
        return [snapshots[key] for key in sorted(snapshots)]

    def list_snapshots(self) -> SnapshotList:
        if not (latest := self.read_latest()):
            return SnapshotList(steps=[], values=np.empty(0))
        snapshots = (*self.read_saved_snapshots(arrays="skip"), latest["snapshot"])
        steps = sorted({snapshot["step"] for snapshot in snapshots})
        return SnapshotList(steps=steps, values=latest["values"])

    def read_snapshot(self, step: int | None) -> Any:
        """Return the snapshot of `step`, or the latest one if `step` is None."""
        if (latest := self.read_latest()) and step in (None, latest["snapshot"]["step"]):
            return latest["snapshot"]
        if step is None:
            raise NotFoundError(f"job {self._job.id} has not published a snapshot")
        for snapshot in self.read_saved_snapshots(step):
            if snapshot["step"] == step:
                return snapshot
        raise NotFoundError(
            f"job {self._job.id} has no snapshot of step {step}; list its snapshots for the steps"
        )

    def read_latest(self) -> Any:
        """Return a dict of the latest "snapshot" and the "values" up to it, or None."""
        with contextlib.suppress(FileNotFoundError):
            return self._blobs.read_blob(self._get_key("latest"))

    def _get_key(self, name: str) -> str:
        return f"{self._prefix}/{name}.safetensors"
