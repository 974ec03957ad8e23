"""The collection repository, bound to one tenant and to one request or job."""

import contextlib
import hashlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from slicewise.retrieval import CollectionSnapshot
from slicewise_service.collections.manifest import (
    CollectionInfo,
    IdempotencyRecord,
    Manifest,
    WriteIntent,
)
from slicewise_service.collections.ordering import WriteOrder, read_intent
from slicewise_service.collections.store import CollectionRepository, CollectionVersion, Edit
from slicewise_service.storage.serialization import serialize_blob


@dataclass(frozen=True)
class TenantCollections:
    repository: CollectionRepository
    tenant: str
    work_prefix: str | None = None  # of the job
    reserved_serial: int | None = None  # from `reserve_write`, when the job was accepted

    @property
    def _copy_prefix(self) -> str:
        return f"{self.work_prefix}/pinned"

    @property
    def _intent_key(self) -> str:
        return f"{self.work_prefix}/intent.safetensors"

    def open_collection(self, collection_id: str) -> CollectionVersion:
        return self.repository.open_collection(self.tenant, collection_id)

    def open_for_query(self, collection_id: str) -> CollectionVersion:
        """As `open_collection`, but a job also opens one that was deleted after its acceptance."""
        is_job = self.work_prefix is not None
        return self.repository.open_collection(self.tenant, collection_id, is_pinned=is_job)

    def copy_version(self, collection_id: str) -> CollectionVersion:
        """Copy the current version, so that all tiles of the job see it despite later writes."""
        copy_prefix = self._copy_prefix if self.work_prefix else None
        return self.repository.open_collection(
            self.tenant, collection_id, copy_prefix, is_pinned=bool(copy_prefix)
        )

    def load_copied_version(self, stored: dict[str, Any]) -> CollectionVersion:
        return self.repository.load_version(stored, self._copy_prefix)

    def _create_idempotency_record(self) -> IdempotencyRecord:
        """A job's token is the same each time that it runs."""
        seed = (self.work_prefix or secrets.token_hex(16)).encode()
        token = hashlib.sha256(seed).hexdigest()[:32]
        return IdempotencyRecord(token=token, is_job=self.work_prefix is not None, counts=[])

    def reserve_write(self, collection_id: str | None, added_ids: list[str], input_key: str) -> int:
        """Order the job's write after all earlier ones, and return its `reserved_serial`.

        `collection_id` is None if the job creates the collection, so that no write can precede it.
        """
        intent = WriteIntent(added_ids=added_ids, input_key=input_key)
        self.repository.blobs.write_blob(self._intent_key, serialize_blob(intent.model_dump()))
        if collection_id is None:
            return 0
        count = max(len(added_ids), 1)
        return self.repository.reserve_serials(self.tenant, collection_id, self._intent_key, count)

    def read_earlier_additions(self, version: CollectionVersion) -> Iterator[Any]:
        """Yield the requests of the pending writes that add documents before this write."""
        blobs = self.repository.blobs
        for write in version.manifest.pending_writes:
            if self.reserved_serial is not None and write.first_serial >= self.reserved_serial:
                return
            if (intent := read_intent(blobs, write.intent_key)) and intent.added_ids:
                with contextlib.suppress(FileNotFoundError):  # its job was deleted in the meantime
                    yield blobs.read_blob(intent.input_key)

    def apply_write(
        self, collection_id: str, edit: Edit, columns: list[str] | None = None
    ) -> tuple[CollectionVersion, list[int]]:
        record, serial = self._create_idempotency_record(), self.reserved_serial
        return self.repository.apply_write(
            self.tenant, collection_id, edit, record, reserved_serial=serial, columns=columns
        )

    def remove_documents(self, collection_id: str, ids: list[str]) -> tuple[CollectionVersion, int]:
        """Also return how many of `ids` were stored, or were in an earlier pending write."""

        def edit_snapshot(
            snapshot: CollectionSnapshot, order: WriteOrder
        ) -> tuple[CollectionSnapshot, list[int]]:
            older_ids = set(ids) - snapshot.find_newer_ids(ids, order.serial)
            snapshot, removed_ids = snapshot.remove_documents(older_ids)
            return snapshot, [len(removed_ids | order.remove_pending_documents(ids))]

        self.open_collection(collection_id)  # load it first, so that other writers need not wait
        version, counts = self.apply_write(collection_id, edit_snapshot)
        return version, sum(counts)

    def create_collection(
        self,
        empty_snapshot: CollectionSnapshot,
        info_fields: dict[str, Any],
        numbered_table_digest: str | None,
        edit: Edit,
    ) -> tuple[CollectionVersion, list[int]]:
        """Create a collection with its first `edit`. A rerun of a job uses the same id."""
        record = self._create_idempotency_record()
        info = CollectionInfo(id=record.token, created_at=datetime.now(UTC), size=0, **info_fields)
        manifest = Manifest(
            creation_intent_key=None if self.reserved_serial is None else self._intent_key,
            numbered_table_digest=numbered_table_digest,
        )
        version = CollectionVersion(info, manifest, empty_snapshot)
        return self.repository.apply_write(
            self.tenant, info.id, edit, record, initial_version=version
        )

    def save_tuned_k(self, collection_id: str, tuning_key: str, k: int) -> None:
        self.repository.save_tuned_k(self.tenant, collection_id, tuning_key, k)
