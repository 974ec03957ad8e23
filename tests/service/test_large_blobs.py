"""Streamed blobs, lazy arrays and mapped files, against the safetensors package and NumPy."""

import io
import os

import numpy as np
import orjson
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from slicewise_service.cost_model import comparisons
from slicewise_service.errors import InternalError
from slicewise_service.readers.dispatch import ReadOptions
from slicewise_service.readers.mapped_files import read_open_file
from slicewise_service.storage import lazy_array
from slicewise_service.storage.blobs.filesystem import FileSystemBlobStore
from slicewise_service.storage.lazy_array import LazyArray, iterate_npy
from slicewise_service.storage.serialization import BlobStream, serialize_blob
from slicewise_service.tasks.task import StepContext, run_in_process
from tests.support.tasks import prepare_operation, run_operation


@pytest.fixture(autouse=True)
def _use_small_blocks(monkeypatch):
    monkeypatch.setattr(lazy_array, "_BLOCK_BYTES", 1000)


def test_blob_has_the_bytes_that_safetensors_writes(rng):
    codes = ["?", "u1", "i1", "f8", "i2", "u2", "f2", "i4", "u4", "f4", "i8", "u8", ">f4"]
    arrays = [rng.integers(0, 9, (3, 211)).astype(code) for code in codes]
    arrays += [np.array(2.5), np.empty((0, 3)), rng.random((40, 50)).T]
    content = [{"$array": str(index)} for index in range(len(arrays))]
    expected = safetensors.numpy.save(
        {str(index): np.require(array, None, "C") for index, array in enumerate(arrays)},
        {"slicewise": orjson.dumps({"format": 1, "content": content}).decode()},
    )
    assert serialize_blob(arrays) == expected
    assert len(BlobStream(arrays)) == len(expected)


def test_lazy_and_mapped_arrays_outlive_their_blob(tmp_path, rng):
    blobs, array = FileSystemBlobStore(tmp_path), rng.random((500, 40))
    blobs.write_blob("name", BlobStream({"large": array, "small": array[0]}))
    lazy, mapped = blobs.read_blob("name", arrays="lazy"), blobs.map_blob("name")
    blobs.delete_blob("name")
    assert (type(lazy["large"]), type(lazy["small"])) == (LazyArray, np.ndarray)
    np.testing.assert_array_equal(lazy["large"][7:300], array[7:300])
    np.testing.assert_array_equal(np.load(io.BytesIO(b"".join(iterate_npy(lazy["large"])))), array)
    np.testing.assert_array_equal(mapped["large"], array)


def test_truncated_blob_is_an_error(tmp_path):
    blobs = FileSystemBlobStore(tmp_path)
    blobs.write_blob("name", serialize_blob(np.ones(100))[:-8])
    with pytest.raises(InternalError, match="truncated"):
        blobs.read_blob("name")


def test_sweep_deletes_only_old_temporary_files(tmp_path):
    blobs = FileSystemBlobStore(tmp_path)
    blobs.write_blob("datasets/lab/a.safetensors", b"1")
    (tmp_path / "datasets/lab/.hidden").touch()
    (leftover := tmp_path / "datasets/lab" / f".{'a1' * 16}").touch()
    os.utime(leftover, (0, 0))  # as a new hard link to an old file has
    blobs.delete_temporary_files(3600)
    assert leftover.exists()
    blobs.delete_temporary_files(0)
    assert {path.name for path in leftover.parent.iterdir()} == {".hidden", "a.safetensors"}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("code", "expected_code"), [("f2", "f4"), (">f4", "f4"), ("i2", "f8")])
@pytest.mark.parametrize("order", "CF")
def test_mapped_npy_is_converted(tmp_path, rng, lazy, code, expected_code, order):
    np.save(path := tmp_path / "x.npy", array := (9 * rng.random((300, 7))).astype(code, order))
    with path.open("rb") as file:
        values = read_open_file(file, ReadOptions(), 1, 1, lazy=lazy).values
    np.testing.assert_array_equal(np.asarray(values), array.astype(expected_code), strict=True)


def test_mapped_safetensors_needs_no_memory(tmp_path):
    safetensors.torch.save_file({"x": (tensor := torch.rand(300, 7))}, path := tmp_path / "x")
    with path.open("rb") as file:
        dataset = read_open_file(file, ReadOptions(), 1, 1)
    np.testing.assert_array_equal(dataset.get_numeric_columns([0], "x"), tensor)


@pytest.mark.parametrize("has_y", [False, True])
@pytest.mark.parametrize("options", [{}, {"intervals": True}, {"standardize": True, "p": 1}])
def test_matrix_streamed_from_tiles_equals_single_step(monkeypatch, rng, has_y, options):
    clouds = [rng.random((size, 3)) for size in rng.integers(5, 30, 150)]
    request = {"x": clouds, "y": clouds[:120] if has_y else None, "n_projections": 2000} | options
    expected = run_operation("distance-matrix", request)
    monkeypatch.setattr(comparisons, "_MAX_BAND_VALUES", 5000 * (1 + 3 * ("intervals" in options)))
    task = prepare_operation("distance-matrix", request)
    actual = run_in_process(task, StepContext(accepts_lazy_arrays=True)).model_dump()
    assert isinstance(actual["distances"], LazyArray)
    for name in ("distances", "standard_errors", "intervals")[: 3 if "intervals" in options else 1]:
        values = np.concatenate(list(lazy_array.iterate_blocks(actual[name])))
        np.testing.assert_allclose(values, expected[name], rtol=1e-6, atol=1e-9)
    assert isinstance(run_operation("distance-matrix", request)["distances"], np.ndarray)
