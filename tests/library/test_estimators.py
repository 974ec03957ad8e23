import numpy as np
import ot
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import slicewise as sw
from slicewise.estimators import SlicedEmbedding, SlicedKNeighborsClassifier, TransportTransformer
from tests.support.oracles import compute_lp_cost


@parametrize_with_checks([SlicedEmbedding(), SlicedKNeighborsClassifier()])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_predict_proba_matches_scikit_learn_on_exact_distances(rng, weights):
    rows, labels, support = rng.random((14, 4)), rng.choice(["a", "b", "c"], 10), [0, 1, 3, 7]
    exact_distances = np.array(
        [[compute_lp_cost(support, support, a, b, 1) for b in rows[:10]] for a in rows]
    ).clip(0)
    reference = KNeighborsClassifier(3, weights=weights, metric="precomputed").fit(
        exact_distances[:10], labels
    )
    classifier = SlicedKNeighborsClassifier(3, weights=weights, support=support, p=1).fit(
        rows[:10], labels
    )
    np.testing.assert_allclose(
        classifier.predict_proba(rows), reference.predict_proba(exact_distances), atol=1e-6
    )


def test_transform_matches_embed_for_ragged_weighted_clouds(rng):
    x, y, weights = rng.normal(size=(9, 2)), rng.normal(size=(5, 2)), rng.random(5)
    estimator = SlicedEmbedding().fit(np.stack([x, x]))
    expected = sw.embed([x, y], x_weights=[None, weights], n_projections=64, n_quantiles=16)
    actual = estimator.transform([x, {"points": y, "weights": weights}])
    np.testing.assert_allclose(actual, expected.features)
    with pytest.raises(ValueError, match="but fit received"):
        estimator.transform([rng.normal(size=(5, 3))])


def test_unbalanced_neighbors_are_independent_of_batch(rng):
    clouds = list(rng.normal(size=(4, 6, 2)))
    estimator = SlicedKNeighborsClassifier(2, unbalanced=sw.Unbalanced(), n_projections=8)
    estimator.fit(clouds, [0, 1, 0, 1])
    single_query, batched_query = (
        estimator.kneighbors([clouds[0] + 1, *other_queries])[0][0]
        for other_queries in ([], [99 * clouds[1]] * 9)
    )
    np.testing.assert_allclose(single_query, batched_query, rtol=1e-3)


def test_transport_transformer_matches_pot_on_training_points(rng):
    x, y = rng.normal(size=(60, 3)), rng.random((45, 3)) + 4
    expected = ot.da.EMDTransport().fit(Xs=x, Xt=y).transform(Xs=x)
    assert TransportTransformer(y).fit_transform(x) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("method", ["certified", "linear"])
def test_transport_transformer_undoes_batch_effect_on_new_points(rng, method):
    x, y, new_points = rng.normal(size=(3, 1500, 2))
    matrix = np.array([[3, 1], [1, 2]])
    pipeline = clone(make_pipeline(TransportTransformer(y, method=method)))
    images = pipeline.fit(x @ matrix + 50).transform(new_points @ matrix + 50)
    assert np.square(images - new_points).mean() < 0.05


@pytest.mark.parametrize("space", ["euclidean", sw.Sphere("lat_lon")])
def test_transport_transformer_matches_columns_by_name(rng, space):
    source = pd.DataFrame(rng.uniform(0, 40, (20, 2)), columns=["lon", "lat"])
    target = source.add([1e-3, 2e-3])[["lat", "lon"]]
    images = (
        TransportTransformer(target, space=space)
        .set_output(transform="pandas")
        .fit_transform(source)
    )
    assert images.to_numpy() == pytest.approx(target[["lon", "lat"]].to_numpy(), abs=1e-7)
    assert images.columns.tolist() == ["lon", "lat"]
