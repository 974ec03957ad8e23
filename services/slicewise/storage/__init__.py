"""The stored format of trained models."""

from slicewise.storage.model import deserialize_model, encode_model_file

__all__ = ["deserialize_model", "encode_model_file"]
