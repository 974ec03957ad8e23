"""Find nearest neighbours on a running service: countries by age structure, and MNIST digits.

    python examples/nearest_neighbours.py DATA [--url http://127.0.0.1:8000]

DATA contains two files:

- population_pyramids/population_2000.csv, with columns `country` and ages `0` to `100`
  (UN World Population Prospects, repackaged by Gapminder);
- mnist_5k.npz, with `images` (n, 28, 28) and `labels` (Y. LeCun, C. Cortes and C. Burges).
"""

import argparse
import base64
import csv
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import ot

import slicewise as sw

DIRECTION_COUNT = 64
RELATIVE_TOLERANCE = 1e-5


def encode_array(array: np.ndarray) -> dict[str, Any]:
    data = base64.b64encode(array.astype("<f4").tobytes()).decode()
    return {"dtype": "float32", "shape": array.shape, "data": data}


def parse_response(response: httpx.Response) -> Any:
    if response.is_error:
        sys.exit(response.json()["detail"])
    return response.json()


def compute_distance_matrix(client: httpx.Client, request: dict[str, Any]) -> np.ndarray:
    """Submit a job, poll it, and fetch its distances."""
    start = time.perf_counter()
    job = parse_response(
        client.post("/v1/distance-matrix", json=request, headers={"Prefer": "respond-async"})
    )
    while job["state"] in ("queued", "running"):
        job = parse_response(client.get(f"/v1/jobs/{job['id']}", headers={"Prefer": "wait=1"}))
        print(f"  {job['state']}, {job['progress']:.0%}", file=sys.stderr)
    array = parse_response(client.get(f"/v1/jobs/{job['id']}/result?arrays=base64"))["distances"]
    print(f"  {time.perf_counter() - start:.2f} s", file=sys.stderr)
    return np.frombuffer(base64.b64decode(array["data"]), array["dtype"]).reshape(array["shape"])


def find_nearest_neighbours(distances: np.ndarray) -> np.ndarray:
    return np.argmin(distances + np.diag(np.full(len(distances), np.inf)), axis=1)


def compare_with_pot(distances: np.ndarray, compute_baseline: Callable[[int, int], float]) -> None:
    rng = np.random.default_rng(0)
    pairs = [rng.choice(len(distances), 2, replace=False) for _ in range(20)]
    max_error = max(abs(distances[i, j] / compute_baseline(i, j) - 1) for i, j in pairs)
    print(f"Maximum relative difference from POT over 20 sampled entries: {max_error:.0e}")
    if max_error > RELATIVE_TOLERANCE:
        sys.exit(f"the difference exceeds the tolerance of {RELATIVE_TOLERANCE:g}")


def compare_countries(client: httpx.Client, path: Path) -> None:
    """Compare age histograms on a shared support, uploaded directly as a CSV file."""
    dataset_id = parse_response(client.post("/v1/datasets", content=path.read_bytes()))["id"]
    ages = np.arange(101.0)
    columns = [f"{age:g}" for age in ages]
    pyramids = {"support": ages.tolist(), "weights": {"dataset": dataset_id, "columns": columns}}
    distances = compute_distance_matrix(client, {"x": pyramids, "p": 1})
    client.delete(f"/v1/datasets/{dataset_id}")

    rows = list(csv.DictReader(path.read_text("utf-8").splitlines()))
    for i, j in enumerate(find_nearest_neighbours(distances)):
        print(f"{rows[i]['country']}: {rows[j]['country']}, {distances[i, j]:.2f} years")
    weights = np.array([[float(row[age]) for age in columns] for row in rows])
    weights /= weights.sum(1, keepdims=True)
    compare_with_pot(distances, lambda i, j: ot.wasserstein_1d(ages, ages, weights[i], weights[j]))


def classify_digits(client: httpx.Client, path: Path) -> None:
    """Represent each digit as the point cloud of its nonzero pixels, weighted by intensity."""
    with np.load(path) as data:
        step = max(1, len(data["labels"]) // 1000)
        images, labels = data["images"][::step][:1000], data["labels"][::step][:1000]
    points = [np.argwhere(image).astype(float) for image in images]
    weights = [image[image > 0].astype(float) for image in images]
    clouds = [
        {"points": encode_array(x), "weights": encode_array(a)}
        for x, a in zip(points, weights, strict=True)
    ]
    distances = compute_distance_matrix(
        client, {"x": clouds, "n_projections": DIRECTION_COUNT, "seed": 0}
    )

    accuracy = np.mean(labels[find_nearest_neighbours(distances)] == labels)
    print(f"Leave-one-out 1-NN accuracy on {len(labels):,} digits: {accuracy:.1%}")
    directions = sw.draw_directions(2, n_projections=DIRECTION_COUNT, seed=0).numpy().T
    compare_with_pot(
        distances,
        lambda i, j: ot.sliced_wasserstein_distance(
            points[i],
            points[j],
            weights[i] / weights[i].sum(),
            weights[j] / weights[j].sum(),
            projections=directions,
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Find nearest neighbours on a running service.")
    parser.add_argument("data", type=Path, help="directory of the two data sets")
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="URL of the service")
    arguments = parser.parse_args()
    api_key = os.environ.get("SLICEWISE_API_KEY")
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    with httpx.Client(base_url=arguments.url, headers=headers, timeout=60) as client:
        compare_countries(client, arguments.data / "population_pyramids" / "population_2000.csv")
        classify_digits(client, arguments.data / "mnist_5k.npz")


if __name__ == "__main__":
    main()
