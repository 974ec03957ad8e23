import copy

import numpy as np
import pytest
import torch

import slicewise as sw


def test_loss_recovers_translation_with_one_direction_per_step(rng):
    x, shift = torch.tensor(rng.normal(size=(50, 4))), torch.zeros(4, requires_grad=True)
    loss, optimizer = sw.SlicedWassersteinLoss(n_projections=1), torch.optim.SGD([shift], 0.4)
    for _ in range(80):
        optimizer.zero_grad()
        loss(x + shift, x + torch.arange(4)).backward()
        optimizer.step()
    np.testing.assert_allclose(shift.detach(), range(4), atol=0.01)


def test_loss_resumes_from_state_dict_and_is_deterministic_in_eval_mode(rng):
    x, y = torch.tensor(rng.normal(size=(2, 20, 3))).float()
    loss, resumed = sw.SlicedWassersteinLoss(root=True), sw.SlicedWassersteinLoss(root=True)
    first = loss(x, y)
    resumed.load_state_dict(copy.deepcopy(loss.state_dict()))
    assert first != loss(x, y) == resumed(x, y)
    with torch.autocast("cpu"):
        actual = loss.eval()(x, y)
    assert actual == sw.distance(x, y).distance


@pytest.mark.parametrize("space", ["euclidean", "sphere", "poincare"])
def test_loss_in_high_dimensions_is_unbiased_and_resumes(rng, space):
    x, y = torch.nn.functional.normalize(torch.tensor(rng.normal(size=(2, 12, 20))), dim=2)
    x, y = (x, y) if space == "sphere" else (x / 2, y / 3)
    loss, resumed = (sw.SlicedWassersteinLoss(space=space, n_projections=8) for _ in range(2))
    values = [loss(x, y).item() for _ in range(407)]
    expected = sw.distance(x, y, space=space, n_projections=20_000).cost.item()
    assert len(set(values)) == len(values)
    assert abs(np.mean(values) - expected) < 4 * np.std(values) / np.sqrt(len(values))
    resumed.load_state_dict(loss.state_dict())
    assert loss(x, y) == resumed(x, y)


def test_loss_in_high_dimensions_has_variance_of_new_frames(rng):
    x = torch.tensor(rng.normal(size=(10, 32)))
    y = x + 3 * torch.eye(32)[0]  # a difference along one axis is the worst case for a shuffle
    loss = sw.SlicedWassersteinLoss(n_projections=16)
    # The cost is 9 / 16 times the squared length of an axis in a random subspace: Beta(8, 8).
    assert np.std([loss(x, y) for _ in range(640)]) == pytest.approx(9 / 16 / 68**0.5, rel=0.15)
