"""The `cohort` operation, against the library and closed forms."""

import numpy as np
import pytest

import slicewise as sw
from slicewise import InputError
from slicewise_service.readers.dispatch import ReadOptions, read_file
from slicewise_service.schemas.sample_sheets import SampleSheet
from slicewise_service.storage.serialization import (
    deserialize_blob,
    read_from_buffer,
    serialize_blob,
)
from slicewise_service.tasks import iterative, tiling
from slicewise_service.tasks.task import Checkpoint, StepContext
from tests.support.tasks import prepare_operation, run_operation


def test_map_recovers_the_shifts_of_one_cloud(rng):
    """Along an orthonormal basis, a shift by v is at the distance ‖v‖ / √2."""
    cloud, shifts = rng.normal(size=(20, 2)), rng.normal(size=(9, 2)) * 0.1
    shifts += np.array([[0, 0], [3, 0], [0, 9]])[np.arange(9) % 3]
    request = {"measures": list(cloud + shifts[:, None]), "groups": [*"abc"] * 3, "steps": 60}
    result = run_operation("cohort", request)
    coordinates = result["coordinates"]
    expected = np.linalg.norm(shifts[:, None] - shifts, axis=2) / 2**0.5
    np.testing.assert_allclose(result["distances"], expected, atol=1e-9)
    np.testing.assert_allclose(
        np.linalg.norm(coordinates[:, None] - coordinates, axis=2), expected, atol=1e-6
    )
    assert sum(result["explained_variance_ratio"]) == pytest.approx(1)
    assert np.count_nonzero(np.diff(np.array(result["order"]) % 3)) == 2
    for index, barycenter in enumerate(result["barycenters"]):
        assert (barycenter["group"], barycenter["size"]) == ("abc"[index], 3)
        assert sw.distance(barycenter["points"], cloud + shifts[index::3].mean(0)).distance < 1e-2


def test_identical_samples_have_a_map_of_zeros():
    result = run_operation("cohort", {"measures": [[1, 2]] * 3})
    assert (result["coordinates"].tolist(), result["groups"]) == ([[0, 0]] * 3, ["all"] * 3)


def test_cohort_resumes_from_every_stored_checkpoint(rng, monkeypatch):
    request = {"measures": list(rng.normal(size=(4, 30, 2))), "groups": [*"abab"], "steps": 4}
    expected = run_operation("cohort", request)
    monkeypatch.setattr(iterative, "WORK_ITEM_SECONDS", 0)
    monkeypatch.setattr(tiling, "TILE_SECONDS", 1e-4)
    outcome, fractions, tile_count = Checkpoint(None, 0, (0, 0)), [], 0
    while isinstance(outcome, Checkpoint):
        stored = bytearray(serialize_blob(outcome.state))
        state, task = (
            deserialize_blob("", read_from_buffer(stored), "load"),
            prepare_operation("cohort", request),
        )
        tiles = [task.run_tile(state, index, None) for index in range(outcome.tile_count)]
        fractions, tile_count = [*fractions, *outcome.progress], tile_count + len(tiles)
        outcome = task.run_step(state, tiles, StepContext())
    assert tile_count
    assert len(fractions) > 12
    assert fractions == sorted(fractions)
    np.testing.assert_allclose(outcome.distances, expected["distances"], atol=1e-12)
    np.testing.assert_array_equal(
        outcome.barycenters[1].points, expected["barycenters"][1]["points"]
    )


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"measures": [[0]]}, "expected 2 to 1,000"),
        ({"measures": [[0], [1]], "groups": ["a"]}, "there are 2 samples"),
        ({"measures": [[0]] * 51, "groups": list(map(str, range(51)))}, "the limit is 50"),
        ({"measures": [[0], [[1, 2]]]}, r"measures\[1\].* measures\[0\]"),
        ({"measures": [[0], [1]], "sample_sheet": {"dataset": "d"}}, "these have none"),
    ],
)
def test_invalid_cohort_is_rejected(request_, message):
    with pytest.raises(ValueError, match=message):
        run_operation("cohort", request_)


def read_groups(content, labels):
    dataset = read_file(content.encode(), ReadOptions(), 10**6, 10**8)
    return SampleSheet(dataset="").read_groups(dataset, labels)


def test_sheet_matches_names_without_case_directory_or_suffix():
    content = "age,arm,file\n3,x,data/B.CSV\n3,y,a\n4,x,c\n"
    assert read_groups(content, ["a.csv", "b.csv"]) == ["y", "x"]
    assert read_groups("file,arm,n\nx/a,p,1\ny/a,q,2\nz,q,3\n", ["y/a", "x/a"]) == ["q", "p"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,arm,n\na,x,1\nA.csv,y,2\nb,y,3\n", "lists 'A.csv' twice"),
        ("name,arm,n\na,x,1\nc,y,2\n", "has no row for 'b'"),
        ("name,arm,sex,n\na,x,f,1\nb,y,f,2\nc,y,m,3\n", "choose from 'arm', 'sex'"),
        ("name,group,n\na,x,1\nb,,2\n", "empty cell at line 3"),
    ],
)
def test_ambiguous_sheet_is_rejected(content, message):
    with pytest.raises(InputError, match=message):
        read_groups(content, ["a", "b"])
