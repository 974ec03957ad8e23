import numpy as np
import pytest
import torch

import slicewise as sw
from slicewise.exact import scans
from tests.support.geometries import GEOMETRIES


@pytest.mark.parametrize("space", ["euclidean", "sphere"])
def test_scans_on_device_certify_the_exact_cost(device, rng, monkeypatch, space):
    x, y = (
        rng.normal(size=(2, 400, 12))
        if space == "euclidean"
        else (GEOMETRIES[space].sample_points(rng, 400) for _ in "xy")
    )
    optimum = sw.distance(x, y, space=space, method="exact").cost.item()
    devices = []

    def run_in_small_blocks(compute, scan_device):
        devices.append(scan_device.type)
        return compute(1 << 15)

    monkeypatch.setattr(scans, "run_with_oom_retry", run_in_small_blocks)
    result = sw.plan(torch.tensor(x).to(device), torch.tensor(y).to(device), space=space)
    assert set(devices) == {result.cost.device.type} != {"cpu"}
    assert result.lower_bound <= optimum <= result.cost.item() * (1 + 1e-12) <= 1.01 * optimum
    assert np.array_equal(result.map_points().cpu(), y[result.columns.cpu()])
