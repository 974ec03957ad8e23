"""The immutable blobs of collections: their segments, encoders and word vectors."""

import hashlib
import secrets
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from slicewise import WordVectors
from slicewise.retrieval import (
    CollectionSnapshot,
    Encoder,
    LiveSegment,
    deserialize_encoder,
    deserialize_segment,
    deserialize_word_vectors,
    serialize_encoder,
    serialize_segment,
    serialize_word_vectors,
)
from slicewise_service.collections.manifest import (
    TEXT_MODEL_PREFIX,
    CollectionInfo,
    Manifest,
    SegmentEntry,
)
from slicewise_service.storage.blobs import BlobStore
from slicewise_service.storage.migrations import (
    migrate_encoder,
    migrate_segment,
    migrate_word_vectors,
)
from slicewise_service.storage.serialization import serialize_blob


def get_component_key(prefix: str, name: str) -> str:
    is_shared = name.startswith(TEXT_MODEL_PREFIX)
    return f"{name}.safetensors" if is_shared else f"{prefix}/{name}.safetensors"


class SegmentStore:
    """Reads and writes components. One that this process still references is not read again."""

    def __init__(self, blobs: BlobStore) -> None:
        self._blobs, self._read_lock = blobs, threading.RLock()
        self._cache = WeakValueDictionary[str, Any]()

    def _load_component[Component](
        self, prefix: str, name: str, deserialize: Callable[[Any], Component]
    ) -> Component:
        component: Component | None = self._cache.get(name)
        if component is None:
            with self._read_lock:  # otherwise concurrent searches would each read a copy
                key = get_component_key(prefix, name)
                component = self._cache.get(name) or deserialize(self._blobs.read_blob(key))
                self._cache[name] = component
        return component

    def _save_component(self, prefix: str, name: str, component: object, stored: Any) -> None:
        self._blobs.write_blob(get_component_key(prefix, name), serialize_blob(stored))
        self._cache[name] = component

    def load_vectors(self, prefix: str, name: str) -> WordVectors:
        return self._load_component(
            prefix, name, lambda stored: deserialize_word_vectors(migrate_word_vectors(stored))
        )

    def save_vectors(self, prefix: str, vectors: WordVectors, *, is_shared: bool) -> str:
        """Return the component's name. Shared vectors, from a model, are named by their digest."""
        stored = serialize_word_vectors(vectors)
        if not is_shared:
            self._save_component(prefix, name := secrets.token_hex(16), vectors, stored)
            return name
        digest = hashlib.sha256(vectors.table.numpy().data)
        digest.update((stored["tokenizer"] + stored["word_prefix"]).encode())
        name = f"{TEXT_MODEL_PREFIX}/{digest.hexdigest()}"
        if (key := get_component_key(prefix, name)) not in self._blobs.list_keys(TEXT_MODEL_PREFIX):
            self._blobs.write_blob(key, serialize_blob(stored))
        return name

    def load_snapshot(
        self, prefix: str, info: CollectionInfo, manifest: Manifest
    ) -> CollectionSnapshot:
        """Raises FileNotFoundError if a later write has deleted a component."""

        def restore_encoder(stored: dict[str, Any]) -> Encoder:
            name = manifest.vectors_name
            vectors = None if name is None else self.load_vectors(prefix, name)
            return deserialize_encoder(migrate_encoder(stored), info.build_options(), vectors)

        live_segments = []
        for entry in manifest.segments:
            segment = self._load_component(
                prefix, entry.name, lambda stored: deserialize_segment(migrate_segment(stored))
            )
            is_live = np.ones(len(segment.ids), bool)
            is_live[entry.removed_rows] = False
            live_segments.append(LiveSegment(segment, is_live))
        return CollectionSnapshot(
            encoder=self._load_component(prefix, manifest.encoder_name, restore_encoder),
            live_segments=tuple(live_segments),
            next_serial=manifest.next_serial,
            epoch=manifest.epoch,
            change_count=manifest.change_count,
        )

    def save_snapshot(
        self, prefix: str, snapshot: CollectionSnapshot, previous: Manifest
    ) -> Manifest:
        """Write the components that `previous` lacks, and return the new manifest."""
        encoder, stored_names = snapshot.encoder, previous.owned_components
        manifest = previous.model_copy()
        if encoder.fit or not previous.encoder_name:
            manifest.encoder_name = encoder.fit.id if encoder.fit else secrets.token_hex(16)
        if manifest.encoder_name not in stored_names:
            self._save_component(prefix, manifest.encoder_name, encoder, serialize_encoder(encoder))
        for segment in snapshot.segments:
            if segment.name not in stored_names:
                self._save_component(prefix, segment.name, segment, serialize_segment(segment))
        manifest.revision = secrets.token_hex(16)
        manifest.segments = [
            SegmentEntry(name=segment.name, removed_rows=np.flatnonzero(~is_live))
            for segment, is_live in snapshot.live_segments
        ]
        manifest.next_serial, manifest.change_count = snapshot.next_serial, snapshot.change_count
        if snapshot.epoch != previous.epoch:
            manifest.epoch, manifest.tuned_k = snapshot.epoch, {}
        return manifest
