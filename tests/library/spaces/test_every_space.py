"""Properties that hold in every space."""

import numpy as np
import ot
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import slicewise as sw
from tests.support.geometries import GEOMETRIES, sample_covariances
from tests.support.oracles import compute_circle_cost, compute_lp_cost, normalize_weights

FEW_DIRECTIONS = {"n_projections": 11}


@pytest.fixture(params=GEOMETRIES)
def geometry(request):
    return GEOMETRIES[request.param]


@pytest.fixture
def clouds(geometry, rng):
    return [geometry.sample_points(rng, n) for n in (6, 6, 9)]


def compute_wasserstein(geometry, x, y, a=None, b=None, p=2):
    costs = (
        np.array([[geometry.compute_distance(first, second) for second in y] for first in x]) ** p
    )
    return ot.emd2(normalize_weights(a, len(x)), normalize_weights(b, len(y)), costs) ** (1 / p)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("p", [1, 2, 2.6])
def test_slice_costs_match_linear_program(geometry, clouds, rng, p):
    space = geometry.space
    slices = [
        sw.project(cloud, space=space, **FEW_DIRECTIONS).coordinates.numpy() for cloud in clouds
    ]
    solve = (
        (lambda *args: compute_circle_cost(*args, space.length_unit))
        if space.is_circular
        else compute_lp_cost
    )
    for j, a, b in ((1, None, None), (2, None, None), (2, [1, 0, 2, 5, 1, 1], rng.random(9))):
        expected = np.mean(
            [solve(u, v, a, b, p) for u, v in zip(slices[0], slices[j], strict=True)]
        )
        options = {"x_weights": a, "y_weights": b, "space": space, "p": p, **FEW_DIRECTIONS}
        assert_allclose(sw.distance(clouds[0], clouds[j], **options).cost, expected, 1e-9)
        float32_result = sw.distance(clouds[0], clouds[j], precision="float32", **options)
        assert_allclose(float32_result.cost, expected, 1e-4)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("p", [1, 2, 3.5])
def test_distance_is_a_metric_and_matches_distance_matrix(geometry, clouds, p):
    options = {"space": geometry.space, "p": p, **FEW_DIRECTIONS}
    table = np.array([[sw.distance(x, y, **options).distance for y in clouds] for x in clouds])
    assert not table.diagonal().any()
    assert_allclose(table, table.T, 1e-12)
    assert (table[:, None] <= table[:, :, None] + table + 1e-12).all()
    assert_allclose(sw.distance_matrix(clouds, **options).distances, table, 1e-12)
    assert sw.distance(clouds[2], clouds[2][::-1], **options).distance < 1e-14
    weights = np.zeros((3, 21))
    weights[np.repeat([0, 1, 2], [6, 6, 9]), np.arange(21)] = 1
    shared = sw.SharedSupport(np.concatenate(clouds), weights)
    assert_allclose(sw.distance_matrix(shared, **options).distances, table, 1e-11)


def test_distance_is_invariant_under_isometry_with_exported_directions(geometry, clouds, rng):
    (map_points, map_directions), (x, _, y), space = (
        geometry.sample_isometry(rng),
        clouds,
        geometry.space,
    )
    directions = map_directions and map_directions(
        sw.project(x, space=space, **FEW_DIRECTIONS).directions.numpy()
    )
    transformed = sw.distance(map_points(x), map_points(y), space=space, directions=directions)
    assert_allclose(
        transformed.distance, sw.distance(x, y, space=space, **FEW_DIRECTIONS).distance, 1e-10
    )


@pytest.mark.parametrize("p", [1, 2, 3])
def test_exact_method_matches_wasserstein_and_bounds_sliced_distances(geometry, clouds, rng, p):
    (x, _, y), a, options = clouds, rng.random(6), {"space": geometry.space, "p": p}
    true_distance = compute_wasserstein(geometry, x, y, a, p=p)
    assert_allclose(
        sw.distance(x, y, x_weights=a, method="exact", **options).distance, true_distance, 1e-9
    )
    matrix = sw.distance_matrix([x, y, x], x_weights=[a, None, a], method="exact", **options)
    assert_allclose(matrix.distances[0], [0, true_distance, 0], 1e-9)
    mean, maximum = (
        sw.distance(x, y, x_weights=a, aggregate=aggregate, **options).distance
        for aggregate in ("mean", "max")
    )
    assert mean <= maximum * (1 + 1e-12)
    assert not geometry.is_bounded_by_wasserstein or maximum <= true_distance * (1 + 1e-9)


def test_max_aggregate_exceeds_sampled_directions_and_returns_maximizer(geometry, rng):
    x, y, space = geometry.sample_points(rng, 30), geometry.sample_points(rng, 25), geometry.space
    actual = sw.distance(x, y, space=space, aggregate="max")
    if space.kind != "circle":
        single_slice = sw.distance(x, y, space=space, directions=actual.direction[None])
        assert_allclose(single_slice.distance, actual.distance, 1e-9)
        many_directions = sw.project(x, space=space, n_projections=3000, seed=1).directions
        sampled = sw.distance(x, y, space=space, directions=many_directions, aggregate="max")
        assert sampled.distance <= actual.distance * 1.03


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(
    "options", [FEW_DIRECTIONS, FEW_DIRECTIONS | {"p": 1.5}, {"method": "exact", "p": 3}], ids=str
)
def test_gradients_match_finite_differences(geometry, rng, options):
    inputs = [
        geometry.sample_points(rng, 4),
        geometry.sample_points(rng, 5),
        *(rng.random(n) + 0.2 for n in (4, 5)),
    ]

    def compute_cost(x, y, a, b):
        return sw.distance(x, y, x_weights=a, y_weights=b, space=geometry.space, **options).cost

    tensors = [torch.tensor(array, requires_grad=True) for array in inputs]
    for index, gradient in enumerate(torch.autograd.grad(compute_cost(*tensors), tensors)):
        perturbation = 1e-6 * rng.normal(size=gradient.shape)
        plus, minus = (
            [*inputs[:index], inputs[index] + s * perturbation, *inputs[index + 1 :]]
            for s in (1, -1)
        )
        assert_allclose(
            (gradient.numpy() * perturbation).sum(),
            (compute_cost(*plus) - compute_cost(*minus)) / 2,
            2e-5,
            1e-14,
        )


def test_matrix_gradients_match_pair_gradients(geometry, clouds):
    tensors = [torch.tensor(cloud, requires_grad=True) for cloud in clouds]
    options = {"space": geometry.space, **FEW_DIRECTIONS}
    full = sw.distance_matrix(tensors, **options).distances[0].sum()
    pairwise_total = sum(
        sw.distance(tensors[0], second, **options).distance for second in tensors[1:]
    )
    for actual, expected in zip(
        *(torch.autograd.grad(v, tensors) for v in (full, pairwise_total)), strict=True
    ):
        assert_allclose(actual, expected, 1e-8, 1e-12)


def test_exp_follows_geodesics_at_unit_frame_speed(geometry, rng):
    space, x = geometry.space, torch.tensor(geometry.sample_points(rng, 5))
    components = 0.4 * torch.tensor(rng.normal(size=(5, space.get_dimension(x.shape[1:]))))
    half, end = (
        space.exp(x, space.tangent_from_frame(x, t * components)).numpy() for t in (0.5, 1)
    )
    lengths = components.norm(dim=1) / (2 * np.pi if space.kind == "sphere" else 1)
    for start, stop, fraction in ((x.numpy(), end, 1), (x.numpy(), half, 0.5), (half, end, 0.5)):
        assert_allclose(list(map(geometry.compute_distance, start, stop)), fraction * lengths, 1e-8)
    assert_allclose(space.exp(x, 0 * x) % 24, x % 24, atol=1e-12)


@pytest.mark.parametrize("base_count", [1, 5])
def test_log_inverts_exp_and_geodesic_distance_matches_oracle(geometry, rng, base_count):
    space = geometry.space
    x, y = (torch.tensor(geometry.sample_points(rng, n)) for n in (base_count, 5))
    vectors, bases = space.log(x, y), x.expand_as(y).contiguous()
    assert vectors.shape == y.shape
    assert space.geodesic_distance(space.exp(bases, vectors), y).max() < 1e-9
    expected = np.array(list(map(geometry.compute_distance, bases.numpy(), y.numpy())))
    assert_allclose(space.geodesic_distance(x, y), expected, 1e-8)
    midpoints = space.exp(bases, vectors / 2)
    assert_allclose(space.geodesic_distance(x, midpoints), expected / 2, 1e-8)
    assert_allclose(space.log(x, midpoints), vectors / 2, 1e-7, 1e-9)


def test_riemannian_gradient_step_on_half_squared_distance_reaches_target(geometry, rng):
    space, (x, y) = geometry.space, torch.tensor(geometry.sample_points(rng, 2)).split(1)
    cost = sw.distance(x.requires_grad_(), y, space=space, method="exact").cost
    (gradient,) = torch.autograd.grad(cost * ((2 * np.pi) ** 2 if space.kind == "sphere" else 1), x)
    end = space.exp(x.detach(), -space.riemannian_gradient(x, gradient) / 2)
    assert geometry.compute_distance(end[0].numpy(), y[0].numpy()) < 1e-6


def test_wrapped_normal_has_expected_variance(geometry, rng):
    space, (mean,) = geometry.space, geometry.sample_points(rng, 1)
    points = sw.sample(sw.WrappedNormal(mean, 0.04), 4000, space=space).points
    variance = sw.distance(points, mean[None], space=space, method="exact").cost
    variance *= (2 * np.pi) ** 2 if space.kind == "sphere" else 1
    assert variance == pytest.approx(0.04 * space.get_dimension(mean.shape), rel=0.07)


def test_embedding_distances_match_sliced_distances(geometry, clouds):
    options = {"space": geometry.space, **FEW_DIRECTIONS}
    distances = sw.distance_matrix(clouds, **options).distances.numpy()
    coarse, fine = (sw.embed(clouds, n_quantiles=q, **options).features for q in (4, 1800))
    assert (cdist(coarse, coarse) <= cdist(fine, fine) + 1e-12).all()
    assert_allclose(sw.embed(clouds[2:], n_quantiles=4, **options).features, coarse[2:], 0, 1e-13)
    if geometry.space.is_circular:
        assert (0.99 * distances <= cdist(fine, fine)).all()
        assert (cdist(fine, fine) <= 1.5 * distances).all()
    else:
        assert_allclose(cdist(fine, fine), distances, 1e-10)


def test_kernel_is_positive_definite_at_any_bandwidth(geometry, rng):
    clouds = [geometry.sample_points(rng, n) for n in [1] * 25 + [2, 3, 7] * 5]
    actual = sw.kernel(clouds, space=geometry.space, **FEW_DIRECTIONS)
    assert np.median(actual.kernel[np.triu_indices(40, 1)]) == pytest.approx(np.exp(-0.5), 1e-3)
    for scale in (0.3, 1, 5):
        options = {"space": geometry.space, "bandwidth": scale * actual.bandwidth, **FEW_DIRECTIONS}
        full = sw.kernel(clouds, **options).kernel
        assert np.linalg.eigvalsh(full)[0] > -1e-12
    assert_allclose(sw.kernel(clouds[:3], clouds, **options).kernel, full[:3], 1e-9)


def test_two_sample_test_matches_exhaustive_permutations(geometry, rng):
    pooled, options = (
        geometry.sample_points(rng, 6),
        {"space": geometry.space, "p": 1.5, **FEW_DIRECTIONS},
    )
    splits = [np.isin(range(6), (i, j)) for j in range(6) for i in range(j)]
    distances = np.array([sw.distance(pooled[s], pooled[~s], **options).distance for s in splits])
    actual = sw.two_sample_test(pooled[:2], pooled[2:], n_permutations=5000, **options)
    assert actual.statistic == pytest.approx(distances[0], 1e-12)
    assert actual.p_value == pytest.approx(np.mean(distances >= distances[0]), abs=0.025)


def test_interval_covers_distance_over_many_directions(geometry, clouds):
    x, _, y = clouds
    true_distance = sw.distance(x, y, space=geometry.space, n_projections=20_000, seed=999).distance
    intervals = [sw.distance(x, y, space=geometry.space, seed=seed).interval for seed in range(40)]
    assert sum(lower <= true_distance <= upper for lower, upper in intervals) >= 34


@pytest.mark.parametrize("name", ["poincare", "affine-invariant", "product"])
def test_closed_form_frame_maps_match_the_derived_ones(rng, name):
    space, points = GEOMETRIES[name].space, torch.tensor(GEOMETRIES[name].sample_points(rng, 5))
    gradient = torch.tensor(rng.normal(size=points.shape))
    components = space.gradient_to_frame(points, gradient)
    torch.testing.assert_close(components, sw.Space.gradient_to_frame(space, points, gradient))
    for bases in (points, points[:1]):
        expected = sw.Space.exp_from_frame(space, bases, components / 9)
        torch.testing.assert_close(space.exp_from_frame(bases, components / 9), expected)


@pytest.mark.parametrize("matrix_size", [1, 2, 3, 4, 6])
def test_product_kernel_matches_torch_projection(rng, matrix_size):
    spd_size = matrix_size**2
    factors = [(sw.Poincare(curvature=-2), 2), (sw.SPD("affine_invariant"), spd_size)]
    space = sw.Product([*factors, (sw.Euclidean(), 3), (sw.SPD(), 4)])
    columns = [
        rng.uniform(-0.4, 0.4, (20, 2)),
        sample_covariances(rng, 20, matrix_size).reshape(20, -1),
        rng.normal(size=(20, 3)),
        sample_covariances(rng, 20, 2).reshape(20, -1),
    ]
    points = torch.tensor(np.hstack(columns), requires_grad=True)

    def compute_cost_and_gradient():
        cost = sw.distance(points[:9], points[9:], space=space, n_projections=13).cost
        return cost, torch.autograd.grad(cost, points)[0]

    actual = compute_cost_and_gradient()
    with sw.portable_kernels():
        torch.testing.assert_close(actual, compute_cost_and_gradient(), rtol=1e-9, atol=1e-11)
