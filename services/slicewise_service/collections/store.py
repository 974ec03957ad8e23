"""The collections of all tenants. A write adds components, then swaps the manifest atomically."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import Any

from cachetools import LRUCache

from slicewise.retrieval import CollectionSnapshot, TextEncoder
from slicewise.validation import ColumnAlignment
from slicewise_service.collections.documents import (
    DocumentInfo,
    DocumentList,
    StoredDocument,
    build_missing_document_error,
)
from slicewise_service.collections.manifest import (
    CollectionInfo,
    IdempotencyRecord,
    Manifest,
    PendingWrite,
    parse_info,
    parse_manifest,
)
from slicewise_service.collections.ordering import WriteOrder, get_write_order, read_intent
from slicewise_service.collections.segment_store import SegmentStore, get_component_key
from slicewise_service.errors import (
    ConflictError,
    InsufficientStorageError,
    InternalError,
    LimitExceededError,
    NotFoundError,
    StorageUnavailableError,
)
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.settings import Settings
from slicewise_service.storage.blobs import BlobStore
from slicewise_service.storage.pins import delete_unused_parts
from slicewise_service.storage.repository import ID_PATTERN, Page, Repository
from slicewise_service.storage.serialization import serialize_blob

_SWEEP_INTERVAL_SECONDS = 86400
_MAX_JOB_RECORDS, _MAX_INLINE_RECORDS = 256, 64  # idempotency records in one manifest
_MAX_TUNED_K_ENTRIES = 32
_FINAL_MANIFEST = "final-manifest"  # the name of the component that a deletion leaves for jobs

#: Takes the current snapshot. Returns the new one, and the counts for the idempotency record.
Edit = Callable[[CollectionSnapshot, WriteOrder], tuple[CollectionSnapshot, list[int]]]


@dataclass(frozen=True)
class CollectionVersion:
    """A stored collection at one moment, with its components loaded."""

    info: CollectionInfo
    manifest: Manifest
    snapshot: CollectionSnapshot

    @property
    def byte_count(self) -> int:
        encoder = self.snapshot.encoder
        table_bytes = encoder.vectors.table.nbytes if isinstance(encoder, TextEncoder) else 0
        return 1000 + table_bytes + self.snapshot.byte_count

    def to_stored(self) -> dict[str, Any]:
        """Return the content of the collection's blob."""
        return {"info": self.info.model_dump(mode="json"), "collection": self.manifest.model_dump()}


def _record_columns(version: CollectionVersion, columns: list[str] | None) -> CollectionVersion:
    """The first table that is written sets the collection's column order."""
    if not columns:
        return version
    if not (stored_columns := version.info.columns):
        return replace(version, info=version.info.model_copy(update={"columns": columns}))
    # A write that was validated before the first one took effect has not been aligned with it.
    alignment = ColumnAlignment([stored_columns])
    order = alignment.align_columns(columns, "documents", "", is_explicit=True)
    if order != sorted(order):
        message = "have their columns in another order than a concurrent write; send them again"
        raise ConflictError.for_field("documents", message)
    return version


class _StaleManifestError(Exception):
    """A component of this revision is missing, probably because a later write has merged it."""


def _retry_on_stale_manifest[Result](action: Callable[[], Result]) -> Result:
    """Retry for as long as each failure is of a new revision."""
    failed_revision = None
    while True:
        try:
            return action()
        except _StaleManifestError as error:
            if error.args == failed_revision:
                raise InternalError("a file of the collection is missing") from None
            failed_revision = error.args


class CollectionRepository(Repository[CollectionInfo]):
    resource_type, info_type = "collection", CollectionInfo

    def __init__(self, blobs: BlobStore, settings: Settings) -> None:
        super().__init__(blobs)
        self.settings, self._segment_store = settings, SegmentStore(blobs)
        self._cache_lock = threading.Lock()
        self._cache = LRUCache[str, CollectionVersion](
            settings.max_memory_bytes, lambda version: version.byte_count
        )

    def get_info(self, tenant: str, resource_id: str) -> CollectionInfo:
        return parse_info(self._read_blob(tenant, resource_id, arrays="skip"))

    def load_version(self, stored: dict[str, Any], prefix: str) -> CollectionVersion:
        """Invert `CollectionVersion.to_stored`, with the components under `prefix`."""
        info, manifest = parse_info(stored), parse_manifest(stored)
        with self._cache_lock:
            cached = self._cache.get(info.id)
        if cached and cached.manifest.revision == manifest.revision:
            return CollectionVersion(info, manifest, cached.snapshot)
        try:
            snapshot = self._segment_store.load_snapshot(prefix, info, manifest)
        except FileNotFoundError:
            raise _StaleManifestError(manifest.revision) from None
        self._cache_version(version := CollectionVersion(info, manifest, snapshot))
        return version

    def _cache_version(self, version: CollectionVersion) -> None:
        with self._cache_lock, contextlib.suppress(ValueError):  # larger than the whole cache
            self._cache[version.info.id] = version

    def open_collection(
        self,
        tenant: str,
        collection_id: str,
        copy_prefix: str | None = None,
        *,
        is_pinned: bool = False,
    ) -> CollectionVersion:
        """Load the current version. A copy under `copy_prefix` is unaffected by later writes.

        A job that `is_pinned` to a deleted collection gets its final version.
        """
        prefix = self.get_parts_prefix(tenant, collection_id)

        def read_manifest() -> Any:
            try:
                return self._read_blob(tenant, collection_id, arrays="load")
            except NotFoundError:
                if is_pinned:
                    with contextlib.suppress(FileNotFoundError):
                        return self.blobs.read_blob(get_component_key(prefix, _FINAL_MANIFEST))
                raise

        def read_version() -> CollectionVersion:
            version = self.load_version(read_manifest(), prefix)
            if not copy_prefix:
                return version
            try:
                for name in version.manifest.owned_components:
                    source_key = get_component_key(prefix, name)
                    self.blobs.copy_blob(source_key, get_component_key(copy_prefix, name))
            except FileNotFoundError:
                raise _StaleManifestError(version.manifest.revision) from None
            return version

        return _retry_on_stale_manifest(read_version)

    def list_documents(self, tenant: str, collection_id: str, page: Page) -> DocumentList:
        snapshot = self.open_collection(tenant, collection_id).snapshot
        positions = snapshot.ordered_positions[page.offset : page.offset + page.limit]
        sizes = snapshot.point_counts[positions].tolist()
        rows = zip(snapshot.get_ids_and_labels(positions), sizes, strict=True)
        documents = [
            DocumentInfo(id=document_id, label=label, n_points=size)
            for (document_id, label), size in rows
        ]
        return DocumentList(documents=documents)

    def get_document(self, tenant: str, collection_id: str, document_id: str) -> StoredDocument:
        location = self.open_collection(tenant, collection_id).snapshot.find_document(document_id)
        if location is None:
            raise build_missing_document_error(document_id)
        segment, row = location
        return StoredDocument(**to_serializable(segment.copy_document(row)))

    def _has_ended(self, write: PendingWrite) -> bool:
        return read_intent(self.blobs, write.intent_key) is None

    def reserve_serials(self, tenant: str, collection_id: str, intent_key: str, count: int) -> int:
        """Register a pending write, and return the first of its `count` serial numbers."""
        first_serial = 0

        def update_manifest(stored: dict[str, Any] | None) -> bytes:
            nonlocal first_serial
            if stored is None:
                raise self._build_not_found_error(collection_id)
            manifest = parse_manifest(stored)
            pending = list(dropwhile(self._has_ended, manifest.pending_writes))
            # After a lost reply, S3 passes this function its own result.
            write = next((write for write in pending if write.intent_key == intent_key), None)
            if write is None:
                write = PendingWrite(first_serial=manifest.next_serial, intent_key=intent_key)
                manifest.pending_writes = [*pending, write]
                manifest.next_serial += count
            first_serial = write.first_serial
            return serialize_blob(stored | {"collection": manifest.model_dump()})

        self.blobs.update_blob(self._get_blob_key(tenant, collection_id), update_manifest)
        return first_serial

    def apply_write(
        self,
        tenant: str,
        collection_id: str,
        edit: Edit,
        record: IdempotencyRecord,
        *,
        initial_version: CollectionVersion | None = None,
        reserved_serial: int | None = None,
        columns: list[str] | None = None,
    ) -> tuple[CollectionVersion, list[int]]:
        """Apply `edit` exactly once, to the current version or else to `initial_version`.

        The counts are empty if the reservation has ended and no idempotency record is left: the
        job was cancelled, or was applied long ago.
        """
        prefix, seen_components = self.get_parts_prefix(tenant, collection_id), set[str]()
        version = initial_version

        def update_collection(stored: dict[str, Any] | None) -> bytes:
            nonlocal version
            if stored:
                version = self.load_version(stored, prefix)
            elif initial_version:
                version = self._initialize_version(prefix, initial_version)
            else:
                raise self._build_not_found_error(collection_id)
            manifest = version.manifest
            seen_components.update(manifest.owned_components)
            order = get_write_order(self.blobs, manifest, reserved_serial)
            if order and all(other.token != record.token for other in manifest.idempotency_records):
                version = _record_columns(version, columns)
                version = self._apply_edit(prefix, version, edit, order, record)
                seen_components.update(version.manifest.owned_components)
                self._sweep_orphans(prefix, version.manifest, seen_components)
            return serialize_blob(version.to_stored())

        key = self._get_blob_key(tenant, collection_id)
        try:
            _retry_on_stale_manifest(lambda: self.blobs.update_blob(key, update_collection))
        except NotFoundError:  # it was deleted during this write
            delete_unused_parts(self.blobs, prefix)
            raise
        assert version
        self._cache_version(version)
        with contextlib.suppress(StorageUnavailableError):  # a later sweep deletes them
            for name in seen_components - version.manifest.owned_components:
                self.blobs.delete_blob(get_component_key(prefix, name))
        records = version.manifest.idempotency_records
        return version, next((other.counts for other in records if other.token == record.token), [])

    def _initialize_version(self, prefix: str, version: CollectionVersion) -> CollectionVersion:
        """Save a new collection's word vectors, unless the job that creates it has ended."""
        manifest, encoder = version.manifest.model_copy(), version.snapshot.encoder
        intent_key = manifest.creation_intent_key
        if intent_key and read_intent(self.blobs, intent_key) is None:
            raise self._build_not_found_error(version.info.id)
        if isinstance(encoder, TextEncoder):
            manifest.vectors_name = self._segment_store.save_vectors(
                prefix, encoder.vectors, is_shared=bool(version.info.model)
            )
        return replace(version, manifest=manifest)

    def _apply_edit(
        self,
        prefix: str,
        old: CollectionVersion,
        edit: Edit,
        order: WriteOrder,
        record: IdempotencyRecord,
    ) -> CollectionVersion:
        """Save the components of the edited snapshot, and return the version to commit."""
        # A reservation advances `next_serial` but not `revision`, so a cached snapshot may lag.
        snapshot, counts = edit(replace(old.snapshot, next_serial=old.manifest.next_serial), order)
        info = old.info.model_copy(update={"size": snapshot.size})
        new = CollectionVersion(info, old.manifest, snapshot)
        max_bytes = self.settings.max_memory_bytes
        if new.byte_count > max(max_bytes, old.byte_count):
            message = f"would take the collection past max_memory_bytes ({max_bytes / 1e6:,.0f} MB)"
            hint = "create another collection, or use fewer directions"
            raise LimitExceededError.for_field("documents", f"{message}; {hint}")
        manifest = self._segment_store.save_snapshot(prefix, snapshot, old.manifest)
        manifest.pending_writes = order.pending_writes
        records = [*manifest.idempotency_records, record.model_copy(update={"counts": counts})]
        manifest.idempotency_records = [
            *[item for item in records if item.is_job][-_MAX_JOB_RECORDS:],
            *[item for item in records if not item.is_job][-_MAX_INLINE_RECORDS:],
        ]
        return replace(new, manifest=manifest)

    def _sweep_orphans(self, prefix: str, manifest: Manifest, seen_components: set[str]) -> None:
        """Delete the blobs that two sweeps found unreferenced, which killed writers leave."""
        if time.time() <= manifest.last_sweep_time + _SWEEP_INTERVAL_SECONDS:
            return
        referenced_keys = {get_component_key(prefix, name) for name in seen_components}
        unreferenced_keys = set(self.blobs.list_keys(prefix)) - referenced_keys
        for key in unreferenced_keys.intersection(manifest.orphaned_blobs):
            self.blobs.delete_blob(key)
        manifest.orphaned_blobs = sorted(unreferenced_keys.difference(manifest.orphaned_blobs))
        manifest.last_sweep_time = time.time()

    def save_tuned_k(self, tenant: str, collection_id: str, tuning_key: str, k: int) -> None:
        def update_manifest(stored: dict[str, Any] | None) -> bytes | None:
            if stored is None:
                return None
            manifest = parse_manifest(stored)
            entries = [*manifest.tuned_k.items(), (tuning_key, k)]
            manifest.tuned_k = dict(entries[-_MAX_TUNED_K_ENTRIES:])
            return serialize_blob(stored | {"collection": manifest.model_dump()})

        self.blobs.update_blob(self._get_blob_key(tenant, collection_id), update_manifest)

    def delete_resource(self, tenant: str, resource_id: str) -> None:
        if not ID_PATTERN.fullmatch(resource_id):
            raise self._build_not_found_error(resource_id)
        has_existed, prefix = False, self.get_parts_prefix(tenant, resource_id)

        def delete_manifest(stored: dict[str, Any] | None) -> None:
            nonlocal has_existed
            has_existed |= bool(stored)
            if stored:  # before the deletion, because a job may pin the collection at any time
                with contextlib.suppress(InsufficientStorageError):  # deletion frees a full disk
                    key = get_component_key(prefix, _FINAL_MANIFEST)
                    self.blobs.write_blob(key, serialize_blob(stored))
            # The manifest is not parsed, so that one in an unknown format can be deleted too.
            if stored and (intent_key := stored["collection"].get("creation_intent_blob")):
                self.blobs.delete_blob(intent_key)

        self.blobs.update_blob(self._get_blob_key(tenant, resource_id), delete_manifest)
        # Also without a manifest, because an earlier deletion may have been interrupted.
        delete_unused_parts(self.blobs, prefix)
        if not has_existed:
            raise self._build_not_found_error(resource_id)
        with self._cache_lock:
            self._cache.pop(resource_id, None)
