"""One command per operation in the catalogue."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from slicewise_api.cli import executors, output
from slicewise_api.cli.argument_parsing import (
    CATALOGUE,
    DATA_TYPES,
    ArgumentConverter,
    Field,
    parse_names,
)
from slicewise_api.cli.errors import exit_if_drifted, exit_with_error, report_errors

_SCALAR_TYPES = {"number": float, "integer": int, "boolean": bool}
_METAVARS = {
    "array": "FILE|NUMBERS",
    "values": "FILE:COLUMN|A,B,…",
    "measure": "FILE",
    "measures": "FILE",
    "table": "FILE",
    "Document": "FILE",
    "object": "JSON",
}
_TABLE_OPTION_HELP = {
    "columns": "The coordinate columns, comma-separated and case-insensitive. [default: all]",
    "without": "The columns to exclude from the coordinates.",
    "weights": "The column of weights.",
    "group_by": "Each distinct value in this column defines one measure.",
    "histogram_by": "Each row is a histogram, named by this column. "
    "The other column names are the bin locations.",
    "text": "Each row is a document, with its text in this column.",
    "id": "The column of document IDs.",
    "label": "The column of document labels.",
    "metadata": "The columns of document metadata, comma-separated.",
}
# Each field type accepts this many of the table options, from the first.
_TABLE_OPTION_COUNTS = {"measure": 3, "measures": 5, "Document": 9}
_LIST_ROLES = {"columns", "without", "metadata"}
_ANIMATION_SNAPSHOT_COUNT = 150  # the animation selects its frames from these
_EPILOG = (
    "A FILE is CSV, TSV, xlsx, Parquet, JSON, npy, npz, safetensors or a mesh, or dataset:ID. "
    "FILE:a,b selects those columns or arrays. A SPEC is JSON, or a short form such as "
    "gaussian,mean=[0,0]."
)


class OperationCommand(click.Command):
    """The command of one operation. Its many options are built only if it is invoked."""

    def __init__(self, operation_name: str, command_name: str | None = None) -> None:
        self._operation = CATALOGUE["operations"][operation_name]
        self._sections: dict[str, list[click.Parameter]] = {}
        super().__init__(
            command_name or operation_name,
            help=self._operation["summary"] + ".",
            callback=partial(_run_command, operation_name),
        )

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        self._sections = _build_sections(self._operation)
        self.params = [parameter for section in self._sections.values() for parameter in section]
        self.epilog = _EPILOG if "Tables" in self._sections else None
        return super().make_context(*args, **kwargs)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, parameters in self._sections.items():
            options = (option for option in parameters if isinstance(option, click.Option))
            if rows := list(filter(None, (option.get_help_record(ctx) for option in options))):
                with formatter.section(title):
                    formatter.write_dl(rows)


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _build_option(field: Field, parameter_name: str | None = None) -> click.Option:
    field_type, help_text = field["type"], field["help"].replace("`", "")
    kwargs: dict[str, Any] = {"multiple": True, "metavar": _METAVARS.get(field_type, "TEXT")}
    if field_type in CATALOGUE["options"] and field_type not in DATA_TYPES:
        first_field, *other_fields = CATALOGUE["options"][field_type]
        kinds = "|".join(first_field.get("choices", [first_field["name"] + "=…"]))
        help_text += f" {kinds}, then any of: {', '.join(f['name'] for f in other_fields)}."
        kwargs["metavar"] = "SPEC"
    elif field.get("repeated"):
        kwargs["metavar"] = "|".join(field.get("choices", ["A,B,…"]))
    elif field_type == "boolean" and not field["default"]:
        kwargs = {"is_flag": True, "default": None}
    elif field_type not in (*DATA_TYPES, "object"):
        choices = field.get("choices")
        kwargs = {"type": click.Choice(choices) if choices else _SCALAR_TYPES.get(field_type)}
    if field["default"] is not None and "is_flag" not in kwargs:
        help_text += f" [default: {field['default']}]"
    return click.Option(
        [_format_flag(field["name"]), parameter_name or field["name"]],
        help=help_text.strip(),
        required=field["required"] and field["name"] != "functional",  # --target can replace it
        **kwargs,
    )


def _is_argument(field: Field, previous_arguments: list[click.Parameter]) -> bool:
    """Files and IDs are positional arguments, up to and including the first variadic one."""
    return (
        field["positional"]
        and field["type"] in (*DATA_TYPES, "string", "Distribution")
        and all(argument.nargs == 1 for argument in previous_arguments)
    )


def _build_sections(operation: dict[str, Any]) -> dict[str, list[click.Parameter]]:
    """Build the command's parameters, grouped by their section in --help."""
    arguments: list[click.Parameter] = []
    options: list[click.Parameter] = []
    space_options: list[click.Parameter] = []
    for field in (fields := operation["fields"]):
        if _is_argument(field, arguments):
            nargs = -1 if field.get("repeated") or field["type"] == "measures" else 1
            required = field["required"] and field["name"] != "queries"  # --file can replace it
            arguments.append(click.Argument([field["name"]], nargs=nargs, required=required))
        elif field["type"] == "SpaceOptions":
            request_names = {request_field["name"] for request_field in fields}
            space_options.append(_build_option(field))
            space_options += [
                _build_option(space_field, f"space_{space_field['name']}")
                for space_field in CATALOGUE["options"]["SpaceOptions"][1:]
                if space_field["name"] not in request_names
            ]
        else:
            options.append(_build_option(field))
        if field["name"] == "queries":
            options.append(click.Option(["--file"], multiple=True, help="A file of queries."))
        if field["name"] == "functional":
            help_text = "Short for --functional sliced_wasserstein,target=FILE."
            options.append(click.Option(["--target"], metavar="FILE", help=help_text))
        if field["type"] == "SampleSheet":
            options.append(output.BARYCENTERS_OPTION)
    sections = {"": arguments, "Options": options, "Space": space_options}
    if any(field["type"] in DATA_TYPES for field in fields):
        sections["Tables"] = [*_build_table_options(fields), *executors.READ_OPTIONS]
    return sections | {
        "Output": output.build_output_options(has_plot=operation["has_plot"]),
        "Execution": executors.EXECUTION_OPTIONS,
    }


def _build_table_options(fields: list[Field]) -> list[click.Parameter]:
    option_count = max(_TABLE_OPTION_COUNTS.get(field["type"], 0) for field in fields)
    options: list[click.Parameter] = []
    for role, help_text in list(_TABLE_OPTION_HELP.items())[:option_count]:
        flag = "--weight-column" if role == "weights" else _format_flag(role)
        metavar = "NAMES" if role in _LIST_ROLES else "NAME"
        options.append(click.Option([flag, f"table_{role}"], metavar=metavar, help=help_text))
    measure_names = [field["name"] for field in fields if field["type"] in ("measure", "measures")]
    for name in measure_names if len(measure_names) > 1 else ():
        declarations = [f"--{name}-weight-column", f"table_{name}_weights"]
        help_text = f"The column of weights for {name} only."
        options.append(click.Option(declarations, metavar="NAME", help=help_text))
    return options


def _select_flags(flags: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Return the flags that are set and whose names start with `prefix`, without the prefix."""
    return {
        name.removeprefix(prefix): value
        for name, value in flags.items()
        if name.startswith(prefix) and value not in (None, ())
    }


def _build_request(
    fields: list[Field], flags: dict[str, Any], converter: ArgumentConverter
) -> dict[str, Any]:
    request = {}
    for field in fields:
        name, value = field["name"], flags[field["name"]]
        if name == "queries":
            request[name] = converter.convert_field(field, flags["file"], name) + list(value)
        elif isinstance(value, tuple) or (isinstance(value, str) and field["type"] != "string"):
            if arguments := [value] if isinstance(value, str) else value:
                request[name] = converter.convert_field(field, arguments, name)
        elif value is not None:
            request[name] = value
    if space_options := _select_flags(flags, "space_"):
        if (space := request.get("space")) is None:
            exit_with_error(f"{_format_flag(next(iter(space_options)))} requires --space")
        if factors := space_options.get("factors"):
            field = {"type": "Factor", "repeated": True}
            space_options["factors"] = converter.convert_field(field, factors, "space.factors")
        request["space"] = ({"kind": space} if isinstance(space, str) else space) | space_options
    if "functional" in flags and flags["target"] is not None:
        terms = request.setdefault("functional", [])
        field = {"type": "measure", "alternatives": ["Distribution"]}
        field_path = f"functional[{len(terms)}].target"
        target = converter.convert_field(field, [flags["target"]], field_path)
        terms.append({"kind": "sliced_wasserstein", "target": target})
    if "snapshot_every" in flags and output.get_file_format(flags["plot"]) == "gif":
        is_jko = request.get("scheme") == "jko" or "parameterization" in request
        step_count = request.get("steps", 30 if is_jko else 300)
        request.setdefault("snapshot_every", max(1, step_count // _ANIMATION_SNAPSHOT_COUNT))
    return request


def _list_option_names(operation_name: str) -> set[str]:
    """Return the request fields and the column roles that have a flag in this command."""
    operation = CATALOGUE["operations"][operation_name]
    sections = _build_sections(operation)
    names = {field["name"] for field in operation["fields"]} - {item.name for item in sections[""]}
    return names | {
        str(option.name)
        for option in sections.get("Tables", ())
        if str(option.name).startswith("table_")
    }


def _run_command(operation_name: str, /, **flags: Any) -> None:
    fields = CATALOGUE["operations"][operation_name]["fields"]
    table_options = _select_flags(flags, "table_")
    for role in table_options.keys() & _LIST_ROLES:
        table_options[role] = parse_names(table_options[role])
    if "queries" in flags and not (flags["queries"] or flags["file"]):
        exit_with_error("pass a query text, or --file")
    plot_path: Path | None = flags.get("plot")
    file_by_field: dict[str, str] = {}
    with (
        report_errors(file_by_field, _list_option_names(operation_name)),
        executors.open_executor(flags) as executor,
    ):
        upload_file = partial(executors.upload_file, executor, flags)
        converter = ArgumentConverter(upload_file, table_options, has_y=bool(flags.get("y")))
        request = _build_request(fields, flags, converter)
        for role in table_options.keys() - converter.used_table_options:
            flag = _format_flag(role.replace("weights", "weight_column"))
            exit_with_error(f"{flag} does not apply to these inputs")
        file_by_field |= converter.file_by_field
        if flags["detach"]:
            click.echo(executor.submit_job(operation_name, request))
            return
        result = executor.run_operation(operation_name, request, needs_plot=plot_path is not None)
        try:  # write files first, because a closed pipe, as with `head`, ends this process
            if plot_path:
                image_format = output.get_file_format(plot_path)
                plot_path.write_bytes(executor.render_plot(result, image_format))
        finally:
            output.write_result(result, flags)
    exit_if_drifted(result)
