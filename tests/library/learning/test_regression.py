"""Kernel ridge regression on measures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import slicewise as sw


def test_regression_matches_kernel_ridge_and_leave_one_out_refits(rng):
    x, targets = list(rng.normal(size=(9, 8, 2))), rng.normal(size=9) + 100
    result = sw.regress(x[:8], targets[:8], regularization=0.1, n_quantiles=8, n_projections=16)
    kernel = sw.kernel(x, bandwidth=result.bandwidths.item(), n_projections=16).kernel.numpy()

    def predict_target(training_indices, index):
        system = np.pad(
            kernel[np.ix_(training_indices, training_indices)]
            + 0.1 * np.eye(len(training_indices)),
            (0, 1),
            constant_values=1,
        )
        system[-1, -1] = 0
        return np.append(kernel[index, training_indices], 1) @ np.linalg.solve(
            system, np.append(targets[training_indices], 0)
        )

    assert result.model.predict(x[8:]).item() == pytest.approx(predict_target(range(8), 8))
    assert_allclose(
        result.predictions,
        [predict_target(np.delete(range(8), index), index) for index in range(8)],
        1e-6,
    )


def test_additional_group_improves_score(rng, tmp_path):
    deviations = rng.uniform(1, 3, (2, 80))
    first_group, second_group = (
        list(rng.normal(size=(80, 200, size)) * group_deviations[:, None, None])
        for size, group_deviations in zip((1, 2), deviations, strict=True)
    )
    targets = deviations.sum(0)
    one_group_result = sw.regress(first_group[:60], targets[:60])
    two_group_result = sw.regress(
        first_group[:60], targets[:60], more_xs=[second_group[:60]], n_projections=8
    )
    assert one_group_result.score < 0.7 < 0.9 < two_group_result.score
    two_group_result.model.save(tmp_path / "model")
    predictions = sw.load_model(tmp_path / "model").predict(
        first_group[60:], more_xs=[second_group[60:]]
    )
    assert np.abs(predictions.numpy() - targets[60:]).mean() < 0.2
    with pytest.raises(sw.InputError, match="more_xs has 0 groups, but the model expects 1"):
        two_group_result.model.predict(first_group)


def test_regress_classifies_measures_on_sphere():
    labels, distributions = (
        ["tight", "wide"] * 10,
        [sw.VonMisesFisher([0, 0, 1], k) for k in (20, 3)],
    )
    x = [sw.sample(distributions[index % 2], 30, seed=index).points for index in range(20)]
    result = sw.regress(x[:14], labels[:14], space="sphere", n_projections=16)
    assert (result.score, result.model.predict(x[14:])) == (1, labels[14:])


def test_outlier_measure_does_not_reduce_accuracy(rng):
    means = rng.normal(size=30)
    x = [*(mean + np.arange(3) for mean in means), [1e40]]
    result = sw.regress(x, [*means, 0])
    assert_allclose(result.model.predict([0.3 + np.arange(3)]), 0.3, atol=0.01)
