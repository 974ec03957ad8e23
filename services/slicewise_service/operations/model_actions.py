"""The operations that apply a stored model: `model-sample`, `model-predict` and so on."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    Field,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)
from torch import Tensor

from slicewise import InputError, Space
from slicewise.core import Progress
from slicewise.learning import PredictionProblem
from slicewise.spaces import deserialize_space
from slicewise.storage import deserialize_model
from slicewise.validation import raise_on_first_invalid
from slicewise_service.cost_model.learning import (
    estimate_model_action_workload,
    estimate_prediction_workload,
)
from slicewise_service.cost_model.shapes import estimate_pca_transform_workload
from slicewise_service.operations.operation import Operation
from slicewise_service.operations.regress import GROUP_FIELDS, MoreGroups, convert_groups
from slicewise_service.operations.sample import SampleResult
from slicewise_service.plots import PlotFunction
from slicewise_service.plots.models import plot_model_points, plot_predictions
from slicewise_service.plots.point_clouds import plot_log_density
from slicewise_service.schemas.arrays import (
    IDENTITY_SERIALIZER,
    AnyArray,
    Array,
    RequestModel,
    ResultArray,
    get_resolver,
    read_array,
)
from slicewise_service.schemas.gaussians import Gaussians, build_measure_set, extract_gaussians
from slicewise_service.schemas.labels import ResultValues
from slicewise_service.schemas.measure_sets import (
    AnyMeasureSet,
    get_measure_labels,
    read_measure_set,
)
from slicewise_service.schemas.serialization import to_serializable
from slicewise_service.tasks.single_step import SingleStepTask
from slicewise_service.tasks.task import ExecutionContext

_KINDS_WITH_MEASURE_INPUTS = ("pca", "regression")


def _resolve_model(value: Any, info: ValidationInfo) -> Any:
    """Replace an id by the stored model, so that a job is unaffected if the model is deleted."""
    if info.context is None:
        return value
    if not isinstance(value, str):
        raise InputError("", "should be a model's id")
    resolver = get_resolver(info)
    model_dict = resolver.load_model(value)
    resolver.latitude_first = model_dict.get("space", {}).get("coordinates") == "lat_lon"
    resolver.register_column_order(model_dict.get("names"))
    return model_dict


class ModelRequest(RequestModel):
    action: ClassVar[str]

    model: Annotated[
        Any, PlainValidator(_resolve_model, json_schema_input_type=str), IDENTITY_SERIALIZER
    ] = Field(
        None,
        validate_default=True,
        description="The id of the stored model. Over REST, it is part of the path.",
    )

    @field_validator("model")
    @classmethod
    def _check_action(cls, model_dict: Any) -> Any:
        kind, actions = model_dict["kind"], model_dict["actions"]
        if cls.action not in actions:
            message = (
                f"has no {cls.action}: it is a {kind} model, which supports {', '.join(actions)}"
            )
            if kind == "flow" and cls.action == "log-density":
                message += "; its flow had no entropy term"
            raise InputError("", message)
        return model_dict

    def get_space(self) -> Space:
        return deserialize_space(self.model.get("space", {"kind": "euclidean"}))


def _read_model_input(value: Any, info: ValidationInfo) -> Any:
    if value is None or "model" not in info.data:
        return None
    if info.data["model"]["kind"] in _KINDS_WITH_MEASURE_INPUTS:
        return read_measure_set(value, info)
    return read_array(value, info)


_ModelInput = Annotated[
    Any,
    PlainValidator(_read_model_input, json_schema_input_type=AnyMeasureSet | AnyArray),
    IDENTITY_SERIALIZER,
    Field(description="Points of shape (n, d), or measures if the model was trained on measures."),
]


class ModelSampleRequest(ModelRequest):
    action = "sample"

    n: int = Field(ge=1, le=10**12, description="The number of points.")
    seed: int = Field(0, ge=0, lt=2**63, description="The same seed gives the same points.")


class ModelLogDensityRequest(ModelRequest):
    action = "log-density"

    x: Array = Field(description="The points, of shape (n, d).")


class ModelEncodeRequest(ModelLogDensityRequest):
    action = "encode"


class ModelDecodeRequest(ModelRequest):
    action = "decode"

    x: Array = Field(description="The latent codes, of shape (n, latent_dim).")


class ModelTransformRequest(ModelRequest):
    action = "transform"

    x: _ModelInput = None
    gaussians: Gaussians = Field(None, description="For a PCA model, Gaussians instead of `x`.")

    @model_validator(mode="before")
    @classmethod
    def _extract_gaussians(cls, data: Any) -> Any:
        return extract_gaussians(data, "x")


class ModelPredictRequest(ModelRequest):
    action = "predict"

    x: _ModelInput
    more_x: MoreGroups = Field([])


class ModelLogDensityResult(BaseModel):
    log_density: ResultArray = Field(
        description="The log-density at each point, of shape (n,), for the space's volume measure."
    )


class ModelPredictResult(BaseModel):
    predictions: ResultValues = Field(
        description="The predicted numbers for each input, or a classifier's labels."
    )
    x_labels: list[str] | None = Field(description="The label of each measure, if they have any.")


def _serialize_finite(output: Tensor, description: str) -> Any:
    message = f"is too far from the training data for its {description} to be finite"
    raise_on_first_invalid(~output.isfinite(), output, "x", message)
    return to_serializable(output)


def _create_pointwise_task(
    request: Any, build_response: Callable[[Any], BaseModel]
) -> SingleStepTask:
    """Create a task that calls the model's method for `request.action` on the rows of `x`."""
    if request.x is None:
        raise InputError("x", "is required")
    for name in ("gaussians", "more_x"):
        if getattr(request, name, None):
            raise InputError(name, f"does not apply to a {request.model['kind']} model; omit it")
    # The actions and the methods of a model are both released names.
    method = getattr(deserialize_model(request.model), request.action.replace("-", "_"))
    method(request.x[:1])  # rejects a wrong shape before a job is created
    workload = estimate_model_action_workload(
        request.model, request.get_space(), len(request.x), "x"
    )
    return SingleStepTask(workload, lambda _: build_response(method(request.x)))


def _create_sample_task(request: ModelSampleRequest, context: ExecutionContext) -> SingleStepTask:
    def sample_points(_: Progress | None) -> SampleResult:
        points = deserialize_model(request.model).sample(request.n, seed=request.seed)
        return SampleResult(points=to_serializable(points), names=request.model.get("names"))

    workload = estimate_model_action_workload(request.model, request.get_space(), request.n, "n")
    return SingleStepTask(workload, sample_points)


def _create_log_density_task(
    request: ModelLogDensityRequest, context: ExecutionContext
) -> SingleStepTask:
    return _create_pointwise_task(
        request,
        lambda output: ModelLogDensityResult(log_density=_serialize_finite(output, "log-density")),
    )


def _create_mapping_task(request: Any, context: ExecutionContext) -> SingleStepTask:
    """Create the task of `encode`, `decode` or `transform`."""
    if request.model["kind"] != "pca":
        names = None if request.action == "encode" else request.model.get("names")
        return _create_pointwise_task(
            request,
            lambda output: SampleResult(points=_serialize_finite(output, "image"), names=names),
        )
    model = deserialize_model(request.model)
    measures = build_measure_set(request.x, request.gaussians, "x")
    measures.check_one_dimensional()
    return SingleStepTask(
        estimate_pca_transform_workload(model, measures),
        lambda progress: SampleResult(
            points=to_serializable(model.compute_scores(measures, progress))
        ),
    )


def _create_predict_task(request: ModelPredictRequest, context: ExecutionContext) -> SingleStepTask:
    if request.model["kind"] != "regression" or request.x is None:
        return _create_pointwise_task(
            request, lambda labels: ModelPredictResult(predictions=labels, x_labels=None)
        )
    model = deserialize_model(request.model)
    groups = convert_groups(request.x, request.more_x, model.space)
    problem = PredictionProblem(model, groups, GROUP_FIELDS)

    def predict_targets(progress: Progress | None) -> ModelPredictResult:
        predictions = to_serializable(problem.solve(progress))
        return ModelPredictResult(predictions=predictions, x_labels=get_measure_labels(request.x))

    return SingleStepTask(estimate_prediction_workload(problem), predict_targets)


def _define_action(
    request_schema: type[ModelRequest],
    summary: str,
    create_task: Callable[[Any, ExecutionContext], SingleStepTask] = _create_mapping_task,
    result_schema: type[BaseModel] = SampleResult,
    plot: PlotFunction = plot_model_points,
) -> Operation:
    return Operation(
        name=f"model-{request_schema.action}",
        summary=summary,
        request_schema=request_schema,
        result_schema=result_schema,
        create_task=create_task,
        plot=plot,
        examples={},
        route=f"models/{{model}}/{request_schema.action}",
    )


MODEL_ACTIONS = (
    _define_action(ModelSampleRequest, "Sample points from a stored model", _create_sample_task),
    _define_action(
        ModelLogDensityRequest,
        "Compute a stored model's log-density at given points",
        _create_log_density_task,
        ModelLogDensityResult,
        plot_log_density,
    ),
    _define_action(ModelEncodeRequest, "Encode points with a stored model"),
    _define_action(ModelDecodeRequest, "Decode latent codes with a stored autoencoder"),
    _define_action(
        ModelTransformRequest, "Apply a stored adaptation to points, or a stored PCA to measures"
    ),
    _define_action(
        ModelPredictRequest,
        "Predict numbers or labels with a stored model",
        _create_predict_task,
        ModelPredictResult,
        plot_predictions,
    ),
)
