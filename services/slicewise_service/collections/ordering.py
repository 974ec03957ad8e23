"""Makes writes take effect in the order of their acceptance, although jobs run in any order.

Every document has a serial number. A write that becomes a job reserves its numbers when it is
accepted, and is pending until it is applied. No write waits for another: a delayed one does not
change documents with higher numbers, and omits those that a later write has removed.
"""

import contextlib
from collections.abc import Iterable, Set
from dataclasses import dataclass

from slicewise_service.collections.manifest import Manifest, PendingWrite, WriteIntent
from slicewise_service.storage.blobs import BlobStore


def read_intent(blobs: BlobStore, intent_key: str) -> WriteIntent | None:
    """Return None if the job has ended."""
    with contextlib.suppress(FileNotFoundError):
        return WriteIntent.model_validate(blobs.read_blob(intent_key))
    return None


@dataclass
class WriteOrder:
    """The position of the write being applied, relative to those that are pending."""

    blobs: BlobStore
    serial: int
    removed_ids: Set[str]
    pending_writes: list[PendingWrite]  # all others

    def remove_pending_documents(self, ids: Iterable[str]) -> set[str]:
        """Prevent earlier writes from adding these ids. Return those that they would have added."""
        requested_ids, removed_ids, updated_writes = set(ids), set[str](), []
        for write in self.pending_writes:
            if write.first_serial > self.serial:
                updated_writes.append(write)
            elif intent := read_intent(self.blobs, write.intent_key):
                matches = requested_ids.intersection(intent.added_ids) - {*write.removed_ids}
                removed_ids |= matches
                updated_write = write.model_copy()
                updated_write.removed_ids = [*write.removed_ids, *sorted(matches)]
                updated_writes.append(updated_write)
        self.pending_writes = updated_writes
        return removed_ids


def get_write_order(
    blobs: BlobStore, manifest: Manifest, reserved_serial: int | None
) -> WriteOrder | None:
    """Return None if the reservation has ended. A write without one follows all others."""
    if reserved_serial is None:
        return WriteOrder(blobs, manifest.next_serial, set(), manifest.pending_writes)
    writes = {write.first_serial: write for write in manifest.pending_writes}
    if (reserved := writes.pop(reserved_serial, None)) is None:
        return None
    return WriteOrder(blobs, reserved_serial, set(reserved.removed_ids), list(writes.values()))
