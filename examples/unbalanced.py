"""Detect synthetic outliers and average wind fields by unbalanced transport, on a running service.

    python examples/unbalanced.py DATA [--url http://127.0.0.1:8000]

DATA contains two files:

- earth/quakes_all.csv, with a latitude and a longitude per row (NOAA NGDC, gathered by E. Mathieu
  and M. Nickel);
- era_interim/wind.npz, with `speed` (fields, latitudes, longitudes) (ERA-Interim, ECMWF).
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import orjson

OUTLIER_COUNT = 30


def post_request(client: httpx.Client, route: str, **request: Any) -> dict[str, Any]:
    body = orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY)
    start = time.perf_counter()
    response = client.post(f"/v1/{route}", content=body, headers={"Prefer": "wait=300"})
    if response.status_code != 200:
        sys.exit(response.text)
    return response.json() | {"seconds": time.perf_counter() - start}


def find_outliers(
    client: httpx.Client, name: str, cloud: np.ndarray, outliers: np.ndarray, **options: Any
) -> None:
    """Prepend `outliers` to one half of `cloud`, and compare it with the other half."""
    x, y = np.array_split(np.random.default_rng(0).permutation(cloud), 2)
    x, outlier_count = np.vstack([outliers, x]), len(outliers)
    result = post_request(client, "distance", x=x, y=y, **options)
    retained_fractions = np.array(result["x_weights"]) * len(x)
    detected_count = np.sum(retained_fractions.argsort()[:outlier_count] < outlier_count)
    print(
        f"{name}: {detected_count} of the {outlier_count} lowest-weight points are outliers. "
        f"The median outlier retains {np.median(retained_fractions[:outlier_count]):.0%} of its "
        f"mass, and the median inlier {np.median(retained_fractions[outlier_count:]):.0%} "
        f"(ρ = {result['rho'][0]:.2g}, "
        f"{result['iterations']} iterations, gap {result['gap']:.0e}, {result['seconds']:.2f} s)"
    )


def find_earthquake_outliers(client: httpx.Client, data_directory: Path) -> None:
    lines = (data_directory / "earth/quakes_all.csv").read_text().splitlines()
    locations = np.loadtxt(
        [line for line in lines if line[:1] in set("-.0123456789")], delimiter=","
    )
    # The outliers are in the South Pacific, where the data set has few earthquakes.
    outliers = np.random.default_rng(1).normal([-55, -130], 2, (OUTLIER_COUNT, 2))
    space = {"kind": "sphere", "coordinates": "lat_lon"}
    find_outliers(client, "Earthquakes", locations, outliers, space=space, unbalanced={"rho": 1e-3})


def find_hyperbolic_outliers(client: httpx.Client) -> None:
    def sample_normal(mean: list[float], variance: float, n: int) -> np.ndarray:
        normal = {"kind": "wrapped_normal", "mean": mean, "covariance": variance}
        result = post_request(client, "sample", distribution=normal, space="poincare", n=n, seed=n)
        return np.array(result["points"])

    cloud = np.vstack(
        [sample_normal([-0.5, -0.2], 0.1, 1000), sample_normal([0.5, -0.2], 0.1, 1001)]
    )
    outliers = sample_normal([0, 0.85], 0.05, OUTLIER_COUNT)
    find_outliers(client, "Poincaré disc", cloud, outliers, space="poincare", unbalanced={})


def average_wind_fields(client: httpx.Client, data_directory: Path, steps: int) -> None:
    """Average four simulated forecasts of January's jet stream, with position and scale errors."""
    field = np.load(data_directory / "era_interim/wind.npz")["speed"][0]
    jet = np.maximum(field - 0.65 * field.max(), 0)
    row, column = np.unravel_index(jet.argmax(), jet.shape)
    true_field = np.roll(jet, (50 - row, 100 - column), (0, 1))[:100, :200]
    errors = [((-8, -20), 0.8), ((8, 20), 1.2), ((-8, 20), 1.1), ((8, -20), 0.9)]
    fields = np.array([np.roll(true_field, shift, (0, 1)).ravel() * gain for shift, gain in errors])
    grid_points = np.indices(true_field.shape).reshape(2, -1).T.copy()
    measures = {"support": grid_points, "weights": fields}
    options = {"n_projections": 64, "steps": steps}
    result = post_request(
        client, "barycenter", measures=measures, unbalanced={"rho": [1e4, 1e7]}, **options
    )
    print(f"Four shifted jets; the barycenter took {result['seconds']:.1f} s")
    for name, estimate in (
        ("arithmetic mean", fields.mean(0)),
        ("barycenter", np.array(result["weights"])),
    ):
        error = np.abs(estimate - true_field.ravel()).sum() / true_field.sum()
        peak_ratio = estimate.max() / true_field.max()
        print(f"  {name}: {peak_ratio:.0%} of the true peak, {error:.0%} error")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory of the two data sets")
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="URL of the service")
    parser.add_argument("--steps", type=int, default=500, help="number of barycenter iterations")
    arguments = parser.parse_args()
    with httpx.Client(base_url=arguments.url, timeout=310, trust_env=False) as client:
        find_earthquake_outliers(client, arguments.data)
        find_hyperbolic_outliers(client)
        average_wind_fields(client, arguments.data, arguments.steps)


if __name__ == "__main__":
    main()
