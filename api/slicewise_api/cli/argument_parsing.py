"""Converts command-line arguments to request values, by the field types in the catalogue."""

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from slicewise_api.cli.errors import exit_with_error

type Field = dict[str, Any]

# Located without importing the client, which would use half of the time budget of --help.
_CLIENT_DIRECTORY = Path(getattr(find_spec("slicewise_client"), "origin", "")).parent
CATALOGUE: dict[str, Any] = json.loads((_CLIENT_DIRECTORY / "catalogue.json").read_bytes())
#: The field types that accept a file.
DATA_TYPES = ("array", "values", "measure", "measures", "table", "Document")
_ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors", "")
_DATASET_PATTERN = re.compile(r"dataset:.*|[0-9a-f]{32}")
_TEXT_SUFFIXES = (".txt", ".md")
_MEASURE_ROLES = ("columns", "without", "weights")
_DOCUMENT_ROLES = (*_MEASURE_ROLES, "group_by", "histogram_by", "text", "id", "label", "metadata")


def _split_items(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes."""
    items, depth = [""], 0
    for token in re.findall(r'"(?:[^"\\]|\\.)*"|.', text, re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items]


def _parse_json_or_text(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(text)
    return text


def parse_names(text: str) -> list[str]:
    """Parse a comma-separated list, in which a name may be quoted."""
    return [_parse_json_or_text(item) if item[:1] == '"' else item for item in _split_items(text)]


class ArgumentConverter:
    """Converts the arguments of one command, and uploads the files that they name.

    In every method, `field_path` is the location of the value in the request, such as `x[0]`.

    Attributes:
        file_by_field: The file that filled each field path, for error messages.
        used_table_options: The table options that applied to at least one file.
    """

    def __init__(
        self, upload_file: Callable[[Path], str], table_options: dict[str, Any], *, has_y: bool
    ) -> None:
        self._upload_file, self._table_options = upload_file, table_options
        self._has_y = has_y  # if a matrix has both x and y, a single table may be a single measure
        self.file_by_field: dict[str, str] = {}
        self.used_table_options: set[str] = set()

    def convert_field(self, field: Field, arguments: Sequence[str], field_path: str) -> Any:
        if not field.get("repeated"):
            if field["type"] == "measures":
                if len(arguments) == 1 and arguments[0] in field.get("choices", ()):
                    return arguments[0]
                return self._convert_measures(arguments, field_path)
            return self._convert_item(field, arguments[-1], field_path)
        items = list(arguments)
        # An option's argument can list several items, unless each item is a set of measures.
        if not field.get("positional") and field["type"] != "measures":
            if field["type"] not in CATALOGUE["options"]:
                items = [name for item in items for name in parse_names(item.strip("[]"))]
            elif len(items) == 1 and items[0][:1] == "[":
                items = _split_items(items[0][1:-1])
        return [
            self._convert_item(field, item, f"{field_path}[{index}]")
            for index, item in enumerate(items)
        ]

    def _convert_item(self, field: Field, argument: str, field_path: str) -> Any:
        field_type, value = field["type"], _parse_json_or_text(argument)
        if field_type == "Document":
            return self._convert_document(argument, field_path)
        if field_type == "measures":
            return self._convert_measures([argument], field_path)
        if field_type == "object" and not isinstance(value, dict):
            exit_with_error(f'{field_path} must be a JSON object, such as {{"year": 2024}}')
        if field_type == "string" or argument in field.get("choices", ()):
            return argument
        if field_type in CATALOGUE["options"]:
            return self._convert_spec(field_type, argument, field_path)
        if field_type not in DATA_TYPES or isinstance(value, list | dict):
            return value
        if not _is_file(argument):
            if isinstance(numbers := _parse_json_or_text(f"[{argument}]"), list):
                return numbers
            if field_type == "values" and "," in _split_columns(argument)[0]:
                return parse_names(argument)
            if "Distribution" in field.get("alternatives", ()):
                kinds = CATALOGUE["options"]["Distribution"][0]["choices"]
                if _split_items(argument.strip("{}"))[0] in kinds:
                    return self._convert_spec("Distribution", argument, field_path)
        roles = _MEASURE_ROLES if field_type == "measure" else ()
        return self._convert_file(argument, field_path, *roles)

    def _convert_spec(self, model_name: str, argument: str, field_path: str) -> Any:
        """Parse JSON, or `kind,name=value,…`, in which the first field needs no name."""
        if isinstance(value := _parse_json_or_text(argument), dict):
            return value
        if model_name == "Embeddings" and _is_file(argument):
            return self._convert_file(argument, field_path)
        if model_name == "SampleSheet" and not argument.startswith("dataset="):
            name, *items = [argument] if _is_file(argument) else _split_items(argument)
            columns = self._convert_spec(model_name, ",".join(["dataset=", *items]), field_path)
            return columns | self._convert_file(name, field_path)
        fields, options = {field["name"]: field for field in CATALOGUE["options"][model_name]}, {}
        for item in filter(None, _split_items(argument[1:-1] if argument[:1] == "{" else argument)):
            assignment = re.fullmatch(r"([\w-]+)=(.*)", item, re.DOTALL)
            name, text = assignment.groups() if assignment else (next(iter(fields)), item)
            if (name := name.replace("-", "_")) in options:
                exit_with_error(
                    f"{field_path} has {item!r} without a name; put a list in brackets, as in [0,1]"
                )
            # An unknown name is passed on, so that validation suggests the closest field.
            options[name] = (
                self.convert_field(fields[name], [text], f"{field_path}.{name}")
                if name in fields
                else 0
            )
        return options

    def _convert_file(self, argument: str, field_path: str, *roles: str) -> dict[str, Any]:
        """Convert FILE or dataset:ID, with an optional :COLUMNS suffix, to a dataset reference."""
        name, columns = _split_columns(argument)
        is_stored = _DATASET_PATTERN.fullmatch(name) and not Path(name).exists()
        dataset_id = name.removeprefix("dataset:") if is_stored else self._upload_file(Path(name))
        reference = {"dataset": dataset_id}
        self.file_by_field[field_path] = name
        root_field = re.split(r"[.\[]", field_path)[0]
        for role in roles:
            for option in (role, f"{root_field}_{role}"):
                self.used_table_options.add(option)
                if option in self._table_options:
                    reference[role] = self._table_options[option]
        return reference | ({"columns": parse_names(columns), "without": None} if columns else {})

    def _convert_measures(self, arguments: Sequence[str], field_path: str) -> Any:
        grouping_roles = self._table_options.keys() & {"group_by", "histogram_by"}
        if len(arguments) == 1:
            if isinstance(value := _parse_json_or_text(arguments[0]), list | dict):
                return value
            is_stacked = Path(_split_columns(arguments[0])[0]).suffix.lower() in _ARRAY_SUFFIXES
            if grouping_roles or is_stacked or not self._has_y:
                roles = (*_MEASURE_ROLES, *grouping_roles)
                return self._convert_file(arguments[0], field_path, *roles)
        if grouping_roles:
            exit_with_error(
                f"--group-by and --histogram-by require one file for {field_path}, "
                f"got {len(arguments)}"
            )
        measures = [
            self._convert_item({"type": "measure"}, argument, f"{field_path}.measures[{index}]")
            for index, argument in enumerate(arguments)
        ]
        labels = [Path(argument).stem for argument in arguments]
        labels = labels if len(set(labels)) == len(labels) else list(arguments)
        for label, argument in zip(labels, arguments, strict=True):
            self.file_by_field[f"{field_path}[{label!r}]"] = argument
        self.file_by_field[field_path] = ", ".join(arguments[:3]) + ", …" * (len(arguments) > 3)
        return {"labels": labels, "measures": measures}

    def _convert_document(self, argument: str, field_path: str) -> Any:
        if self._table_options.keys() & {"text", "group_by", "histogram_by"}:
            return {"table": self._convert_file(argument, field_path, *_DOCUMENT_ROLES)}
        if Path(argument).suffix.lower() not in _TEXT_SUFFIXES:
            measure = self._convert_item({"type": "measure"}, argument, field_path)
            return {"id": argument, "measure": measure}
        from bs4 import UnicodeDammit

        text = UnicodeDammit(Path(argument).read_bytes(), user_encodings=["utf-8", "cp1252"])
        return {"id": argument, "text": text.unicode_markup or ""}


def _is_existing_path(name: str) -> bool:
    with contextlib.suppress(OSError):  # a long list of numbers exceeds the file name limit
        return Path(name).exists()
    return False


def _split_columns(argument: str) -> tuple[str, str | None]:
    """Split FILE:COLUMNS, unless the colon belongs to the file name or to `dataset:`."""
    name, _, columns = argument.rpartition(":")
    has_no_columns = _is_existing_path(argument) or name in ("", "dataset")
    return (argument, None) if has_no_columns else (name, columns)


def _is_file(argument: str) -> bool:
    return argument.startswith("dataset:") or _is_existing_path(_split_columns(argument)[0])
