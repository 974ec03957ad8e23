import io

import numpy as np
import pytest
from PIL import Image

import slicewise as sw
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.plots.rendering import render_plot
from slicewise_service.storage.blobs.filesystem import FileSystemBlobStore
from slicewise_service.storage.serialization import serialize_blob
from slicewise_service.tasks import certified
from slicewise_service.tasks.task import Checkpoint, StepContext, run_in_process
from tests.support.geometries import GEOMETRIES
from tests.support.tasks import prepare_operation


@pytest.mark.parametrize("operation", ["plan", "distance"])
def test_job_resumed_after_every_step_equals_library(rng, monkeypatch, tmp_path, operation):
    blob_store = FileSystemBlobStore(tmp_path)
    monkeypatch.setattr(certified, "WORK_ITEM_SECONDS", 0)
    monkeypatch.setattr(certified, "_MIN_WORK_TO_SETUP_RATIO", 0)
    x, y = rng.normal(size=(500, 3)), rng.standard_t(2, (450, 3))
    options, state, gaps = {"method": "certified", "tolerance": 1e-4}, None, []
    while True:
        task = prepare_operation(operation, {"x": x, "y": y, **options})
        outcome = task.run_step(state, (), StepContext(report_value=gaps.append))
        if not isinstance(outcome, Checkpoint):
            break
        blob_store.write_blob("state", serialize_blob(outcome.state))
        state = blob_store.read_blob("state")
    expected = getattr(sw, operation)(x, y, **options)
    assert (outcome.cost, outcome.lower_bound) == (expected.cost.item(), expected.lower_bound)
    assert gaps == sorted(gaps, reverse=True)
    assert (len(gaps) > 3, gaps[-1]) == (True, pytest.approx(outcome.gap, abs=1e-8))


@pytest.mark.parametrize("space", ["euclidean", "circle", "sphere"])
def test_plan_returns_interpolation_and_animates_it(rng, space):
    x, y = GEOMETRIES[space].sample_points(rng, 6), GEOMETRIES[space].sample_points(rng, 4)
    payload = {"x": x, "y": y, "space": space, "times": [0.5, 1], "mapped_points": True}
    request, task = (
        OPERATIONS["plan"].request_schema.model_validate(payload),
        prepare_operation("plan", payload),
    )
    result, expected = dict(run_in_process(task)), sw.plan(x, y, space=space)
    assert np.array_equal(result["mapped_points"], expected.map_points())
    assert np.array_equal(result["interpolated_points"][0], expected.interpolate_points(0.5))
    image = render_plot(OPERATIONS["plan"].plot, request, result, "gif")
    assert Image.open(io.BytesIO(image)).n_frames == 25
