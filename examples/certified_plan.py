"""Match two clouds of 50,000 points to within 1% on a running service, and animate the plan.

    python examples/certified_plan.py OUTPUT.gif [--points 50000] [--url http://127.0.0.1:8000]

The clouds are a Gaussian and a noisy trefoil knot.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from slicewise_client import Client


def sample_clouds(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 2 * np.pi, count)
    knot = [np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), -np.sin(3 * t)]
    return rng.normal(0, 0.6, (count, 3)), np.transpose(knot) + rng.normal(0, 0.15, (count, 3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--points", type=int, default=50_000, help="points in each cloud")
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="URL of the service")
    arguments = parser.parse_args()
    x, y = sample_clouds(arguments.points)
    with Client(arguments.url) as client:
        start_time = time.perf_counter()
        job = client.submit("plan", x=x, y=y, times=[0.5])
        plan = client.wait(job)
        seconds = time.perf_counter() - start_time
        arguments.output.write_bytes(client.plot(job, "gif"))
    print(f"{len(plan.mass):,} entries in {seconds:.1f} s")
    print(f"cost {plan.cost:.5f}, lower bound {plan.lower_bound:.5f}, gap {plan.gap:.2%}")
    halfway_cost = plan.mass @ np.square(plan.interpolated_points[0] - x[plan.rows]).sum(1)
    print(f"halfway, the mass has moved at a cost of {halfway_cost:.5f}")


if __name__ == "__main__":
    main()
