"""Upgrades data that earlier versions stored. Migrations use stored keys, not attribute names."""

from typing import Any

from slicewise_service.errors import InternalError

JOB_RECORD_FORMAT = 2
COLLECTION_FORMAT = 2


def build_format_error(stored_format: object, latest_format: int, subject: str) -> InternalError:
    return InternalError(
        f"{subject} has format {stored_format}, but this version of slicewise reads formats up to "
        f"{latest_format}; upgrade slicewise"
    )


def migrate_job_record(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stored job record in `JOB_RECORD_FORMAT`.

    Raises:
        InternalError: If its format is unknown.
    """
    if stored.get("format") == 1:
        stored = _migrate_job_record_1_to_2(stored)
    if stored.get("format") != JOB_RECORD_FORMAT:
        raise build_format_error(stored.get("format"), JOB_RECORD_FORMAT, f"job {stored.get('id')}")
    return stored


def _migrate_job_record_1_to_2(stored: dict[str, Any]) -> dict[str, Any]:
    """In format 1 a job was a single work item, and each attempt was one lease."""
    lease_id, work_item = stored["attempts"], {"crashes": stored["crashes"]}
    lease = work_item | {"worker": stored["worker"], "until": stored["due"]}
    fields_by_state: dict[str, dict[str, Any]] = {
        "queued": {"returned": [work_item] if lease_id else []},
        "running": {"leases": {lease_id: lease}},
        "succeeded": {"result": lease_id},
    }
    # Its request digest cannot be recomputed, so its idempotency key now matches by operation only.
    fingerprint = stored["fingerprint"] and f"{stored['operation']}:"
    updated_fields = {"format": 2, "claims": lease_id, "fingerprint": fingerprint}
    return stored | updated_fields | fields_by_state.get(stored["state"], {})


def migrate_collection_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stored manifest in `COLLECTION_FORMAT`.

    Raises:
        InternalError: If its format is unknown.
    """
    if stored["format"] not in (1, COLLECTION_FORMAT):
        raise build_format_error(stored["format"], COLLECTION_FORMAT, "the collection")
    return stored | {"format": COLLECTION_FORMAT}  # format 1 only lacks fields that have defaults


def migrate_word_vectors(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 0.3.0 used no word prefix, and queries must be tokenized like stored documents."""
    return {"word_prefix": ""} | stored if "tokenizer" in stored else stored


def migrate_encoder(stored: dict[str, Any]) -> dict[str, Any]:
    """A collection of version 0.3.0 keeps its tokenization and its ranking, and stores no text."""
    text_options = {"store_text": False, "expand_negations": False, "rerank": "wmd"}
    return text_options | {"sentence_model": None} | stored


def migrate_segment(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 0.3.0 stored no texts, metadata or sentence vectors."""
    absent = [None] * len(stored["ids"])
    return {"texts": absent, "metadata": absent, "sentence_vectors": None} | stored
