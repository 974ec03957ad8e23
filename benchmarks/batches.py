"""Times batches of pairs: the loss against batched torch, and one request against many.

    python -m benchmarks.batches [--url http://127.0.0.1:8000]

The requests are timed only with `--url`, which names a running service.
"""

import argparse

import httpx
import numpy as np
import torch

import slicewise as sw
from benchmarks.timing import time_interleaved_bursts


def time_batched_loss(shape: tuple[int, int, int], direction_count: int) -> None:
    x, y = torch.randn(shape, requires_grad=True), torch.randn(shape) + 0.1
    loss = sw.SlicedWassersteinLoss(n_projections=direction_count)

    def run_torch_step() -> None:
        directions = torch.nn.functional.normalize(torch.randn(direction_count, shape[-1]), dim=1)
        u, v = ((directions @ clouds.mT).sort().values for clouds in (x, y))
        torch.autograd.grad((u - v).square().mean(), x)

    seconds, baseline_seconds = time_interleaved_bursts(
        [lambda: torch.autograd.grad(loss(x, y), x), run_torch_step]
    )
    print(
        f"Loss and gradient, {shape}, L={direction_count}: {seconds * 1e3:.1f} ms, "
        f"batched torch {baseline_seconds * 1e3:.1f} ms, {baseline_seconds / seconds:.1f}×"
    )


def time_requests(url: str) -> None:
    xs, ys = np.random.default_rng(0).normal(size=(2, 1000, 20, 3)).round(4).tolist()
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:

        def post_request(operation: str, x: object, y: object) -> dict[str, object]:
            response = client.post(f"/v1/{operation}", json={"x": x, "y": y})
            assert response.status_code == httpx.codes.OK, response.text
            return dict(response.json())

        seconds, baseline_seconds = time_interleaved_bursts(
            [
                lambda: post_request("compare-pairs", xs, ys),
                lambda: [post_request("distance", x, y) for x, y in zip(xs, ys, strict=True)],
            ]
        )
    print(
        f"1,000 pairs of 20×3 as JSON: one request {seconds * 1e3:.0f} ms, "
        f"one each {baseline_seconds * 1e3:.0f} ms, {baseline_seconds / seconds:.1f}×"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="URL of the service")
    arguments = parser.parse_args()
    sw.warm_up()
    time_batched_loss((32, 128, 384), 128)
    time_batched_loss((16, 1024, 3), 64)
    if arguments.url:
        time_requests(arguments.url)


if __name__ == "__main__":
    main()
