"""What `detect_drift` reports, compared with closed forms and planted drifts."""

import gc
import tracemalloc

import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import slicewise as sw
from benchmarks.drift import sample_mixed_table
from slicewise.drift import problem
from tests.support.geometries import GEOMETRIES

SCALES = np.array([1e-3, 1, 1e3, 1e6, 1])
SHIFTS = np.diag(SCALES)  # each row is one standard deviation in one column


def sample_normal_rows(rng, size):
    """Columns of mixed scales, of which the last is correlated with the second."""
    rows = rng.normal(size=(size, 5))
    rows[:, 4] = 0.9 * rows[:, 1] + 0.19**0.5 * rows[:, 4]
    return rows * SCALES


@pytest.fixture(scope="module")
def normal_model():
    return sw.fit_reference(sample_normal_rows(np.random.default_rng(1), 10_000)).model


@pytest.fixture(scope="module")
def mixed_model():
    return sw.fit_reference(sample_mixed_table(np.random.default_rng(1), 10_000)).model


def list_drifted_columns(drift):
    return [column.name for column in drift.columns if column.drift_detected]


@pytest.mark.slow
def test_p_values_are_uniform_without_drift(rng):
    """Each reference has a sampling error of its own, so the test averages over several."""
    batches, labels = [], np.repeat(np.arange(100), [20, 200] * 50)
    for _ in range(4):
        model = sw.fit_reference(sample_mixed_table(rng, 4000)).model
        table = sample_mixed_table(rng, len(labels)) | {"batch": labels}
        batches += model.detect_drift(table, group_by="batch").batches
    assert stats.kstest([batch.p_value for batch in batches], "uniform").statistic < 0.1
    assert 8 <= sum(batch.drift_detected for batch in batches) <= 34
    assert all(batch.p_value <= batch.columns[0].p_value for batch in batches)


def test_small_reference_does_not_inflate_false_alarms(rng):
    models = [sw.fit_reference(rng.normal(size=(100, 4))).model for _ in range(10)]
    flags = [model.detect_drift(rng.normal(size=(200, 4))).drift_detected for model in models * 15]
    assert sum(flags) <= 12


def test_shift_in_smallest_column_is_named_and_measured(normal_model, rng):
    drift = normal_model.detect_drift(sample_normal_rows(rng, 4000) + 0.5 * SHIFTS[0])
    assert list_drifted_columns(drift) == ["0"]
    assert drift.columns[0].distance == pytest.approx(0.5, abs=0.05)
    assert drift.excess_distance == pytest.approx(0.5 / 5**0.5, rel=0.1)
    assert drift.direction.names[0] == "0"
    assert drift.direction.mean_shift == pytest.approx(0.5, abs=0.06)


def test_distances_match_pot_on_the_scaled_columns(rng):
    reference, batch = rng.normal(5, 3, (512, 2)), rng.normal(6, 4, (256, 2))
    drift = sw.fit_reference(reference).model.detect_drift(batch)
    low, high = np.quantile(reference, [0.1, 0.9], axis=0)
    scales = (high - low) / (2 * stats.norm.ppf(0.9))
    expected = ot.sliced_wasserstein_distance(
        reference / scales, batch / scales, n_projections=4000, seed=0
    )
    assert drift.distance == pytest.approx(expected, rel=0.03)
    actual = [column.distance for column in sorted(drift.columns, key=lambda column: column.name)]
    assert_allclose(actual, ot.wasserstein_1d(reference, batch, p=2) ** 0.5 / scales, rtol=0.03)


def test_scale_is_fixed_by_the_reference(normal_model, rng):
    batch = sample_normal_rows(rng, 500)
    distances = [
        normal_model.detect_drift(batch * [1, 1, factor, 1, 1]).distance for factor in (2, 10, 1e3)
    ]
    assert distances[0] * 1.5 < distances[1] < distances[2] / 1.5


@pytest.mark.parametrize("value", [1e9, -1.7e308])
def test_wild_row_neither_hides_nor_fakes_drift(normal_model, rng, value):
    batch = sample_normal_rows(rng, 200)
    batch[0, 1] = value
    assert not normal_model.detect_drift(batch).drift_detected
    drift = normal_model.detect_drift(batch + 3 * SHIFTS[2], row_scores=True)
    assert list_drifted_columns(drift) == ["2"]
    assert np.isfinite([drift.distance, drift.direction.scale_ratio, *drift.row_scores]).all()


def test_wild_reference_rows_do_not_change_the_scale(rng):
    reference = rng.normal(size=(2000, 2))
    reference[:4, 0] = 1e12
    drift = sw.fit_reference(reference).model.detect_drift(rng.normal([3, 0], size=(500, 2)))
    assert list_drifted_columns(drift) == ["0"]
    assert drift.columns[0].distance == pytest.approx(3, rel=0.15)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[0.0], [-1.7e308, 1.7e308], [0, 1e-310]])
def test_degenerate_reference_gives_finite_results(rng, values):
    model = sw.fit_reference(rng.choice(values, size=(60, 2))).model
    drift = model.detect_drift(rng.normal(size=(30, 2)), row_scores=True)
    assert drift.drift_detected
    assert np.isfinite([drift.distance, *drift.direction.loadings, *drift.row_scores]).all()


def test_excess_distance_does_not_depend_on_batch_size(normal_model, rng):
    def compute_mean_distances(size, shift):
        batches = (sample_normal_rows(rng, size) + shift * SHIFTS[2] for _ in range(30))
        drifts = list(map(normal_model.detect_drift, batches))
        return np.mean([(drift.distance, drift.excess_distance) for drift in drifts], 0)

    small, large = compute_mean_distances(200, 0), compute_mean_distances(5000, 0.2)
    assert small[0] > large[0]
    assert small[1] < large[1] / 2
    assert compute_mean_distances(200, 0.2)[1] == pytest.approx(large[1], rel=0.25)


def test_lost_correlation_is_shown_by_the_direction_alone(normal_model, rng):
    batch = sample_normal_rows(rng, 2000)
    batch[:, 4] = rng.permutation(batch[:, 4])
    drift = normal_model.detect_drift(batch)
    assert drift.drift_detected
    assert list_drifted_columns(drift) == []
    assert set(drift.direction.names[:2]) == {"1", "4"}
    assert_allclose(drift.direction.loadings[:2], [0.5**0.5, -(0.5**0.5)], atol=0.03)
    assert drift.direction.scale_ratio == pytest.approx(0.1**-0.5, rel=0.08)


@pytest.mark.parametrize(
    ("name", "value", "row_count"),
    [
        ("plan", "new", 5),
        ("age", np.nan, 5),
        ("income", np.nan, 60),
        ("plan", "", 50),
        ("age", 999, 8),
    ],
)
def test_new_category_missing_values_and_extremes_are_drift(
    mixed_model, rng, name, value, row_count
):
    table = sample_mixed_table(rng, 500)
    table[name][:row_count] = value
    drift = mixed_model.detect_drift(table)
    assert list_drifted_columns(drift) == [name]
    assert drift.columns[0].new_categories == ["new"] * (value == "new")


def test_categorical_distance_is_root_of_total_variation():
    model = sw.fit_reference({"plan": ["a", "b"] * 2000}).model
    (column,) = model.detect_drift({"plan": ["a"] * 90 + ["b"] * 10}).columns
    assert column.distance == pytest.approx(0.4**0.5, abs=0.01)


def test_row_scores_rank_planted_rows_first(rng):
    model, batch = sw.fit_reference(rng.normal(size=(1000, 80))).model, rng.normal(size=(400, 80))
    batch[[7, 99, 300], [3, 50, 70]] += 9
    scores = model.detect_drift(batch, row_scores=True).row_scores.numpy()
    assert set(np.argsort(-scores)[:3]) == {7, 99, 300}
    assert np.median(scores) < 0.2


def test_reference_and_its_float32_subsets_have_no_drift(rng):
    reference = np.column_stack(
        [rng.normal(size=(1200, 60)), rng.integers(3, size=1200) / 10 + 0.1]
    )
    model = sw.fit_reference(reference).model
    assert model.detect_drift(reference).distance < 1e-9
    for batch in (reference, reference[:600].astype(np.float32), reference[::7]):
        assert model.detect_drift(batch).p_value > 0.1


def test_groups_equal_separate_calls_and_overall_p_value_is_adjusted(normal_model, rng):
    rows, labels = sample_normal_rows(rng, 300), np.tile(["z", "a", "m"], 100)
    rows[labels == "a", 2] += 700
    table = {f"c{index}": column for index, column in enumerate(rows.T)} | {"Site": labels}
    drift = normal_model.detect_drift(table, group_by="site", row_scores=True)
    assert [batch.label for batch in drift.batches] == ["z", "a", "m"]
    for batch in drift.batches:
        expected = normal_model.detect_drift(rows[labels == batch.label], row_scores=True)
        assert (batch.p_value, batch.columns) == (expected.p_value, expected.columns)
        assert_allclose(drift.row_scores[labels == batch.label], expected.row_scores)
    assert (drift.label, drift.p_value) == ("a", 3 * drift.batches[1].p_value)


def test_batch_above_the_row_limit_is_sampled_throughout(normal_model, rng, monkeypatch):
    monkeypatch.setattr(problem, "get_max_rows", lambda _: 500)
    batch = sample_normal_rows(rng, 2000)
    batch[1000:, 2] += 1e3
    batch[-1, 0] = 1
    drift = normal_model.detect_drift(batch, row_scores=True)
    assert (drift.row_count, list_drifted_columns(drift)) == (2000, ["2"])
    assert drift.row_scores.argmax() == 1999


@pytest.mark.parametrize("name", GEOMETRIES)
def test_drift_is_detected_in_every_space(rng, name):
    geometry = GEOMETRIES[name]
    points = np.asarray(geometry.sample_points(rng, 700))
    model = sw.fit_reference(points[:400], space=geometry.space, n_projections=8).model
    batch = points[400:]
    concentrated = batch[np.argsort(batch.reshape(300, -1)[:, -1])[:100]]
    same, different = model.detect_drift(batch), model.detect_drift(concentrated)
    assert same.p_value > 0.01 > different.p_value
    assert different.excess_distance > same.excess_distance


def test_angles_are_compared_modulo_the_period(rng):
    hours = rng.normal(0, 1, 900)
    model = sw.fit_reference(hours[:600], space=sw.Circle(24)).model
    assert not model.detect_drift(hours[600:] % 24).drift_detected
    assert model.detect_drift(hours[600:] + 2).excess_distance == pytest.approx(2, abs=0.2)


def test_saved_model_gives_the_same_result(mixed_model, rng, tmp_path):
    mixed_model.save(tmp_path / "reference.safetensors")
    loaded_model, table = (
        sw.load_model(tmp_path / "reference.safetensors"),
        sample_mixed_table(rng, 50),
    )
    assert loaded_model.columns == mixed_model.columns
    assert loaded_model.detect_drift(table) == mixed_model.detect_drift(table)


def test_memory_does_not_grow_with_the_number_of_batches(normal_model, rng):
    batch = sample_normal_rows(rng, 300)
    normal_model.detect_drift(batch)
    tracemalloc.start()
    for size in range(200, 300):
        normal_model.detect_drift(batch[:size])
    gc.collect()
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 100_000
