"""The work that `benchmarks.gpu` times, each with the alternatives that a user could choose."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import ot
import torch
from torch import Tensor
from torch.nn.functional import normalize

import slicewise as sw

type Call = Callable[[], Tensor]


@dataclass
class Case:
    """`compute(*inputs)` is timed on the GPU, and on the CPU with copies of the inputs."""

    compute: Callable[..., Tensor]
    inputs: list[Tensor]
    #: Each alternative gives the same result, within `tolerance` in relative norm.
    alternatives: dict[str, Call] = field(default_factory=dict)
    targets: dict[str, float] = field(default_factory=dict)
    tolerance: float = 1e-3


class CaseBuilder:
    def __init__(self, device: torch.device, scale: float) -> None:
        self._device, self._scale = device, scale
        self._generator = torch.Generator().manual_seed(0)

    def scale_size(self, size: int) -> int:
        return max(2, round(size * self._scale))

    def sample_cloud(self, point_count: int, *shape: int, mean: float = 0) -> Tensor:
        size = self.scale_size(point_count), *shape
        return (torch.randn(size, generator=self._generator) + mean).to(self._device)

    def get_directions(
        self, dimension: int, direction_count: int, space: str = "euclidean"
    ) -> Tensor:
        directions = sw.draw_directions(dimension, n_projections=direction_count, space=space)
        return directions.to(self._device, torch.float32)

    def build_pair(self, size: int, dimension: int, gradient: bool = False) -> Case:
        x, y = self.sample_cloud(size, dimension), self.sample_cloud(size, dimension, mean=0.3)
        directions = self.get_directions(dimension, self.scale_size(200))

        def run_case(compute_cost: Callable[..., Tensor], x: Tensor, y: Tensor) -> Tensor:
            cost = compute_cost(x, y)
            return torch.autograd.grad(cost, x)[0] if gradient else cost

        def compute_cost(x: Tensor, y: Tensor) -> Tensor:
            return sw.distance(x, y, n_projections=len(directions)).cost

        def compute_pot_cost(x: Tensor, y: Tensor) -> Tensor:
            return ot.sliced_wasserstein_distance(x, y, projections=directions.T) ** 2

        alternatives = {
            "torch": partial(run_case, partial(compute_torch_cost, directions), x, y),
            "POT": partial(run_case, compute_pot_cost, x, y),
        }
        inputs = [x.requires_grad_(gradient), y]
        # POT sums a million float32 weights with an error of about 1%.
        return Case(
            partial(run_case, compute_cost), inputs, alternatives, {"torch": 2, "POT": 10}, 0.02
        )

    def build_resampled_pair(
        self, size: int, dimension: int, direction_count: int, loss: bool
    ) -> Case:
        """With new directions at each call, so results agree only within their sampling error."""
        x, y = self.sample_cloud(size, dimension), self.sample_cloud(size, dimension, mean=0.3)
        direction_count, seeds = self.scale_size(direction_count), count(1)
        criterion = {key: sw.SlicedWassersteinLoss(n_projections=direction_count) for key in (0, 1)}

        def compute_result(x: Tensor, y: Tensor) -> Tensor:
            if not loss:
                return sw.distance(x, y, n_projections=direction_count, seed=next(seeds)).cost
            torch.autograd.grad(cost := criterion[x.is_cpu](x, y), x)
            return cost

        def compute_with_torch() -> Tensor:
            directions = normalize(torch.randn(direction_count, dimension, device=x.device))
            cost = compute_torch_cost(directions, x, y)
            if loss:
                torch.autograd.grad(cost, x)
            return cost

        inputs = [x.requires_grad_(loss), y]
        return Case(compute_result, inputs, {"torch": compute_with_torch}, {"torch": 1 + loss}, 0.4)

    def build_matrix(
        self, measure_count: int, size: int, dimension: int, direction_count: int
    ) -> Case:
        clouds = self.sample_cloud(measure_count, self.scale_size(size), dimension)
        directions = self.get_directions(dimension, self.scale_size(direction_count))

        def compute_result(clouds: Tensor) -> Tensor:
            return sw.distance_matrix(clouds, n_projections=len(directions)).distances

        def compute_with_torch() -> Tensor:
            features = (directions @ clouds.mT).sort().values.flatten(1)
            return torch.cdist(features, features) / features.shape[1] ** 0.5

        return Case(compute_result, [clouds], {"torch": compute_with_torch}, {"torch": 2}, 0.02)

    def build_ragged_matrix(self) -> Case:
        sizes = torch.randint(58, 174, (self.scale_size(500),), generator=self._generator).tolist()
        points = torch.randn(sum(sizes), 300, generator=self._generator).to(self._device)
        weights = torch.rand(sum(sizes), generator=self._generator).to(self._device)

        def compute_result(points: Tensor, weights: Tensor) -> Tensor:
            options = {"x_weights": weights.split(sizes), "n_projections": self.scale_size(500)}
            return sw.distance_matrix(points.split(sizes), **options).distances

        return Case(compute_result, [points, weights], targets={"CPU": 10})

    def build_weighted_pair(self) -> Case:
        x, y = self.sample_cloud(100_000, 3), self.sample_cloud(70_000, 3, mean=0.3)
        weights = self.sample_cloud(100_000).abs()

        def compute_result(x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
            return sw.distance(x, y, x_weights=weights, n_projections=self.scale_size(200)).cost

        return Case(compute_result, [x, y, weights], targets={"CPU": 1})

    def compute_distance(self, x: Tensor, y: Tensor, **options: object) -> Tensor:
        return sw.distance(x, y, n_projections=self.scale_size(200), **options).distance

    def build_sphere(self) -> Case:
        x, y = (normalize(self.sample_cloud(10_000, 3, mean=mean)) for mean in (0, 0.7))
        planes = self.get_directions(3, self.scale_size(200), "sphere").mT
        pot = partial(ot.sliced_wasserstein_sphere, n_projections=len(planes), projections=planes)
        compute_result = partial(self.compute_distance, space="sphere")
        return Case(
            compute_result, [x, y], {"POT": partial(pot, x, y)}, {"POT": 20, "CPU": 10}, 0.01
        )

    def build_hyperbolic(self) -> Case:
        clouds = (self.sample_cloud(100_000, 10, mean=mean) for mean in (0, 0.3))
        inputs = [cloud / (1 + cloud.norm(dim=1, keepdim=True)) for cloud in clouds]
        return Case(partial(self.compute_distance, space="poincare"), inputs, targets={"CPU": 10})

    def build_unbalanced(self, method: str) -> Case:
        x, y = self.sample_cloud(10_000, 3), self.sample_cloud(10_000, 3, mean=0.5)
        directions, unbalanced = (
            self.get_directions(3, self.scale_size(200)),
            sw.Unbalanced(method, 1),
        )

        def compute_with_pot() -> Tensor:
            return ot.unbalanced_sliced_ot(x, y, 1.0, projections=directions.T)[-1].sqrt()

        compute_result = partial(self.compute_distance, unbalanced=unbalanced)
        if method == "suot":
            return Case(compute_result, [x, y], targets={"CPU": 1})
        # POT stops after ten iterations, short of convergence.
        return Case(compute_result, [x, y], {"POT": compute_with_pot}, {"POT": 20}, 0.2)

    def build_test(self) -> Case:
        def compute_result(x: Tensor, y: Tensor) -> Tensor:
            sizes = {"n_projections": self.scale_size(256), "n_permutations": self.scale_size(999)}
            result = sw.two_sample_test(x, y, **sizes)
            return torch.tensor([result.statistic, result.p_value])

        return Case(
            compute_result, [self.sample_cloud(5000, 32) for _ in range(2)], targets={"CPU": 10}
        )

    def build_flow(self) -> Case:
        x, y = self.sample_cloud(10_000, 3), self.sample_cloud(10_000, 3, mean=2)
        steps, direction_count = self.scale_size(100), self.scale_size(200)

        def compute_result(x: Tensor, y: Tensor) -> Tensor:
            options = {"steps": steps, "step_size": 0.1, "n_projections": direction_count}
            return sw.flow(x, sw.SlicedWasserstein(y), **options).points

        def compute_with_torch() -> Tensor:
            points = x
            for _ in range(steps):
                directions = normalize(torch.randn(direction_count, 3, device=x.device))
                cost = compute_torch_cost(directions, points := points.detach().requires_grad_(), y)
                points = points - 0.05 * len(x) * torch.autograd.grad(cost, points)[0]
            return points

        return Case(compute_result, [x, y], {"torch": compute_with_torch}, {"torch": 3}, 0.1)

    def list_cases(self) -> Iterator[tuple[str, Callable[[], Case]]]:
        for size, dimension in ((500, 16), (10_000, 64), (100_000, 3), (1_000_000, 3)):
            yield f"Pair, {size:,}×{dimension}", partial(self.build_pair, size, dimension)
        for size, dimension in ((10_000, 16), (100_000, 3), (1_000_000, 3)):
            yield f"Gradient, {size:,}×{dimension}", partial(self.build_pair, size, dimension, True)
        resampled = self.build_resampled_pair
        yield "Loss step, 256×128, L=256", partial(resampled, 256, 128, 256, True)
        yield "Loss step, 4,096×512, L=512", partial(resampled, 4096, 512, 512, True)
        yield "New seed, 50,000×2,048, L=1,000", partial(resampled, 50_000, 2048, 1000, False)
        yield "Matrix, 300 of 256×32, L=100", partial(self.build_matrix, 300, 256, 32, 100)
        yield "Matrix, 2,000 of 1,024×3, L=128", partial(self.build_matrix, 2000, 1024, 3, 128)
        yield "Weighted matrix, 500 of about 116×300, L=500", self.build_ragged_matrix
        yield "Weighted pair, 100,000 and 70,000×3", self.build_weighted_pair
        yield "Sphere, 10,000", self.build_sphere
        yield "Poincaré ball, 100,000×10", self.build_hyperbolic
        yield "USW, 10,000×3", partial(self.build_unbalanced, "usw")
        yield "SUOT, 10,000×3", partial(self.build_unbalanced, "suot")
        yield "Two-sample test, 5,000×32, L=256", self.build_test
        yield "Flow of 100 steps, 10,000×3", self.build_flow


def compute_torch_cost(directions: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """What a user writes by hand for equal sizes. It validates nothing and has no error bar."""
    x_sorted, y_sorted = ((directions @ cloud.T).sort().values for cloud in (x, y))
    return (x_sorted - y_sorted).square().mean()
