"""Selects, fits and stores the proposal distribution of one estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slicewise.backends.devices import is_on_host
from slicewise.core.progress import Progress
from slicewise.sliced.evaluator import SliceEvaluator
from slicewise.sliced.importance import gaussian, singular
from slicewise.sliced.importance.gaussian import GaussianProposal
from slicewise.sliced.importance.product import ProductProposal
from slicewise.sliced.importance.singular import SingularProposal
from slicewise.sliced.options import SlicedOptions
from slicewise.spaces.base import Shape, Space
from slicewise.spaces.product import Product
from slicewise.spaces.singularities import SingularFactor

type Proposal = GaussianProposal | SingularProposal | ProductProposal


@dataclass(frozen=True)
class ImportanceSampler:
    """The proposals that apply to a space and a p. The singular one is preferred."""

    space: Space
    point_shape: Shape
    p: float
    #: Those with a heavy tail, by their index in `space.list_singular_factors`.
    singular_factors: dict[int, SingularFactor]
    allows_gaussian: bool

    @classmethod
    def from_options(cls, options: SlicedOptions, point_shape: Shape) -> "ImportanceSampler | None":
        """Return None if directions are uniform for all data."""
        space, p = options.space, float(options.p)
        factors = {
            index: factor
            for index, factor in enumerate(space.list_singular_factors(point_shape))
            if singular.has_heavy_tail(factor.singularity, p)
        }
        # The Gaussian proposal favors the largest displacements, which unbalanced transport drops.
        allows_gaussian = not options.unbalanced and gaussian.benefits_from_gaussian_proposal(
            space, point_shape, p
        )
        if not factors and not allows_gaussian:
            return None
        return cls(space, point_shape, p, factors, allows_gaussian)

    def may_be_concentrated(self, evaluator: SliceEvaluator) -> bool:
        """Return False if a fast check, which needs host points, rules out `fit_singular`."""
        return not all(
            is_on_host(evaluator.x.points)
            and singular.is_dispersed(
                factor.select_features(evaluator.operands), factor.singularity
            )
            for factor in self.singular_factors.values()
        )

    def summarize_measures(self, evaluator: SliceEvaluator, progress: Progress | None) -> Tensor:
        """Return the input of `fit_singular`, on the device of the points."""
        summaries = [
            singular.summarize_measures(
                factor.select_features(evaluator.operands), factor.singularity, progress
            )
            for factor in self.singular_factors.values()
        ]
        return summaries[0] if len(summaries) == 1 else torch.cat(summaries, 1)

    def fit_singular(self, summary: np.ndarray) -> Proposal | None:
        components = {}
        for index, (singularity, columns, _) in self.singular_factors.items():
            # A factor's block has its features, and then the displacement.
            width = len(summary[0]) if columns.stop is None else columns.stop - columns.start + 1
            block, summary = summary[:, :width], summary[:, width:]
            if proposal := SingularProposal.fit(singularity, block, self.p):
                components[index] = proposal
        if components and isinstance(self.space, Product):
            return ProductProposal(self.space, self.point_shape, components)
        return components.get(0)

    def fit_gaussian(self, evaluator: SliceEvaluator, progress: Progress | None) -> Proposal | None:
        if not self.allows_gaussian:
            return None
        return GaussianProposal.fit(evaluator, self.point_shape, progress)

    def deserialize_proposal(self, stored: dict[str, Any]) -> Proposal:
        if "factors" in stored:
            return GaussianProposal(torch.tensor(stored["factors"]))
        if "components" not in stored:
            return self._deserialize_singular(0, stored)
        components = {
            index: self._deserialize_singular(index, component)
            for index, component in stored["components"]
        }
        return ProductProposal(self.space, self.point_shape, components)

    def _deserialize_singular(self, index: int, stored: dict[str, Any]) -> SingularProposal:
        singularity = self.singular_factors[index].singularity
        return SingularProposal(singularity, stored["anchors"], stored["min_sines"])


def serialize_proposal(proposal: Proposal) -> dict[str, Any]:
    if isinstance(proposal, GaussianProposal):
        return {"factors": proposal.factors.numpy(force=True)}
    if isinstance(proposal, ProductProposal):
        components = proposal.components.items()
        return {"components": [[index, serialize_proposal(value)] for index, value in components]}
    return {"anchors": proposal.anchors, "min_sines": proposal.min_sines}
