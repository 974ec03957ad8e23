"""Compare data on the sphere, in the Poincaré disc and among SPD matrices, on a running service.

    python examples/geometries.py DATA [--url http://127.0.0.1:8000]

DATA contains:

- earth/quakes_all.csv, fire.csv and flood.csv, with latitude and longitude (NOAA NGDC, NASA FIRMS
  and the Dartmouth Flood Observatory, gathered by E. Mathieu and M. Nickel);
- hyperbolic/wordnet_mammals_2d.csv, with `name`, and `x` and `y` in the Poincaré disc (WordNet,
  Princeton University);
- eeg_bci_iv_2a/subject09.npz, with `covs`, `labels` and `session` (BCI Competition IV 2a, TU Graz;
  covariances by A. Barachant).
"""

import argparse
import csv
import itertools
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np

PostFunction = Callable[..., Any]

EARTH_CIRCUMFERENCE_KM = 40_030  # distances on the sphere are in turns
ROOTS = ("dog.n.01", "feline.n.01", "equine.n.01", "bovid.n.01", "primate.n.02")


def post_request(
    client: httpx.Client, route: str, content: bytes | None = None, **request: Any
) -> Any:
    response = client.post(f"/v1/{route}", content=content, json=None if content else request)
    if response.status_code not in (200, 201):
        sys.exit(response.text)
    return response.json()


def print_matrix(names: Iterable[str], rows: Iterable[Iterable[float]], decimals: int) -> None:
    for name, row in zip(names, rows, strict=True):
        print(f"  {name:10}", *(f"{value:8,.{decimals}f}" for value in row))


def compare_earth_events(post: PostFunction, directory: Path) -> None:
    file_names = {"quakes": "quakes_all.csv", "fires": "fire.csv", "floods": "flood.csv"}
    events = {
        name: {"dataset": post("datasets", (directory / file_name).read_bytes())["id"]}
        for name, file_name in file_names.items()
    }
    space = {"kind": "sphere", "coordinates": "lat_lon"}
    print("Distances between event types, in km along great circles:")
    result = post("distance-matrix", x=list(events.values()), space=space)
    print_matrix(events, EARTH_CIRCUMFERENCE_KM * np.array(result["distances"]), 0)
    for name, points in events.items():
        interval = post("distance", x=points, y="uniform", space=space)["interval"]
        low, high = EARTH_CIRCUMFERENCE_KM * np.array(interval)
        print(f"  {name} are {low:,.0f} to {high:,.0f} km from uniform")


def select_subtree(points: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Return a mask of the points, given as complex numbers, that approximate `root`'s subtree.

    The file has no edges, so this selects the points that are farther from the origin than `root`,
    and whose ray from the origin passes close to it.
    """
    angles = np.angle(points / root)
    ray_distances = np.arcsinh(2 * abs(root) / (1 - abs(root) ** 2) * np.abs(np.sin(angles)))
    return (np.abs(points / root) > 1 - 1e-12) & (np.cos(angles) > 0) & (ray_distances < 0.7)


def compare_mammal_subtrees(post: PostFunction, path: Path) -> None:
    with path.open(encoding="utf-8") as file:
        point_by_name = {
            row["name"]: complex(float(row["x"]), float(row["y"])) for row in csv.DictReader(file)
        }
    points = np.array(list(point_by_name.values()))
    trees = [points[select_subtree(points, point_by_name[root])] for root in ROOTS]
    clouds = [np.stack([tree.real, tree.imag], 1).tolist() for tree in trees]
    print(f"Distances between subtrees of {', '.join(str(len(tree)) for tree in trees)} mammals:")
    for title, options in {
        "geodesic": {"space": "poincare"},
        "horospherical": {"space": {"kind": "poincare", "projection": "horospherical"}},
        "unsliced": {"space": "poincare", "method": "exact"},
    }.items():
        print(f" {title}")
        result = post("distance-matrix", x=clouds, **options)
        print_matrix((root.partition(".")[0] for root in ROOTS), result["distances"], 2)


def compare_eeg_sessions(post: PostFunction, path: Path) -> None:
    data = np.load(path)
    first_session, second_session = (data["covs"][data["session"] == session] for session in (0, 1))
    halves = np.array_split(np.random.default_rng(0).permutation(first_session), 2)
    pairs = {
        "two sessions": (first_session, second_session),
        "random halves of one session": halves,
    }
    print("Two-sample tests on EEG covariances:")
    for metric, name in itertools.product(("log_euclidean", "affine_invariant"), pairs):
        x, y = (matrices.tolist() for matrices in pairs[name])
        result = post("two-sample-test", x=x, y=y, space={"kind": "spd", "metric": metric})
        distance, p_value = result["statistic"], result["p_value"]
        print(f"  {metric}, {name}: distance {distance:.3f}, p = {p_value:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare data in three non-Euclidean spaces.")
    parser.add_argument("data", type=Path, help="directory of the data sets")
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="URL of the service")
    arguments = parser.parse_args()
    api_key = os.environ.get("SLICEWISE_API_KEY")
    headers = {"Prefer": "wait=300"} | ({"Authorization": f"Bearer {api_key}"} if api_key else {})
    with httpx.Client(base_url=arguments.url, headers=headers, timeout=310) as client:
        post = partial(post_request, client)
        compare_earth_events(post, arguments.data / "earth")
        compare_mammal_subtrees(post, arguments.data / "hyperbolic" / "wordnet_mammals_2d.csv")
        compare_eeg_sessions(post, arguments.data / "eeg_bci_iv_2a" / "subject09.npz")


if __name__ == "__main__":
    main()
