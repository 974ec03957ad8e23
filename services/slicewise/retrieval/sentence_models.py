"""Sentence models, which embed a whole text as one unit vector."""

import hashlib
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from slicewise.core.errors import InputError
from slicewise.core.progress import Progress
from slicewise.retrieval.model_hub import fetch_model_directory, split_revision

_FIELD = "embeddings.sentence_model"
#: No code and no pickles, since loading either could run anything.
_FILE_PATTERNS = ("*.json", "*.txt", "*.model", "*.safetensors")
_BATCH_SIZE = 16
#: The word score covers the rest of a text. With 256, indexing is half as fast and recall is lower.
_MAX_TOKENS = 128
_MAX_CHARACTERS = 32 * _MAX_TOKENS  # a longer text is cut before it is tokenized
_MAX_LOADED_MODELS = 4

_lock = threading.Lock()  # a tokenizer is not thread-safe, and a model is loaded once


def _fetch_directory(model: str | Path) -> Path:
    if not find_spec("sentence_transformers"):
        raise InputError(
            _FIELD, 'needs an optional dependency; run pip install "slicewise[sentence]"'
        )
    hint = (
        "without the Hugging Face hub, copy the model into the cache under HF_HOME, or name a "
        "directory that contains it (for a service, in the setting sentence_models)"
    )
    return fetch_model_directory(model, ["modules.json"], _FILE_PATTERNS, field=_FIELD, hint=hint)


def _get_revision(name: str, directory: Path) -> str:
    """Return a hub model's commit hash, or the digest of a directory's files."""
    if not Path(name).is_dir():
        return directory.name
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _FILE_PATTERNS for path in directory.rglob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@dataclass(frozen=True)
class SentenceModel:
    """A model at one revision, because stored vectors are comparable only with its own."""

    name: str
    revision: str

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}"

    @staticmethod
    def pin_revision(model: str | Path) -> "SentenceModel":
        """Pin "name", "name@revision" or a directory to its current content."""
        name, _ = split_revision(model)
        revision = _get_revision(name, _fetch_directory(model))
        return SentenceModel(str(Path(name).absolute()) if Path(name).is_dir() else name, revision)

    def embed_texts(
        self,
        texts: Sequence[str],
        role: Literal["query", "document"],
        device: torch.device,
        progress: Progress | None = None,
    ) -> np.ndarray:
        """Return float32 unit vectors, shape (len(texts), d), for at least one text."""
        with _lock:
            network = _load_network(self, device)
        encode = network.encode_query if role == "query" else network.encode_document
        # Texts of similar length need little padding.
        order, blocks = np.argsort(list(map(len, texts)), stable=True), []
        for start in range(0, len(texts), _BATCH_SIZE):
            if progress:
                progress(start / len(texts))
            batch = [texts[index][:_MAX_CHARACTERS] for index in order[start : start + _BATCH_SIZE]]
            with _lock:
                blocks.append(encode(batch, normalize_embeddings=True, show_progress_bar=False))
        return np.concatenate(blocks, dtype=np.float32)[order.argsort()]


@lru_cache(_MAX_LOADED_MODELS)
def _load_network(model: SentenceModel, device: torch.device) -> Any:
    directory = _fetch_directory(str(model))
    if _get_revision(model.name, directory) != model.revision:
        message = f"{model.name!r} has changed since the collection was created"
        raise InputError(_FIELD, f"{message}; restore its files, or create a new collection")
    from sentence_transformers import SentenceTransformer  # optional, and slow to import
    from transformers.utils import logging

    has_progress_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()  # it would write to a worker's log
    try:
        network = SentenceTransformer(
            str(directory),
            device=str(device),
            local_files_only=True,
            model_kwargs={"use_safetensors": True},
        )
    except Exception as error:  # each of its many parsers raises another type
        message = f"{model.name!r} cannot be loaded ({type(error).__name__})"
        hint = (
            "it must be a Sentence Transformers model with safetensors weights and no custom code"
        )
        raise InputError(_FIELD, f"{message}; {hint}") from error
    finally:
        if has_progress_bars:
            logging.enable_progress_bar()
    # transformers can leave these uninitialized, which would give wrong vectors without an error.
    for name, buffer in network.named_buffers():
        if name.endswith(".position_ids") and not (buffer.diff() == 1).all():
            raise RuntimeError(f"{model.name!r} was loaded with an invalid {name}")
    if _MAX_TOKENS < (network.max_seq_length or 0) < math.inf:  # a static model has no limit
        network.max_seq_length = _MAX_TOKENS
    return network
