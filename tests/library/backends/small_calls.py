"""Small calls that together use every kind of CPU kernel. As a script, it prints their results."""

import json
import math

import numpy as np
import torch

import slicewise as sw
from slicewise.backends import compilation


def compute_results(dtype):
    rng = np.random.default_rng(0)
    x, y = (rng.normal(mean, size=(n, 3)).astype(dtype) for mean, n in ((0, 7), (1, 5)))
    weights, direction_options = rng.random(7), {"n_projections": 11}
    x_unit, y_unit = (points / np.linalg.norm(points, axis=1, keepdims=True) for points in (x, y))
    x_spd, y_spd = (a[:, None] * a[..., None] + np.eye(3, dtype=dtype) for a in (x, y))
    results = {}

    inputs = {
        "euclidean": (x, y),
        "sphere": (x_unit, y_unit),
        "poincare": (x_unit / 2, y_unit / 3),
        sw.SPD(): (x_spd, y_spd),
        sw.SPD("affine_invariant"): (x_spd, y_spd),
    }
    for space, (x_points, y_points) in inputs.items():
        options = {"space": space, **direction_options}
        points = torch.tensor(x_points, requires_grad=True)
        result = sw.distance(points, y_points, x_weights=weights, p=1.5, **options)
        result.cost.backward()
        results[f"distance {space}"] = [result.distance.item(), *result.interval]
        results[f"gradient {space}"] = points.grad
        results[f"embed {space}"] = sw.embed(
            [x_points, y_points], n_quantiles=4, **options
        ).features
        results[f"plan {space}"] = sw.plan(x_points, y_points, **options).cost
        for method in ("usw", "suot"):
            unbalanced = sw.Unbalanced(method, tolerance=1e-7)
            results[f"{method} {space}"] = sw.distance(
                x_points, y_points, unbalanced=unbalanced, **options
            ).cost
        if space != "sphere":  # permutations on the circle have no fallback
            test = sw.two_sample_test(x_points, y_points, n_permutations=49, **options)
            results[f"test {space}"] = [test.statistic, test.p_value]

    histograms = sw.SharedSupport(x, rng.random((3, 7)))
    results["matrix"] = sw.distance_matrix(histograms, **direction_options).distances
    results["histograms"] = sw.embed(histograms, n_quantiles=4, **direction_options).features
    results["exact"] = sw.distance(x, y, method="exact", unbalanced=sw.Unbalanced()).cost
    posterior = sw.LogisticPosterior(y[:, :2], [0, 1, 1, 0, 1], intercept=False)
    terms = [sw.Interaction(), sw.Potential(posterior)]
    results["flow"] = sw.flow(x, terms, steps=2, step_size=0.01).points
    words = list("abcdefghij")
    documents = [sw.Document(i, " ".join(rng.choice(words, 4))) for i in range(30)]
    vectors = sw.WordVectors(words, rng.normal(size=(10, 5)))
    collection = sw.Collection(documents, embeddings=vectors, stop_words=[], **direction_options)
    (hits,) = collection.search(["a b c"], k=2, candidates=3).results
    results["search"] = [hit.distance for hit in hits]
    return {name: torch.as_tensor(value, dtype=float).tolist() for name, value in results.items()}


if __name__ == "__main__":
    compilation._state.fallback_seconds_left = math.inf  # so that the machine's load has no effect
    print(json.dumps({dtype: compute_results(dtype) for dtype in ("float32", "float64")}))
