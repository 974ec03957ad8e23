"""The JSON Schemas of all requests and responses, from which every file is generated."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from slicewise_service.collections.documents import DocumentList, StoredDocument
from slicewise_service.collections.manifest import CollectionInfo
from slicewise_service.datasets.store import DatasetInfo
from slicewise_service.gateway.gateway import Info
from slicewise_service.jobs.quota import Usage
from slicewise_service.jobs.record import Job
from slicewise_service.operations.registry import OPERATIONS
from slicewise_service.schemas.arrays import Array, Measure, ResultArray
from slicewise_service.schemas.labels import ResultValues, Values
from slicewise_service.schemas.measure_sets import MeasureSetInput
from slicewise_service.schemas.tables import TableInput
from slicewise_service.storage.model_repository import ModelInfo

type Schema = dict[str, Any]

_RESOURCE_MODELS = (
    Job,
    DatasetInfo,
    ModelInfo,
    CollectionInfo,
    DocumentList,
    StoredDocument,
    Info,
    Usage,
)


class _DataTypes(BaseModel):
    """The unions that carry array data, each of which the client represents as a single type.

    A field has the first of these types whose JSON forms it all accepts, so a union must precede
    the unions that it contains.
    """

    measures: MeasureSetInput
    measure: Measure
    values: Values
    table: TableInput
    array: Array
    result_values: ResultValues
    result_array: ResultArray


def get_reference_name(schema: Schema) -> str:
    """Return the name of the model that `schema` refers to, or an empty string."""
    return str(schema.get("$ref", "")).rpartition("/")[2]


def list_choices(schema: Schema) -> list[Any]:
    """Return the values of a `Literal`, or an empty list for any other type."""
    return list(schema.get("enum", [schema["const"]] if "const" in schema else []))


def _flatten_union(schema: Schema) -> list[Schema]:
    if "anyOf" not in schema:
        return [schema]
    return [leaf for member in schema["anyOf"] for leaf in _flatten_union(member)]


class SchemaIndex:
    """The schema of every model, by name.

    Attributes:
        definitions: The JSON Schema of each model.
        option_names: The models nested in requests.
        result_names: The result models of the operations.
        response_names: The results, the stored resources, and the models nested in either.
    """

    def __init__(self) -> None:
        requests = [operation.request_schema for operation in OPERATIONS.values()]
        results = [operation.result_schema for operation in OPERATIONS.values()]
        models: list[Any] = [_DataTypes, *_RESOURCE_MODELS, *requests, *results]
        _, document = models_json_schema([(model, "validation") for model in models])
        self.definitions: dict[str, Schema] = document["$defs"]
        self._members_by_data_type = {
            name: _flatten_union(schema)
            for name, schema in self.get_properties(_DataTypes.__name__).items()
        }
        self._data_members = list(chain.from_iterable(self._members_by_data_type.values()))
        request_names = [model.__name__ for model in requests]
        self.option_names = self._find_nested_models(request_names, exclude=request_names)
        self.result_names = list(dict.fromkeys(model.__name__ for model in results))
        roots = [*(model.__name__ for model in _RESOURCE_MODELS), *self.result_names]
        self.response_names = self._find_nested_models(roots, exclude=self.option_names)

    def get_properties(self, model_name: str) -> dict[str, Schema]:
        return dict(self.definitions[model_name]["properties"])

    def is_required(self, model_name: str, field_name: str) -> bool:
        return field_name in self.definitions[model_name].get("required", ())

    def split_union(self, schema: Schema) -> tuple[str | None, list[Schema]]:
        """Return the field of `_DataTypes` that `schema` contains, and its non-data members."""
        members = _flatten_union(schema)
        for data_type, data_members in self._members_by_data_type.items():
            if all(member in members for member in data_members):
                return data_type, [member for member in members if member not in self._data_members]
        return None, members

    def _find_nested_models(self, roots: Iterable[str], exclude: list[str]) -> list[str]:
        names = list(dict.fromkeys(roots))
        for name in names:  # a breadth-first search, which appends to `names`
            for schema in self.get_properties(name).values():
                names += [n for n in dict.fromkeys(self._find_references(schema)) if n not in names]
        return [name for name in names if name not in exclude]

    def _find_references(self, schema: Schema) -> Iterator[str]:
        for member in self.split_union(schema)[1]:
            if name := get_reference_name(member):
                yield name
            elif isinstance(
                item_schema := member.get("items") or member.get("additionalProperties"), dict
            ):
                yield from self._find_references(item_schema)
