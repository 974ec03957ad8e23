"""The commands for jobs, datasets, collections and models."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from slicewise_api.cli import executors, output
from slicewise_api.cli.errors import exit_if_drifted, report_errors
from slicewise_api.cli.operations import OperationCommand
from slicewise_api.cli.settings import load_local_settings

if TYPE_CHECKING:
    from slicewise_client import AsyncClient

type Flags = dict[str, Any]
#: Returns the response or the list of responses to print, or None.
type Action = Callable[[AsyncClient, Flags], Awaitable[Any]]

_LIST_COLUMNS = {
    "job": ["id", "operation", "state", "progress", "created_at", "inputs"],
    "dataset": ["id", "name", "shape", "columns", "created_at"],
    "collection": ["id", "name", "kind", "size", "created_at"],
    "model": ["id", "name", "operation", "actions", "created_at"],
}
_ID_ARGUMENT = click.Argument(["id"])
_FILE_ARGUMENT = click.Argument(["file"], type=click.Path(path_type=Path))
_KEEP_SECONDS_OPTION = click.Option(
    ["--keep-seconds"], type=float, help="The dataset's time to live."
)
_OFFSET_OPTION = click.Option(
    ["--offset"], default=0, show_default=True, help="The number of rows to skip."
)
_PAGE_OPTIONS = [
    click.Option(["--limit"], default=100, show_default=True, help="The maximum number of rows."),
    _OFFSET_OPTION,
]
_RESOURCE_PAGE_OPTIONS = [
    click.Option(["--limit"], type=int, help="The maximum number of rows. [default: all]"),
    _OFFSET_OPTION,
]
_STATE_OPTION = click.Option(
    ["--state"],
    type=click.Choice(["queued", "running", "succeeded", "failed", "cancelled"]),
    help="List only the jobs in this state.",
)


def _create_client(flags: Flags) -> "AsyncClient":
    """Without --url, the client calls an in-process REST application on the data directory."""
    import httpx

    from slicewise_client import AsyncClient

    if flags["url"]:
        return AsyncClient(flags["url"])
    from slicewise_api.rest.app import create_app
    from slicewise_api.telemetry import Telemetry
    from slicewise_service.gateway.gateway import Gateway
    from slicewise_service.jobs.lifecycle import open_job_manager
    from slicewise_service.observability.logging import configure_logging

    configure_logging("error")
    jobs = open_job_manager(load_local_settings(flags["data_dir"]))
    app = create_app(Gateway(jobs), Telemetry(jobs.store))
    return AsyncClient("localhost", transport=httpx.ASGITransport(app))


def _build_command(
    name: str,
    help_text: str | None,
    action: Action,
    *parameters: click.Parameter,
    columns: list[str] | None = None,
) -> click.Command:
    """Build a command that prints the action's response, as a table if `columns` is set."""

    async def run_action(flags: Flags) -> Any:
        async with _create_client(flags) as client:
            return await action(client, flags)

    def run_command(**flags: Any) -> None:
        import asyncio

        from slicewise_api.tables import tabulate_records

        with report_errors({"body": str(flags.get("file"))}, {"limit", "offset", "keep_seconds"}):
            if (response := asyncio.run(run_action(flags))) is None:
                return
        is_list = isinstance(response, list)
        records = [
            item.model_dump(mode="json", fallback=lambda array: array.tolist())
            for item in (response if is_list else [response])
        ]
        if flags["as_json"]:
            sys.stdout.buffer.write(output.serialize_json(records if is_list else records[0]))
        elif columns:
            output.print_table(tabulate_records(records, columns))
        else:
            output.print_scalars({k: v for k, v in records[0].items() if v is not None})

    params = list(dict.fromkeys([*parameters, output.JSON_OPTION, *executors.CONNECTION_OPTIONS]))
    return click.Command(name, callback=run_command, params=params, help=help_text)


def _build_group(resource_type: Any, *extra_commands: click.Command) -> click.Group:
    """Build the `list`, `get` and `delete` commands of a resource type."""
    page_options = (
        [*_PAGE_OPTIONS, _STATE_OPTION] if resource_type == "job" else _RESOURCE_PAGE_OPTIONS
    )

    def list_resources(client: "AsyncClient", flags: Flags) -> Any:
        page = {option.name: flags[option.name] for option in page_options if option.name}
        return getattr(client, f"{resource_type}s")(**page)

    def get_resource(client: "AsyncClient", flags: Flags) -> Any:
        return getattr(client, resource_type)(flags["id"])

    def delete_resource(client: "AsyncClient", flags: Flags) -> Any:
        return client.delete(resource_type, flags["id"])

    commands = [
        _build_command(
            "list",
            f"List the {resource_type}s, newest first.",
            list_resources,
            *page_options,
            columns=_LIST_COLUMNS[resource_type],
        ),
        _build_command("get", f"Show a {resource_type}.", get_resource, _ID_ARGUMENT),
        _build_command("delete", f"Delete a {resource_type}.", delete_resource, _ID_ARGUMENT),
        *extra_commands,
    ]
    command_names = ", ".join(str(command.name) for command in commands)
    return click.Group(f"{resource_type}s", commands, help=f"{command_names}.")


def _define_command(
    name: str, *parameters: click.Parameter, columns: list[str] | None = None
) -> Callable[[Action], click.Command]:
    """Decorate an action as a command, whose help is the action's docstring."""
    return lambda action: _build_command(name, action.__doc__, action, *parameters, columns=columns)


@_define_command("result", _ID_ARGUMENT, *output.build_output_options(has_plot=True))
async def _write_job_result(client: "AsyncClient", flags: Flags) -> None:
    """Wait for a job, and show its result."""
    output.write_result(result := (await client.wait(flags["id"])).model_dump(), flags)
    if plot_path := flags["plot"]:
        image_format: Any = output.get_file_format(plot_path)
        plot_path.write_bytes(await client.plot(flags["id"], image_format))
    exit_if_drifted(result)


@_define_command("cancel", _ID_ARGUMENT)
def _cancel_job(client: "AsyncClient", flags: Flags) -> Any:
    """Cancel a job."""
    return client.cancel(flags["id"])


@_define_command("upload", _FILE_ARGUMENT, _KEEP_SECONDS_OPTION, *executors.READ_OPTIONS)
def _upload_dataset(client: "AsyncClient", flags: Flags) -> Any:
    """Store a file, which any command then accepts as dataset:ID."""
    read_options = executors.get_read_options(flags)
    return client.upload(flags["file"], keep_seconds=flags["keep_seconds"], **read_options)


@_define_command("documents", _ID_ARGUMENT, *_PAGE_OPTIONS, columns=["id", "label", "n_points"])
def _list_documents(client: "AsyncClient", flags: Flags) -> Any:
    """List a collection's documents."""
    return client.documents(flags["id"], limit=flags["limit"], offset=flags["offset"])


@_define_command("document", _ID_ARGUMENT, click.Argument(["document"]))
def _get_document(client: "AsyncClient", flags: Flags) -> Any:
    """Show a document's label, metadata and text."""
    return client.get_document(flags["id"], flags["document"])


@_define_command("download", _ID_ARGUMENT, _FILE_ARGUMENT)
async def _download_model(client: "AsyncClient", flags: Flags) -> None:
    """Save a model as a safetensors file."""
    flags["file"].write_bytes(await client.download(flags["id"]))


@_define_command("info")
def _get_info(client: "AsyncClient", _: Flags) -> Any:
    """Show the version, devices and limits."""
    return client.info()


@_define_command("usage")
def _get_usage(client: "AsyncClient", _: Flags) -> Any:
    """Show the tenant's storage and open jobs."""
    return client.usage()


_COMMANDS = [
    _build_group("job", _write_job_result, _cancel_job),
    _build_group("dataset", _upload_dataset),
    _build_group(
        "collection",
        _list_documents,
        _get_document,
        OperationCommand("create-collection", "create"),
        OperationCommand("add-documents", "add"),
        OperationCommand("remove-documents", "remove"),
        OperationCommand("refit-collection", "refit"),
        OperationCommand("search"),
    ),
    _build_group("model", _download_model),
    _get_info,
    _get_usage,
]
COMMANDS = {str(command.name): command for command in _COMMANDS}
