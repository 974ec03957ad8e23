"""Train an autoencoder on MNIST digits as point clouds, with the batched, compiled loss.

    python examples/point_cloud_autoencoder.py DATA [--loss slicewise torch pot] [--steps 500]

DATA contains mnist_5k.npz, whose `images` have shape (count, 28, 28). MNIST is by Y. LeCun,
C. Cortes and C. Burges. Each loss trains the same network on the same batches.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import ot
import torch
from torch import Tensor, nn

import slicewise as sw

POINT_COUNT, BATCH_SIZE, DIRECTION_COUNT = 256, 32, 64
type Loss = Callable[[Tensor, Tensor], Tensor]


def sample_point_clouds(images: np.ndarray) -> Tensor:
    """Sample each image's pixels in proportion to their intensity, as points in [-1, 1]²."""
    intensities = torch.from_numpy(images).flatten(1).float()
    indices = torch.multinomial(intensities, POINT_COUNT, replacement=True)
    pixels = torch.stack(torch.unravel_index(indices, images.shape[1:]), -1)
    return (pixels + torch.rand(pixels.shape)) * 2 / images.shape[-1] - 1


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 64), nn.ReLU())
        self.decoder = nn.Sequential(
            nn.LayerNorm(64), nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 2 * POINT_COUNT)
        )

    def forward(self, clouds: Tensor) -> Tensor:
        codes = self.encoder(clouds).mean(1)  # independent of the order of the points
        points: Tensor = self.decoder(codes)
        return points.view_as(clouds)


def compute_torch_loss(x: Tensor, y: Tensor) -> Tensor:
    directions = nn.functional.normalize(torch.randn(DIRECTION_COUNT, 2), dim=1)
    u, v = ((directions @ clouds.mT).sort().values for clouds in (x, y))
    return (u - v).square().mean()


def compute_pot_loss(x: Tensor, y: Tensor) -> Tensor:
    distances = [
        ot.sliced_wasserstein_distance(*pair, n_projections=DIRECTION_COUNT)
        for pair in zip(x, y, strict=True)
    ]
    return torch.stack(distances).square().mean()


def build_loss(name: str, backend: str) -> Loss:
    if name == "pot":
        return compute_pot_loss
    loss = sw.SlicedWassersteinLoss(n_projections=DIRECTION_COUNT)
    function: Loss = loss if name == "slicewise" else compute_torch_loss
    return torch.compile(function, fullgraph=True, backend=backend)


def train_network(network: nn.Module, clouds: Tensor, loss: Loss, step_count: int) -> float:
    """Return the median seconds of a step."""
    optimizer, durations = torch.optim.Adam(network.parameters(), lr=3e-3), []
    for indices in torch.randint(len(clouds), (step_count, BATCH_SIZE)):
        batch, start = clouds[indices], time.perf_counter()
        optimizer.zero_grad()
        torch.autograd.backward(loss(network(batch), batch))
        optimizer.step()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def main() -> None:
    losses = ["slicewise", "torch", "pot"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains mnist_5k.npz")
    parser.add_argument("--loss", nargs="+", choices=losses, default=losses)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--backend", default="inductor", help="backend of torch.compile")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    clouds = sample_point_clouds(np.load(arguments.data / "mnist_5k.npz")["images"])
    is_held_out = torch.arange(len(clouds)) % 10 == 0
    held_out = clouds[is_held_out]
    sw.warm_up()
    for name in arguments.loss:
        torch.manual_seed(0)
        network, loss = Autoencoder(), build_loss(name, arguments.backend)
        before = sw.compare_pairs(network(held_out).detach(), held_out).distances.mean()
        seconds = train_network(network, clouds[~is_held_out], loss, arguments.steps)
        after = sw.compare_pairs(network(held_out).detach(), held_out).distances.mean()
        print(f"{name}: held-out distance {before:.3f} to {after:.3f}, {seconds * 1e3:.1f} ms/step")


if __name__ == "__main__":
    main()
