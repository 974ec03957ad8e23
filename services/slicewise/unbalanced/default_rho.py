"""The default ρ: the median ground cost between two points of the inputs."""

import torch
from torch import Tensor

from slicewise.core.measures import Measures
from slicewise.core.rng import RngPurpose, create_substream_rng
from slicewise.core.unbalanced_options import MAX_RHO, MIN_RHO
from slicewise.sliced.estimator import SlicedEstimator

_SAMPLE_SIZE = 64
_DIRECTION_COUNT = 16


def _pool_weights(measures: Measures) -> Tensor:
    """Return each point's weight, summed over the measures that contain it."""
    if measures.weights is None:
        sizes = torch.from_numpy(measures.starts).diff()
        return (1 / sizes.double()).repeat_interleave(sizes).to(measures.points.device)
    return measures.weights.sum(0) if measures.has_shared_support else measures.weights


@torch.no_grad()
def compute_default_rho(estimator: SlicedEstimator) -> float:
    """Return the median cost within a stratified sample of the points, or 1 if they coincide.

    It is robust to outliers, and depends neither on the seed nor on the order of the points.
    """
    evaluator, space, p = estimator.evaluator, estimator.options.space, estimator.options.p
    inputs = [measures for measures in (evaluator.x, evaluator.y) if measures is not None]
    features = torch.cat([measures.points for measures in inputs])
    rng = create_substream_rng(0, RngPurpose.POINT_ORDER)
    axis = torch.from_numpy(rng.random(features.shape[1]))
    order = (features.double() @ axis.to(features.device)).argsort()
    cdf = torch.cat(list(map(_pool_weights, inputs)))[order].cumsum(0)
    # The irregular offset avoids the CDF's steps for equal weights, where rounding would decide.
    levels = (torch.arange(_SAMPLE_SIZE).to(cdf) + 0.4871) / _SAMPLE_SIZE * cdf[-1]
    sample = features[order[torch.searchsorted(cdf, levels)]].double()
    if estimator.is_exact:
        costs = space.compute_feature_distance(sample[:, None], sample) ** p
    else:
        shape = estimator.point_shape
        directions = space.sample_directions(shape, _DIRECTION_COUNT, 0, "orthogonal").vectors
        coordinates = space.project(sample, sample.new_tensor(directions))
        distances = (coordinates[:, None] - coordinates[..., None]).abs()
        if space.is_circular:
            distances = torch.minimum(distances, 1 - distances)
        costs = (distances**p).mean(0)
    positive_costs = costs[(sample[:, None] != sample).any(-1) & (costs > 0)]
    if not len(positive_costs):
        return 1.0
    return float((positive_costs.median() * space.length_unit**p).clamp(MIN_RHO, MAX_RHO))
