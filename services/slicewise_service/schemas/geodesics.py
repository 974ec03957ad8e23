"""The request and result fields that `busemann` and `pca` share."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, model_validator

from slicewise.geodesics import MeasureSet
from slicewise_service.schemas.arrays import RequestModel, ResultArray
from slicewise_service.schemas.gaussians import Gaussians, build_measure_set, extract_gaussians
from slicewise_service.schemas.measure_sets import MeasureSetInput, get_measure_labels

TimeRange = Annotated[
    list[float | None],
    Field(description="The first and last time at which it is a geodesic; null means unbounded."),
]
MeasureLabels = Annotated[
    list[str] | None, Field(description="The name of each measure, if the measures have names.")
]


class GeodesicRequest(RequestModel):
    measures: MeasureSetInput | None = Field(
        None, description="M one-dimensional samples or histograms."
    )
    gaussians: Gaussians = Field(None, description="M Gaussians, instead of `measures`.")

    @model_validator(mode="before")
    @classmethod
    def _extract_gaussians(cls, payload: Any) -> Any:
        return extract_gaussians(payload, "measures")

    def build_measures(self) -> MeasureSet:
        return build_measure_set(self.measures, self.gaussians, "measures")

    def get_labels(self) -> list[str] | None:
        return None if self.measures is None else get_measure_labels(self.measures)


class Distributions(BaseModel):
    """M distributions: either one-dimensional discrete measures, or Gaussians."""

    points: ResultArray | None = Field(description="Each discrete measure's support, (M, n).")
    weights: ResultArray | None = Field(description="The weights that all supports share, (n,).")
    means: ResultArray | None = Field(description="Each Gaussian's mean, (M, d).")
    covariances: ResultArray | None = Field(description="Each Gaussian's covariance, (M, d, d).")
