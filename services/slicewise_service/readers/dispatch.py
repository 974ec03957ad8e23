"""Detects a file's format from its first bytes, and calls the reader for that format."""

import gzip
import io
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from bs4 import UnicodeDammit
from pydantic import BaseModel, Field

from slicewise import InputError
from slicewise.retrieval import is_word_vector_file, read_word_vectors
from slicewise_service.errors import ServiceError
from slicewise_service.readers.array_files import (
    NPY_MAGIC,
    is_safetensors,
    read_npy,
    read_npz,
    read_safetensors,
)
from slicewise_service.readers.csv.reader import read_csv
from slicewise_service.readers.dataset import Dataset
from slicewise_service.readers.json import JSON_START, Orient, read_json
from slicewise_service.readers.meshes import find_mesh_reader, read_mesh
from slicewise_service.readers.number_parsing import DecimalMark
from slicewise_service.readers.parquet import read_parquet
from slicewise_service.readers.pts import PTS_START, read_pts
from slicewise_service.readers.size_budget import SizeBudget
from slicewise_service.readers.xlsx import read_xlsx

_PARQUET_MAGIC, _ZIP_MAGIC = b"PAR1\x15", b"PK\x03\x04"
_FORMAT_HINT = "send CSV, TSV, xlsx, Parquet, JSON, npy, npz, safetensors or a mesh"


class ReadOptions(BaseModel):
    """Options that resolve an ambiguous file. Each is detected by default."""

    header: bool | None = Field(None, description="Whether the first row has the column names.")
    decimal: DecimalMark | None = Field(None, description="The decimal mark of numbers in text.")
    sheet: str | None = Field(None, description="The name of the xlsx sheet to read.")
    orient: Orient | None = Field(
        None,
        description="For nested JSON objects, whether the outer keys are the columns or the index.",
    )


def has_binary_arrays(head: bytes) -> bool:
    """Whether a file that starts with `head` is npy, npz, Parquet or safetensors."""
    is_npz = head.startswith(_ZIP_MAGIC) and b".npy" in head  # the name of its first member
    return is_npz or head.startswith((NPY_MAGIC, _PARQUET_MAGIC)) or is_safetensors(head)


def read_file(
    data: bytes,
    options: ReadOptions,
    max_decompressed_bytes: int,
    max_memory_bytes: float = math.inf,
) -> Dataset:
    """Parse a file of any supported format, which may be gzipped.

    Raises:
        InputError: If the file is invalid or ambiguous.
        LimitExceededError: If it exceeds `max_decompressed_bytes`, or if the estimated memory to
            parse it exceeds `max_memory_bytes`.
    """
    budget = SizeBudget(max_decompressed_bytes, max_memory_bytes)
    with translate_parser_errors():
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(budget.remaining_bytes + 1)
            budget.consume_bytes(len(data))
        return _read_binary(data, options, budget) or _read_text(data, options, budget)


@contextmanager
def translate_parser_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, ServiceError, MemoryError):
        raise
    except Exception as error:  # the parsing libraries raise many types for a corrupt file
        raise InputError("body", f"is corrupt or truncated: {str(error)[:200]}") from error


def _read_binary(data: bytes, options: ReadOptions, budget: SizeBudget) -> Dataset | None:
    """Read a binary format or a mesh. Return None if `data` is neither."""
    if data.startswith(NPY_MAGIC):
        return read_npy(data, options.decimal)
    if data.startswith(_PARQUET_MAGIC):
        return read_parquet(data, options.decimal, budget)
    if is_safetensors(data):
        return read_safetensors(data)
    if mesh_reader := find_mesh_reader(data):
        return read_mesh(data, mesh_reader, budget)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        reason = "is an xls file or an encrypted workbook; save it as xlsx without a password"
        raise InputError("body", reason)
    if not data.startswith(_ZIP_MAGIC):
        return None
    archive = zipfile.ZipFile(io.BytesIO(data))
    # zipfile never reads more than a member's declared size.
    budget.consume_bytes(sum(member.file_size for member in archive.infolist()))
    if "[Content_Types].xml" in archive.namelist():
        return read_xlsx(data, options.header, options.decimal, options.sheet, budget)
    if all(name.endswith(".npy") for name in archive.namelist()):
        return read_npz(archive, options.decimal)
    raise InputError("body", f"is a zip archive that is neither xlsx nor npz; {_FORMAT_HINT}")


def _read_text(data: bytes, options: ReadOptions, budget: SizeBudget) -> Dataset:
    is_json = JSON_START.match(data[:200].decode("latin-1"))
    has_table_options = options.header is not None or options.decimal is not None
    if not has_table_options and not is_json and is_word_vector_file(data):
        return _read_word_vector_table(data)
    # A byte-order mark takes precedence over these encodings, which are tried in order.
    # Statistical detection is unreliable for short numeric files.
    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""
    if text.count("\0") > len(text) / 10:  # an occasional NUL in a label is accepted
        raise InputError("body", f"is neither text nor a supported binary format; {_FORMAT_HINT}")
    if JSON_START.match(text):
        return read_json(text, options.decimal, options.orient, budget)
    if not options.header and PTS_START.match(text):
        return read_pts(text, options.decimal, budget)
    return read_csv(text, options.header, options.decimal, budget)


def _read_word_vector_table(data: bytes) -> Dataset:
    """Return a table with the words in column 0, and their vectors in the other columns."""
    words, vectors = read_word_vectors(data, "body")
    values = np.concatenate([np.full((len(words), 1), np.nan, vectors.dtype), vectors], 1)
    indices = np.arange(len(words))
    return Dataset(
        values, row_numbers=indices + 1, categories={"0": words}, category_codes={"0": indices}
    )
