"""Starts a service, reproduces the thesis's flows through it, and times flow steps against POT.

    python -m benchmarks.flows [--data DATA] [--only NAME]

DATA/logistic_regression contains .npz files with features `X` and labels `y`: the IDA benchmarks of
G. Rätsch, T. Onoda and K.-R. Müller (2001).
"""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import ot
import torch
from scipy import linalg, optimize, special, stats

import slicewise as sw
from benchmarks.tables import Rows, print_table
from benchmarks.timing import run_and_time, time_call
from slicewise.optim.lbfgs import minimize_lbfgs
from tests.support.processes import Deployment

ENTROPY = {"kind": "entropy"}
#: The radius of the ring that minimizes the interaction energy of `run_ring_flow`.
RADIUS = 3**-0.5
#: Test accuracy and seconds for each data set, from Table 7.1 of the thesis.
THESIS_LOGISTIC_RESULTS = {
    "german": (0.680, 82),
    "diabetis": (0.778, 122),
    "twonorm": (0.981, 301),
    "ringnorm": (0.741, 82),
    "banana": (0.559, 66),
    "splice": (0.850, 113),
    "waveform": (0.776, 120),
    "image": (0.821, 72),
}


def post_request(deployment: Deployment, route: str, **request: Any) -> dict[str, Any]:
    """Return the result of a REST request, with its duration under the key "seconds"."""
    body = orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY)
    start = time.perf_counter()
    response = deployment.http.post(f"/v1/{route}", content=body, headers={"Prefer": "wait=110"})
    if response.status_code != 200:
        raise RuntimeError(response.text)
    return orjson.loads(response.content) | {"seconds": time.perf_counter() - start}


def build_gaussian(mean: Any, covariance: Any = 1) -> dict[str, Any]:
    return {"kind": "gaussian", "mean": mean, "covariance": covariance}


def build_potential(distribution: dict[str, Any]) -> dict[str, Any]:
    return {"kind": "potential", "distribution": distribution}


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def run_ornstein_uhlenbeck_flow(
    deployment: Deployment, d: int, seed: int, **options: Any
) -> dict[str, float]:
    """Run the flow from N(0, I), and return its relative errors against the thesis's (7.44).

    The "path" errors are maxima over the snapshots. The "end" errors are against the stationary
    distribution.
    """
    rng = np.random.default_rng([d, seed])
    axes = stats.ortho_group.rvs(d, random_state=rng)
    precision = (axes * rng.uniform(0.6, 3, d)) @ axes.T
    target_mean, target_covariance = 2 * rng.choice([-1.0, 1.0], d), np.linalg.inv(precision)
    target = build_gaussian(target_mean, (target_covariance + target_covariance.T) / 2)
    functional = [build_potential(target), ENTROPY]
    result = post_request(
        deployment, "flow", initial=build_gaussian([0] * d), functional=functional, **options
    )
    path_errors = []
    for snapshot in result["snapshots"]:
        decay = linalg.expm(-snapshot["step"] * options["step_size"] * precision)
        expected_mean = target_mean - decay @ target_mean
        expected_covariance = decay @ decay + target_covariance @ (np.eye(d) - decay @ decay)
        x = np.array(snapshot["points"])
        mean_error = np.linalg.norm(x.mean(0) - expected_mean) / np.linalg.norm(target_mean)
        path_errors.append((mean_error, compute_relative_error(np.cov(x.T), expected_covariance)))
    x = np.array(result["points"])
    if result["model"]:
        distribution = stats.multivariate_normal(target_mean, target_covariance)
        route = f"models/{result['model']}/log-density"
        log_ratios = [
            post_request(deployment, route, x=points)["log_density"] - distribution.logpdf(points)
            for points in np.stack([x, distribution.rvs(len(x), random_state=rng)])
        ]
        divergence = np.mean(log_ratios[0]) - np.mean(log_ratios[1])
    else:  # particles have no density, so use the Gaussian with their mean and covariance
        covariance, offset = np.cov(x.T), x.mean(0) - target_mean
        inverse_covariance = np.linalg.inv(covariance)
        traces = np.trace(precision @ covariance + inverse_covariance @ target_covariance)
        divergence = (traces + offset @ (precision + inverse_covariance) @ offset) / 2 - d
    max_mean_error, max_covariance_error = np.max(path_errors or [(np.nan, np.nan)], 0)
    return {
        "seconds": result["seconds"],
        "path mean": max_mean_error,
        "path covariance": max_covariance_error,
        "end mean": compute_relative_error(x.mean(0), target_mean),
        "end covariance": compute_relative_error(np.cov(x.T), target_covariance),
        "symmetric KL": divergence,
    }


def run_ring_flow(deployment: Deployment, **options: Any) -> dict[str, float]:
    functional = [{"kind": "interaction", "attraction": 4, "repulsion": 2}]
    initial = build_gaussian([0, 0], 0.25**2)
    result = post_request(
        deployment, "flow", initial=initial, functional=functional, scheme="jko", **options
    )
    x, weights = np.array(result["points"]), np.array(result["weights"])
    radii = np.linalg.norm(x - weights @ x, axis=1)
    radius = weights @ radii
    width = (weights @ (radii - radius) ** 2) ** 0.5
    return {"seconds": result["seconds"], "radius": radius, "width": width}


def _fit_map_weights(signed_features: np.ndarray) -> np.ndarray:
    """Find the posterior mode with SciPy. Each row is an example's features times its ±1 label."""

    def compute_energy_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        w, log_alpha = parameters[:-1], parameters[-1]
        alpha, gamma_shape = np.exp(log_alpha), len(parameters) / 2 + 0.5
        penalty = alpha * (w @ w / 2 + 0.01)
        energy = np.logaddexp(0, -signed_features @ w).sum() + penalty - gamma_shape * log_alpha
        w_gradient = alpha * w - special.expit(-signed_features @ w) @ signed_features
        return energy, np.append(w_gradient, penalty - gamma_shape)

    initial = np.zeros(signed_features.shape[1] + 1)
    return optimize.minimize(compute_energy_and_gradient, initial, jac=True).x[:-1]


def run_logistic_flow(
    deployment: Deployment, x: np.ndarray, y: np.ndarray, **options: Any
) -> dict[str, float]:
    """Return the accuracy of the posterior predictive and of the MAP estimate on a 20% test set."""
    test, train = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])
    posterior = {"kind": "logistic_posterior", "features": x[train], "labels": y[train]}
    initial = build_gaussian([0] * (x.shape[1] + 2))
    functional = [build_potential(posterior), ENTROPY]
    result = post_request(deployment, "flow", initial=initial, functional=functional, **options)
    signed_features = np.column_stack([x, np.ones(len(x))]) * y[:, None]
    logits = signed_features[test] @ np.array(result["points"])[:, :-1].T
    return {
        "seconds": result["seconds"],
        "accuracy": np.mean(special.expit(logits).mean(1) > 0.5),
        "MAP": np.mean(signed_features[test] @ _fit_map_weights(signed_features[train]) > 0),
    }


def _build_wrapped_normal(mean: Any, covariance: float = 0.1) -> dict[str, Any]:
    return {"kind": "wrapped_normal", "mean": mean, "covariance": covariance}


_SPHERE_COMPONENTS = [
    {"kind": "von_mises_fisher", "mean": axis, "concentration": 10}
    for axis in np.vstack([np.eye(3), -np.eye(3)]).tolist()
]
#: Flows in curved spaces: the space, the initial distribution and the target distribution.
CURVED = {
    "Sphere, six modes": (
        "sphere",
        {"kind": "uniform"},
        {"kind": "mixture", "components": _SPHERE_COMPONENTS},
    ),
    **{
        f"{name}, near the {region}": (
            {"kind": "poincare", "projection": projection},
            _build_wrapped_normal([0, 0], 1),
            _build_wrapped_normal(mean),
        )
        for name, projection in (("GHSW", "geodesic"), ("HHSW", "horospherical"))
        for region, mean in (("centre", [0.3, 0.2]), ("edge", [0.73, 0.67]))
    },
    "Wishart, 3×3": (
        "spd",
        _build_wrapped_normal(np.eye(3).tolist()),
        {"kind": "wishart", "scale": [[2, 1, 0], [1, 2, 0], [0, 0, 1]], "degrees_of_freedom": 6},
    ),
}


def run_curved_flow(deployment: Deployment, name: str, n: int, **options: Any) -> dict[str, float]:
    """Return exact W₂ distances to the target: before, after, and from an independent sample."""
    space, initial_distribution, target_distribution = CURVED[name]
    post = partial(post_request, deployment, space=space)
    distributions = initial_distribution, target_distribution, target_distribution
    initial, target, second_sample = (
        post("sample", distribution=distribution, n=n, seed=seed)["points"]
        for seed, distribution in enumerate(distributions)
    )
    functional = [{"kind": "sliced_wasserstein", "target": target}]
    result = post("flow", initial=initial, functional=functional, **options)
    clouds = {"W₂ before": initial, "W₂ after": result["points"], "a second sample": second_sample}
    return {"seconds": result["seconds"]} | {
        heading: post("distance", x=x, y=target, method="exact")["distance"]
        for heading, x in clouds.items()
    }


def _run_pot_jko_step(points: torch.Tensor, seed: int) -> torch.Tensor:
    """Run one step of the ring flow with autograd and POT, and the same solver and tolerance."""
    directions = sw.draw_directions(2, seed=seed).T

    def compute_objective(displacement: torch.Tensor) -> torch.Tensor:
        x = points + displacement.view_as(points) * len(points) ** 0.5
        squared_distances = torch.cdist(x, x).square()
        cost = ot.sliced_wasserstein_distance(x, points, projections=directions) ** 2
        energy = (squared_distances**2 / 4 - squared_distances / 2).mean() / 2
        # POT takes a square root, which is not differentiable at zero displacement.
        return energy + (cost / 0.05 if displacement.any() else 0)

    return minimize_lbfgs(compute_objective, torch.zeros(points.numel()).double(), 0.05, 1e-3)


def _compute_pot_gradient(x: torch.Tensor, y: torch.Tensor) -> None:
    distance = ot.sliced_wasserstein_distance(x.clone().requires_grad_(), y, n_projections=200)
    (distance**2).backward()


def build_speedup_row(seconds: float, pot_seconds: float) -> dict[str, float]:
    return {"seconds": seconds, "POT seconds": pot_seconds, "speedup": pot_seconds / seconds}


def _compare_with_pot(*_: Any) -> Rows:
    options = {"scheme": "jko", "steps": 200, "step_size": 0.05, "snapshot_every": 20}
    result, seconds = run_and_time(
        lambda: sw.flow(sw.Gaussian([0, 0], 0.25**2), sw.Interaction(), **options)
    )
    pot_step_seconds = [
        time_call(partial(_run_pot_jko_step, snapshot.points, snapshot.step))
        for snapshot in result.snapshots[:-1]
    ]
    yield "Ring, POT from 10 steps", build_speedup_row(seconds, 200 * np.mean(pot_step_seconds))
    for n, d in ((10_000, 3), (10_000, 16), (10_000, 64), (13_700, 27)):
        x, y = torch.randn(n, d), torch.rand(n, d)
        flow_call = partial(sw.flow, x, sw.SlicedWasserstein(y), steps=30, n_projections=200)
        pot_call = partial(_compute_pot_gradient, x, y)
        timings = [(time_call(flow_call) / 30, time_call(pot_call)) for _ in range(5)]
        medians = map(statistics.median, zip(*timings, strict=True))
        yield f"One step, {n:,}×{d}", build_speedup_row(*medians)


def _measure_path_errors(deployment: Deployment, _: Path | None) -> Rows:
    run_flow = partial(run_ornstein_uhlenbeck_flow, deployment, 2, 0, n_points=10_000)
    yield "Langevin", run_flow(steps=1600, step_size=0.005, snapshot_every=50)
    neural_options = {"steps": 160, "step_size": 0.05, "snapshot_every": 5}
    yield "Neural JKO", run_flow(parameterization="neural", **neural_options)


def _sweep_dimensions(deployment: Deployment, _: Path | None) -> Rows:
    methods = {
        "neural JKO": {"parameterization": "neural", "steps": 80, "step_size": 0.1},
        "Langevin": {"steps": 800, "step_size": 0.01},
    }
    for d in (2, 4, 8, 12):
        for name, options in methods.items():
            runs = [
                run_ornstein_uhlenbeck_flow(deployment, d, seed, n_points=10_000, **options)
                for seed in range(2)
            ]
            keys = [key for key in runs[0] if "path" not in key]
            yield f"d={d}, {name}", {key: np.mean([run[key] for run in runs]) for key in keys}


def _measure_ring_flows(deployment: Deployment, _: Path | None) -> Rows:
    grid_options = {"grid": {"bounds": [-1, 1], "resolution": 50}}
    for parameterization, options in (("particles", {}), ("grid", grid_options), ("neural", {})):
        run_flow = partial(run_ring_flow, deployment, parameterization=parameterization, **options)
        yield f"{parameterization}, 200 steps of 0.05", run_flow(steps=200, step_size=0.05)
        yield f"{parameterization}, defaults", run_flow()


def _measure_logistic_flows(deployment: Deployment, data_directory: Path | None) -> Rows:
    if data_directory is None:
        return
    for name, (thesis_accuracy, thesis_seconds) in THESIS_LOGISTIC_RESULTS.items():
        dataset = np.load(data_directory / "logistic_regression" / f"{name}.npz")
        run_flow = partial(run_logistic_flow, deployment, dataset["X"], dataset["y"].ravel())
        langevin = {f"Langevin {key}": value for key, value in run_flow().items() if key != "MAP"}
        thesis = {"thesis accuracy": thesis_accuracy, "thesis seconds": float(thesis_seconds)}
        yield name, run_flow(parameterization="neural") | langevin | thesis


def _measure_curved_flows(deployment: Deployment, _: Path | None) -> Rows:
    for name in CURVED:
        yield name, run_curved_flow(deployment, name, 1000)


TABLES = {
    "path": _measure_path_errors,
    "sweep": _sweep_dimensions,
    "ring": _measure_ring_flows,
    "logistic": _measure_logistic_flows,
    "curved": _measure_curved_flows,
    "speed": _compare_with_pot,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="directory of the data sets")
    parser.add_argument("--only", choices=TABLES, nargs="+", default=TABLES, help="tables to print")
    arguments = parser.parse_args()
    sw.warm_up()
    with tempfile.TemporaryDirectory() as directory, Deployment(Path(directory)) as deployment:
        for name in arguments.only:
            print_table(TABLES[name](deployment, arguments.data))


if __name__ == "__main__":
    main()
