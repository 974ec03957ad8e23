"""Time and memory estimates for training models, and for the actions of stored models."""

from collections.abc import Sequence
from typing import Any

import torch

from slicewise import Space
from slicewise.core import Measures
from slicewise.learning import (
    AdaptationProblem,
    AutoencoderProblem,
    DensityProblem,
    PredictionProblem,
    PrototypesProblem,
    RegressionProblem,
    TrainingProblem,
    count_parameters,
)
from slicewise.sliced import SlicedEstimator, SlicedOptions
from slicewise.spaces import count_motion_parameters
from slicewise_service.cost_model.comparisons import ComparisonCostModel
from slicewise_service.cost_model.workload import Workload


def estimate_adaptation_workload(problem: AdaptationProblem) -> Workload:
    x, y, space, steps = problem.x.points, problem.y.points, problem.space, problem.steps
    step = ComparisonCostModel(problem.estimator, with_gradients=True).estimate_distance_workload()
    feature_seconds = (len(x) + len(y)) * space.estimate_cost(x).feature_seconds
    motion_size = count_motion_parameters(space, x) if problem.method == "transform" else 0
    moment_seconds = 0.0
    if problem.method == "linear":  # one step, with d × d matrices
        dimension = space.get_dimension(tuple(x.shape[1:]))
        steps, motion_size = min(steps, 1), dimension**2
        moment_seconds = 1e-10 * (len(x) + len(y)) * motion_size
    return Workload(
        30 * feature_seconds
        + moment_seconds
        + steps * (1e-3 + 1.2 * step.seconds + 2e-9 * motion_size**1.5),
        step.memory_bytes + 200 * (x.numel() + y.numel()) + 600 * motion_size + 60 * steps,
        "source",
        requires_job=True,
        gpu_seconds_saved=steps * step.gpu_seconds_saved,
    )


def _estimate_embeddings(
    groups: Sequence[Measures], options: SlicedOptions, n_quantiles: int
) -> list[Workload]:
    workloads = []
    for group in groups:
        estimator = SlicedEstimator(group, None, options, compute_intervals=False)
        output_count = len(group) * estimator.initial_projection_count * n_quantiles // 4
        cost_model = ComparisonCostModel(estimator, with_gradients=False)
        workloads.append(cost_model.estimate_per_measure_workload(output_count))
    return workloads


def estimate_regression_workload(problem: RegressionProblem) -> Workload:
    groups, n = problem.groups, len(problem.groups[0])
    embeddings = _estimate_embeddings(groups, problem.options, problem.n_quantiles)
    slice_count = 1 if problem.is_one_dimensional else problem.options.n_projections
    feature_count = len(groups) * problem.n_quantiles * slice_count
    output_count = problem.centered_targets.shape[1]
    pair_seconds = 2e-10 * feature_count + 2e-9 * n + 5e-7 + 1e-8 * output_count
    kernel_bytes = 16 * n * (feature_count + n * (3 + len(groups)))
    return Workload(
        0.025 + sum(embedding.seconds for embedding in embeddings) + n**2 * pair_seconds,
        max(embedding.memory_bytes for embedding in embeddings) + kernel_bytes,
        "x",
        requires_job=True,
    )


def estimate_prediction_workload(problem: PredictionProblem) -> Workload:
    embeddings = _estimate_embeddings(problem.groups, problem.options, problem.model.n_quantiles)
    entry_count = sum(features.numel() for features in problem.model.features)
    kernel_seconds = entry_count * (5e-9 + 4e-11 * len(problem.groups[0]))
    seconds = sum(embedding.seconds for embedding in embeddings) + kernel_seconds
    return Workload(seconds, embeddings[0].memory_bytes + 20 * entry_count, "x")


def _estimate_training_workload(
    problem: TrainingProblem,
    layer_widths: Sequence[int],
    network_count: int,
    overhead_seconds: float,
) -> Workload:
    """`overhead_seconds` is each network's time in a step, apart from its matrix arithmetic."""
    steps, batch_size = problem.steps, problem.batch_size
    parameter_count = network_count * count_parameters(layer_widths)
    arithmetic_seconds = parameter_count * (8e-9 + 7e-11 * batch_size)
    total_overhead_seconds = network_count * overhead_seconds * (1 + batch_size / 256)
    activation_count = network_count * sum(layer_widths) * max(batch_size, 5000)
    memory_bytes = 60 * parameter_count + 24 * activation_count + 60 * steps
    field = "steps" if memory_bytes < 1e9 else "batch_size" if batch_size > parameter_count else "x"
    return Workload(
        steps * (1e-3 + total_overhead_seconds + arithmetic_seconds),
        memory_bytes,
        field,
        requires_job=True,
        gpu_seconds_saved=steps * arithmetic_seconds,
    )


def estimate_density_workload(problem: DensityProblem) -> Workload:
    return _estimate_training_workload(problem, problem.layer_widths, problem.n_layers, 1.6e-3)


def estimate_autoencoder_workload(problem: AutoencoderProblem) -> Workload:
    return _estimate_training_workload(problem, problem.layer_widths, 2, 1.2e-3)


def estimate_prototypes_workload(problem: PrototypesProblem) -> Workload:
    # Generating the prototypes needs their pairwise products, which cost as much as a square layer.
    layer_widths = [*problem.layer_widths, len(problem.classes), len(problem.classes)]
    return _estimate_training_workload(problem, layer_widths, 1, 3e-3)


def estimate_model_action_workload(
    model_dict: dict[str, Any], space: Space, point_count: int, field: str
) -> Workload:
    """Estimate applying a model to points. `model_dict` has the stored keys of model format 1."""

    def list_sizes(*keys: str) -> list[int]:
        return [model_dict[key].size for key in keys if key in model_dict]

    point_size = max(32, *list_sizes("base", "mean", "rotations"))
    point_seconds = 1e-6 + 2e-10 * sum(list_sizes("parameters", "anchors"))
    if "base" in model_dict:
        point_seconds += 10 * space.estimate_cost(torch.tensor(model_dict["base"])).feature_seconds
    point_seconds += 4e-6 * len(model_dict.get("rotations", ()))
    copy_count = 12 if model_dict["kind"] == "flow" else 6
    return Workload(
        5e-3 + point_count * point_seconds, 8 * copy_count * point_count * point_size, field
    )
