import numpy as np
import ot
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import slicewise as sw
from tests.support.oracles import compute_pot_distance, normalize_weights

# Multiples of 1/4 produce many ties, in the values and in the cumulative weights.
VALUES = st.integers(-12, 12).map(lambda k: k / 4)
# From p = 4, directions depend on the data, so separate calls do not share them.
ORDERS = st.sampled_from([1, 1.25, 2, 3.75])


@st.composite
def generate_measures(draw, count):
    d, dtype = draw(st.integers(1, 4)), draw(st.sampled_from([np.float32, np.float64]))
    sizes = [draw(st.integers(1, 40)) for _ in range(count)]
    clouds = [draw(arrays(dtype, (n, d), elements=VALUES)) for n in sizes]
    counts = [st.none() | arrays(int, n, elements=st.integers(0, 3)).filter(any) for n in sizes]
    return clouds, [draw(weights) for weights in counts]


def compute_pair_distance(clouds, weights, i, j, **options):
    result = sw.distance(
        clouds[i], clouds[j], x_weights=weights[i], y_weights=weights[j], **options
    )
    return result.distance.item()


@given(generate_measures(2), ORDERS)
def test_distance_matches_pot(measures, p):
    (x, y), (a, b) = measures
    directions = sw.draw_directions(x.shape[1], n_projections=11)
    expected = compute_pot_distance(x, y, directions, a, b, p) ** p
    assert_allclose(
        compute_pair_distance(*measures, 0, 1, p=p, n_projections=11) ** p, expected, 2e-5, 1e-9
    )


@given(generate_measures(3), ORDERS)
def test_distance_is_a_metric_and_matches_distance_matrix(measures, p):
    matrix = np.array(
        [[compute_pair_distance(*measures, i, j, p=p) for j in range(3)] for i in range(3)]
    )
    assert not matrix.diagonal().any()
    assert_allclose(matrix, matrix.T, 1e-5, 1e-6)
    assert matrix[0, 2] <= matrix[0, 1] + matrix[1, 2] + 1e-5
    assert_allclose(
        sw.distance_matrix(measures[0], x_weights=measures[1], p=p).distances, matrix, 1e-5, 1e-6
    )


@given(generate_measures(2), ORDERS)
def test_distance_is_at_most_wasserstein_distance(measures, p):
    (x, y), (a, b) = measures
    costs = np.linalg.norm(x[:, None].astype(float) - y, axis=-1) ** p
    exact = ot.emd2(normalize_weights(a, len(x)), normalize_weights(b, len(y)), costs) ** (1 / p)
    assert compute_pair_distance(*measures, 0, 1, p=p) <= exact + 1e-5


@given(generate_measures(1), st.randoms())
def test_distance_is_invariant_to_point_order(measures, random):
    (x,), (a,) = measures
    order = random.sample(range(len(x)), len(x))
    permuted_weights = None if a is None else a[order]
    assert sw.distance(x, x[order], x_weights=a, y_weights=permuted_weights).distance < 1e-14
