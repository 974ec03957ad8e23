"""The request schema of a space."""

from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from slicewise import InputError, spaces
from slicewise.spaces import HyperbolicProjection, SPDMetric, SPDSlices, SphereCoordinates
from slicewise_service.schemas.arrays import RequestModel
from slicewise_service.schemas.resolver import ReferenceResolver

if TYPE_CHECKING:
    SpaceKind = str
else:
    SpaceKind = Literal[*spaces.SPACES]


# Each field other than `kind` and `size` has the name of an option of a space class.
class _SharedSpaceOptions(RequestModel):
    kind: SpaceKind = Field(description="The geometry.")
    projection: HyperbolicProjection | None = Field(
        None, description="For poincare and lorentz: the projection, geodesic by default."
    )
    curvature: float | None = Field(
        None, description="For poincare and lorentz: a negative number, -1 by default."
    )
    metric: SPDMetric | None = Field(
        None, description="For spd: the metric, log_euclidean by default."
    )
    ridge: float | None = Field(
        None, description="For spd: the multiple of the identity to add to every matrix."
    )
    slices: SPDSlices | None = Field(
        None, description="For spd: the distribution of directions, spectral by default."
    )

    def build_space(self, field: str = "space") -> spaces.Space:
        """Build the library's space. Errors name their fields under the prefix `field`."""
        options = {name: value for name, value in self if value is not None}
        space_class: Any = spaces.SPACES[options.pop("kind")]
        options.pop("size", None)
        # `Product` stores its factors in a private field.
        supported = {option.name.removeprefix("_") for option in fields(space_class)}
        for name in options.keys() - supported:
            raise InputError(f"{field}.{name}", f"is not an option of {self.kind} space")
        if "factors" in options:
            options["factors"] = [
                (factor.build_space(f"{field}.factors[{index}]"), factor.size)
                for index, factor in enumerate(options["factors"])
            ]
        try:
            space: spaces.Space = space_class(**options)
        except InputError as error:
            raise InputError(field + error.field.removeprefix("space"), error.cause) from None
        return space


class Factor(_SharedSpaceOptions):
    kind: Literal["euclidean", "poincare", "lorentz", "spd"] = Field(description="The geometry.")
    projection: Literal["horospherical"] | None = Field(
        None, description="A hyperbolic factor always uses the horospherical projection."
    )
    size: int = Field(description="The number of columns: d + 1 for lorentz, and d² for spd.")


class SpaceOptions(_SharedSpaceOptions):
    period: float | None = Field(None, description="For circle: the circumference, 1 by default.")
    coordinates: SphereCoordinates | None = Field(
        None,
        description="For sphere: cartesian by default, or lat_lon if a table has latitude and "
        "longitude columns.",
    )
    factors: list[Factor] | None = Field(
        None, max_length=256, description="For product: the factors, in the order of their columns."
    )


def _configure_resolver(space: SpaceOptions, info: ValidationInfo) -> SpaceOptions:
    """Set how datasets are read. Every request declares its space before its points."""
    if isinstance(info.context, ReferenceResolver):
        info.context.latitude_first = space.coordinates == "lat_lon"
        info.context.may_be_degrees = space.kind == "sphere" and space.coordinates is None
    return space


Space = Annotated[
    SpaceOptions,
    BeforeValidator(
        lambda value: {"kind": value} if isinstance(value, str) else value,
        json_schema_input_type=SpaceKind | SpaceOptions,
    ),
    AfterValidator(_configure_resolver),
]
