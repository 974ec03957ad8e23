"""The geometries, one per module, and their registry."""

from dataclasses import asdict
from typing import Any

from slicewise.core.errors import InputError, format_suggestion
from slicewise.spaces.base import Space
from slicewise.spaces.circle import Circle
from slicewise.spaces.directions import Sampling
from slicewise.spaces.euclidean import Euclidean
from slicewise.spaces.hyperbolic import Hyperbolic, HyperbolicProjection, Lorentz, Poincare
from slicewise.spaces.isometries import count_motion_parameters
from slicewise.spaces.product import Product
from slicewise.spaces.spd import SPD, SPDMetric, SPDSlices
from slicewise.spaces.sphere import Sphere, SphereCoordinates

__all__ = [
    "CAPTURABLE_SPACES",
    "SPACES",
    "SPD",
    "Circle",
    "Euclidean",
    "Hyperbolic",
    "HyperbolicProjection",
    "Lorentz",
    "Poincare",
    "Product",
    "SPDMetric",
    "SPDSlices",
    "Sampling",
    "Space",
    "Sphere",
    "SphereCoordinates",
    "as_space",
    "count_motion_parameters",
    "deserialize_space",
    "serialize_space",
]

#: The spaces that can be selected by name, in the library and in the service.
SPACES: dict[str, type[Space]] = {
    space.kind: space for space in (Euclidean, Circle, Sphere, Poincare, Lorentz, SPD, Product)
}

#: The spaces whose GPU operations a CUDA graph can record at any input size.
CAPTURABLE_SPACES = (Euclidean, Circle, Sphere, Poincare, Lorentz)


def as_space(space: Space | str) -> Space:
    """Return `space`, or the space of that kind with its default options."""
    if isinstance(space, Space):
        return space
    if not isinstance(space, str) or space not in SPACES:
        raise InputError("space", f"{space!r} is unknown; {format_suggestion(str(space), SPACES)}")
    return SPACES[space]()


def serialize_space(space: Space) -> dict[str, Any]:
    """Return the JSON form that requests and stored models use: the kind, and each option."""
    if isinstance(space, Product):
        factors = [serialize_space(factor) | {"size": size} for factor, size in space.factors]
        return {"kind": space.kind, "factors": factors}
    return {"kind": space.kind, **asdict(space)}  # type: ignore[call-overload]


def deserialize_space(description: dict[str, Any]) -> Space:
    options = {name: value for name, value in description.items() if name not in ("kind", "size")}
    if "factors" in options:
        factors = options["factors"]
        options["factors"] = [(deserialize_space(factor), factor["size"]) for factor in factors]
    return SPACES[description["kind"]](**options)
