"""Base classes of the generated response types."""

from pydantic import BaseModel, ConfigDict, Field


class ResponseModel(BaseModel):
    """An immutable object in a response. Fields that a newer server adds are preserved."""

    model_config = ConfigDict(
        arbitrary_types_allowed=True, defer_build=True, extra="allow", frozen=True
    )


class Result(ResponseModel):
    """The result of an operation.

    Attributes:
        job: The ID of the job that computed the result, or None if it did not run as a job.
    """

    job: str | None = Field(None, repr=False)
