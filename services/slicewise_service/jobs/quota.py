"""Each tenant's use of storage, and the enforcement of `max_storage_bytes`."""

import contextlib
import threading
import time
from collections import Counter

from pydantic import BaseModel, Field

from slicewise_service.errors import LimitExceededError, StorageUnavailableError
from slicewise_service.jobs.stores.interface import JobStore, get_bytes_counter
from slicewise_service.storage.blobs import BlobStore

_CACHE_SECONDS = 10  # a measurement lists all of a tenant's blobs


class Usage(BaseModel):
    """What a tenant stores, and its unfinished jobs."""

    storage_bytes: int = Field(description="The sum of the four sizes below.")
    max_storage_bytes: int = Field(description="The tenant's quota.")
    dataset_bytes: int = Field(description="Datasets, including deleted ones that a job refers to.")
    model_bytes: int = Field(description="Trained models.")
    collection_bytes: int = Field(description="Collections, without shared text models.")
    job_bytes: int = Field(description="The inputs, results and snapshots of jobs.")
    open_jobs: int = Field(description="The number of queued and running jobs.")
    max_open_jobs: int = Field(description="The limit on `open_jobs`.")


class StorageQuota:
    """Other processes' writes are seen within `_CACHE_SECONDS`, and deletions immediately."""

    def __init__(self, store: JobStore, blobs: BlobStore, max_bytes: int) -> None:
        self._store, self._blobs, self._max_bytes = store, blobs, max_bytes
        self._lock = threading.Lock()
        self._stored_bytes, self._reserved_bytes = Counter[str](), Counter[str]()
        self._expiry_times: dict[str, float] = {}

    def measure_usage(self, tenant: str) -> dict[str, int]:
        """Return the sizes in `Usage`, by field name."""
        sizes = {
            f"{kind}_bytes": sum(
                sum(self._blobs.list_sizes(f"{kind}{suffix}/{tenant}").values())
                for suffix in ("s", "-parts")
            )
            for kind in ("dataset", "model", "collection")
        }
        sizes["job_bytes"] = int(self._store.get_counters().get(get_bytes_counter(tenant), 0))
        return sizes | {"storage_bytes": sum(sizes.values())}

    def _get_used_bytes(self, tenant: str) -> int:
        return self._stored_bytes[tenant] + self._reserved_bytes[tenant]

    def charge_bytes(
        self, tenant: str, byte_count: int, field: str = "body", *, is_reservation: bool = False
    ) -> None:
        """Account for a write that is about to start. A reservation lasts until `release_bytes`.

        Raises:
            LimitExceededError: If the tenant would exceed its quota.
        """
        is_expired = time.monotonic() > self._expiry_times.get(tenant, 0)
        if is_expired or self._get_used_bytes(tenant) + byte_count > self._max_bytes:
            # Datasets and collections can be written while the job store is unavailable.
            with contextlib.suppress(StorageUnavailableError):
                self._stored_bytes[tenant] = self.measure_usage(tenant)["storage_bytes"]
            self._expiry_times[tenant] = time.monotonic() + _CACHE_SECONDS
        with self._lock:
            if (used_bytes := self._get_used_bytes(tenant)) + byte_count > self._max_bytes:
                raise LimitExceededError.for_field(
                    field,
                    f"needs {byte_count:,} more bytes of storage, but the tenant uses "
                    f"{used_bytes:,} of {self._max_bytes:,} (max_storage_bytes); "
                    "delete jobs, datasets, models or collections",
                )
            (self._reserved_bytes if is_reservation else self._stored_bytes)[tenant] += byte_count

    def release_bytes(self, tenant: str, byte_count: int) -> None:
        with self._lock:
            self._reserved_bytes[tenant] -= byte_count
