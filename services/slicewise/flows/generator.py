"""The generator of a neural flow: a network, an affine map, and the space's exponential map."""

import math
import threading
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from cachetools import LRUCache, cached
from numpy.random import Generator
from torch import Tensor, nn

from slicewise.core.errors import InputError
from slicewise.core.inference_mode import exit_inference_mode
from slicewise.distributions.families import Distribution
from slicewise.distributions.sampling import sample
from slicewise.spaces import Space
from slicewise.storage.model import Model
from slicewise.validation.arrays import Array
from slicewise.validation.measures import MeasureInput, check_compatible_points, validate_measures

Architecture = Literal["realnvp", "plain"]

_SPLINE_BIN_COUNT = 12


class GeneratorNetwork(nn.Module):
    """A map from ℝᵈ to ℝᵈ. The order and shapes of its parameters are part of the stored format."""

    def __init__(self, architecture: Architecture, dimension: int) -> None:
        import zuko  # imported lazily, because few calls need it

        super().__init__()
        self.is_invertible = architecture == "realnvp"
        with torch.random.fork_rng(devices=[]):  # the default initialization is never used
            if not self.is_invertible:
                hidden_widths = [max(64, 2 * dimension)] * 3
                self.layers = zuko.nn.MLP(dimension, dimension, hidden_widths, nn.Tanh)
            else:
                # Coupling layers are slow to split a mode and do not exist in one dimension, so an
                # elementwise spline comes first.
                shapes = [(_SPLINE_BIN_COUNT,), (_SPLINE_BIN_COUNT,), (_SPLINE_BIN_COUNT - 1,)]
                spline = zuko.transforms.MonotonicRQSTransform
                layers = [zuko.flows.ElementWiseTransform(dimension, 0, spline, shapes)]
                if dimension > 1:
                    options = {"hidden_features": [max(32, dimension)] * 2, "activation": nn.Tanh}
                    realnvp = zuko.flows.RealNVP(dimension, transforms=4, **options)
                    layers += realnvp.transform.transforms
                self.layers = zuko.lazy.LazyComposedTransform(*layers)
        self._shapes = {name: tensor.shape for name, tensor in self.named_parameters()}

    def forward(self, inputs: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        if not self.is_invertible:
            return inputs + self.layers(inputs), inputs.new_zeros(len(inputs))
        transform = self.layers(None)
        outputs, log_det_jacobian = (transform.inv if inverse else transform).call_and_ladj(inputs)
        return outputs, log_det_jacobian

    def create_identity_parameters(self, rng: Generator) -> Tensor:
        """Return flat parameters with random hidden layers and output layers of 0: the identity."""
        mlps = [module for module in self.modules() if isinstance(module, nn.Sequential)]
        hidden_ids = {id(tensor) for mlp in mlps for tensor in list(mlp.parameters())[:-2]}
        chunks = []
        for tensor in self.parameters():
            deviation = 1.5 / math.sqrt(tensor.shape[1]) if tensor.ndim == 2 else 0.7
            chunks.append(rng.normal(0, deviation * (id(tensor) in hidden_ids), tensor.numel()))
        return torch.from_numpy(np.concatenate(chunks))

    def call_with_parameters(
        self, flat_parameters: Tensor, inputs: Tensor, *, inverse: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the outputs and the log-determinant of the Jacobian, in float64."""
        sizes = [shape.numel() for shape in self._shapes.values()]
        chunks = flat_parameters.to(inputs).split(sizes)
        parameters = {
            name: chunk.view(shape)
            for (name, shape), chunk in zip(self._shapes.items(), chunks, strict=True)
        }
        outputs, log_det_jacobian = torch.func.functional_call(
            self.to(inputs.device), parameters, (inputs, inverse)
        )
        return outputs.double(), log_det_jacobian.double()


@cached(LRUCache(8), lambda *args: (threading.get_ident(), *args), threading.Lock())
@exit_inference_mode  # a later flow differentiates through the buffers of the cached network
def get_network(architecture: Architecture, dimension: int) -> GeneratorNetwork:
    """Return a network for this thread only, because a call temporarily replaces its parameters."""
    return GeneratorNetwork(architecture, dimension)


def compute_normal_log_density(latents: Tensor) -> Tensor:
    return -(latents.double().square().sum(1) + latents.shape[1] * math.log(2 * math.pi)) / 2


@dataclass(frozen=True)
class NeuralModel(Distribution, Model):
    """The generator that `flow` trains with `parameterization="neural"`.

        x = exp_{base_point}(mean + cholesky_factor · network(z)),  z ~ N(0, I)

    It is also a `Distribution`, so it can be the initial measure or the target of another flow.

    Attributes:
        space: The space of the points, with intrinsic dimension d.
        architecture: "realnvp", which is invertible, if the flow had an entropy term, and
            otherwise "plain".
        base_point: The point whose tangent space the network maps to, shape (1, *point_shape).
        mean: The offset of the affine map, shape (d,).
        cholesky_factor: The lower-triangular matrix of the affine map, shape (d, d).
        parameters: The flattened parameters of the network.

    Examples:
        >>> terms = [sw.Potential(sw.Gaussian(0)), sw.Entropy()]
        >>> model = sw.flow(sw.Gaussian(0), terms, parameterization="neural", steps=1).model
        >>> model.sample(3).shape
        torch.Size([3, 1])
        >>> round(model.log_density([[0.0]]).item(), 1)
        -0.9
    """

    space: Space
    architecture: Architecture
    base_point: Tensor
    mean: Tensor
    cholesky_factor: Tensor
    parameters: Tensor

    kind = "model"
    model_kind = "flow"
    stored_keys: ClassVar = {"base_point": "base", "cholesky_factor": "root"}

    @property
    def actions(self) -> list[str]:
        return ["sample", "log-density"] if self.architecture == "realnvp" else ["sample"]

    @property
    def _network(self) -> GeneratorNetwork:
        return get_network(self.architecture, len(self.mean))

    @property
    def default_space(self) -> Space:
        return self.space

    def get_point_size(self, space: Space) -> int:
        return self.base_point.numel()

    def sample_points(self, space: Space, n: int, rng: Generator, field: str) -> Tensor:
        if space != self.space:
            raise InputError(field, f"is a model in the space {self.space}, but space is {space}")
        latents = torch.from_numpy(rng.standard_normal((max(n, 1), len(self.mean))))
        outputs, _ = self._network.call_with_parameters(self.parameters, latents.to(self.mean))
        tangents = self.mean + outputs @ self.cholesky_factor.T
        return space.exp_from_frame(self.base_point, tangents)[:n].cpu()

    def sample(self, n: int, *, seed: int = 0) -> Tensor:
        """Sample points from the model.

        Args:
            n: The number of points, at least 1.
            seed: The same seed gives the same points.

        Returns:
            Float64 points on the CPU, shape (n, *point_shape).

        Raises:
            InputError: If `n` or `seed` is invalid.
        """
        return sample(self, n, seed=seed).points

    def log_density(self, x: Array) -> Tensor:
        """Compute the log-density with respect to the Riemannian volume of the space.

        Args:
            x: Points of the model's space, shape (n, *point_shape).

        Returns:
            The log-density at each point, shape (n,).

        Raises:
            InputError: If `x` is invalid, or if the flow had no entropy term.
        """
        x = self.create_alignment().align_points(x, "x")
        if self.architecture == "plain":
            raise InputError("model", "has no density, because its flow had no entropy term")
        points = validate_measures([MeasureInput(x, None, "x", "")], self.space, None).points
        points, factor = points.to(self.base_point), self.cholesky_factor
        check_compatible_points(self.base_point, "the model", points, "x")
        tangents, exp_log_det = self.space.log_to_frame(self.base_point, points)
        outputs = torch.linalg.solve_triangular(factor, (tangents - self.mean).T, upper=False).T
        latents, inverse_log_det = self._network.call_with_parameters(
            self.parameters, outputs, inverse=True
        )
        affine_log_det = factor.diag().log().sum()
        return compute_normal_log_density(latents) + inverse_log_det - affine_log_det - exp_log_det
