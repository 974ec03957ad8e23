"""Restores the jobs that Redis loses when it crashes before a sync, or fails over to a replica.

The blob store holds backups of each job's initial and final records. The work in between can be
repeated. It also holds the expiry time of each dataset.

The transaction that stores an initial or final record also marks its backup as pending. If the
writer is then killed or disconnected, the next reader writes the backup before it returns the
record to any caller.
"""

import contextlib
import hashlib
import math
from collections.abc import Sequence
from pathlib import PurePosixPath

import structlog

from slicewise_service.errors import ServiceError
from slicewise_service.jobs.record import FINISHED_STATES, JobRecord, JobState
from slicewise_service.jobs.stores.interface import (
    NO_LIMIT,
    JobStore,
    RecordUpdate,
    SortedSet,
    skip_unreadable_record,
)
from slicewise_service.jobs.stores.redis import RedisStore
from slicewise_service.storage.blobs import BlobStore
from slicewise_service.storage.repository import ID_PATTERN
from slicewise_service.storage.serialization import serialize_blob

_BATCH_SIZE = 1000
_INITIAL_RECORDS_PREFIX = "receipts"
_EXPIRY_RECORDS_PREFIX = "reminders"

log = structlog.get_logger()


def _get_initial_record_key(job_id: str) -> str:
    return f"{_INITIAL_RECORDS_PREFIX}/{job_id}.safetensors"


def _get_expiry_record_key(blob_key: str) -> str:
    digest = hashlib.sha256(blob_key.encode()).hexdigest()[:32]
    return f"{_EXPIRY_RECORDS_PREFIX}/{digest}.safetensors"


def _get_backup_member(job_id: str, *, is_final: bool) -> str:
    return f"{job_id} {'last' if is_final else 'first'}"


class RecoverableRedisStore(RedisStore, JobStore):
    def __init__(self, url: str, blobs: BlobStore) -> None:
        super().__init__(url)
        self._blobs, self._needs_recovery = blobs, False

    def get_record(self, job_id: str) -> JobRecord | None:
        return self.get_records([job_id])[0]

    def get_records(self, job_ids: Sequence[str]) -> list[JobRecord | None]:
        records = self._read_records(job_ids)
        self._write_pending_backups(list(filter(None, records)))
        return [
            record or (self._read_initial_record(job_id) and self._restore_job(job_id))
            for job_id, record in zip(job_ids, records, strict=True)
        ]

    def list_records(
        self, tenant: str, offset: int, limit: int, state: JobState | None = None
    ) -> list[JobRecord]:
        self._write_pending_backups(records := super().list_records(tenant, offset, limit, state))
        return records

    def update_record(self, job_id: str, update: RecordUpdate) -> JobRecord | None:
        new_members: dict[SortedSet, str] = {}
        restored_records: list[JobRecord] = []
        needs_backup = False

        def update_with_recovery(stored: JobRecord | None, now: float) -> JobRecord | None:
            nonlocal needs_backup
            new_members.clear()
            old = stored or self._rebuild_record(job_id, now)
            old_lease_id = old and old.last_lease_id
            new = update(old, now)
            if new and old and (new.is_finished or new.last_lease_id != old_lease_id):  # noqa: SIM102
                # A job whose record was rolled back must not run or finish a second time.
                if final_record := self._read_backup(new.final_record_key):
                    restored_records.append(final_record)
                    return final_record
            if new and (new.is_finished or not old):
                member = _get_backup_member(job_id, is_final=new.is_finished)
                new_members[SortedSet.PENDING_BACKUPS] = member
                needs_backup = True
            return new

        record = self._update_record_and_sets(job_id, update_with_recovery, new_members)
        if record is None or any(record is restored for restored in restored_records):
            return None
        if needs_backup:
            self._write_backup(record, is_final=record.is_finished)
        return record

    def delete_record(self, record: JobRecord) -> None:
        super().delete_record(record)
        self._read_initial_record(record.id)  # deletes the backup, as the job's input is gone

    def add_member(self, sorted_set: SortedSet, member: str, score: float) -> None:
        if sorted_set == SortedSet.EXPIRING_BLOBS:
            self._blobs.write_blob(_get_expiry_record_key(member), serialize_blob([member, score]))
        super().add_member(sorted_set, member, score)

    def remove_member(self, sorted_set: SortedSet, member: str) -> None:
        if sorted_set == SortedSet.EXPIRING_BLOBS:
            self._blobs.delete_blob(_get_expiry_record_key(member))
        super().remove_member(sorted_set, member)

    def recover_lost_jobs(self) -> None:
        self._flush_pending_backups()
        self._needs_recovery |= self._detect_restart()
        if self._needs_recovery:
            self._restore_all_jobs()
            self._restore_expiry_times()
            self._needs_recovery = False

    # Writing backups

    def _write_pending_backups(self, records: list[JobRecord]) -> None:
        # Final records go first, because a job that has only its initial record is run again.
        backups = [(record, True) for record in records if record.is_finished]
        backups += [(record, False) for record in records]
        members = [_get_backup_member(job.id, is_final=is_final) for job, is_final in backups]
        pending_flags = self._check_membership(SortedSet.PENDING_BACKUPS, members)
        for (record, is_final), is_pending in zip(backups, pending_flags, strict=True):
            if is_pending and not self._write_backup(record, is_final=is_final):
                return

    def _write_backup(self, record: JobRecord, *, is_final: bool) -> bool:
        """Return whether it succeeded. The record is already stored, so a failure is not raised."""
        try:
            key = record.final_record_key if is_final else _get_initial_record_key(record.id)
            self._blobs.write_blob(key, serialize_blob(record.to_json()))
            if is_final and self._is_deleted(record):  # deleted immediately after it finished
                self._blobs.delete_prefix(record.blob_prefix)
            member = _get_backup_member(record.id, is_final=is_final)
            self.remove_member(SortedSet.PENDING_BACKUPS, member)
        except ServiceError as error:
            log.warning("record backup failed; it will be retried", job=record.id, cause=str(error))
            return False
        return True

    def _flush_pending_backups(self) -> None:
        records = []
        for member in self.list_members(SortedSet.PENDING_BACKUPS, math.inf, _BATCH_SIZE):
            with skip_unreadable_record(job_id := member.split()[0]):
                if record := super().get_record(job_id):
                    records.append(record)
                else:
                    self.remove_member(SortedSet.PENDING_BACKUPS, member)
        self._write_pending_backups(records)

    # Restoring from backups

    def _restore_all_jobs(self) -> None:
        keys = self._blobs.list_keys(_INITIAL_RECORDS_PREFIX)
        job_ids = {PurePosixPath(key).stem for key in keys}
        for state in FINISHED_STATES:
            job_ids.difference_update(self.list_ids_in_state(state, math.inf, NO_LIMIT))
        for job_id in job_ids:
            with skip_unreadable_record(job_id):
                self._restore_job(job_id)

    def _restore_expiry_times(self) -> None:
        members = self.list_members(SortedSet.EXPIRING_BLOBS, math.inf, NO_LIMIT)
        backup_keys = set(self._blobs.list_keys(_EXPIRY_RECORDS_PREFIX))
        for key in backup_keys.difference(map(_get_expiry_record_key, members)):
            with contextlib.suppress(FileNotFoundError):  # expired in the meantime
                super().add_member(SortedSet.EXPIRING_BLOBS, *self._blobs.read_blob(key))

    def _restore_job(self, job_id: str) -> JobRecord | None:
        def find_newer_record(stored: JobRecord | None, now: float) -> JobRecord | None:
            if stored is None:
                return self._rebuild_record(job_id, now)
            return None if stored.is_finished else self._read_backup(stored.final_record_key)

        if restored := super().update_record(job_id, find_newer_record):
            log.warning("job restored", job=job_id, state=restored.state)
        return restored or super().get_record(job_id)

    def _rebuild_record(self, job_id: str, now: float) -> JobRecord | None:
        """Return the backup of the final record, or else the initial record, ready to restart."""
        if (record := self._read_initial_record(job_id)) is None:
            return None
        record.discard_progress(now)
        return self._read_backup(record.final_record_key) or record

    def _read_initial_record(self, job_id: str) -> JobRecord | None:
        """Return the backup of the initial record. If the job was deleted, delete the backup."""
        key = _get_initial_record_key(job_id)
        record = self._read_backup(key) if ID_PATTERN.fullmatch(job_id) else None
        if record and self._is_deleted(record):
            self._blobs.delete_blob(key)
            return None
        return record

    def _read_backup(self, key: str) -> JobRecord | None:
        with contextlib.suppress(FileNotFoundError):
            return JobRecord.from_json(self._blobs.read_blob(key))
        return None

    def _is_deleted(self, record: JobRecord) -> bool:
        return not self._blobs.has_blob(record.input_key)
