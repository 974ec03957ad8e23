"""Executors run a command's operation, either on a service or in this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import click

from slicewise_api.cli.errors import exit_with_error, report_errors

if TYPE_CHECKING:
    from slicewise_client import Client

CONNECTION_OPTIONS: list[click.Parameter] = [
    click.Option(
        ["--url"],
        envvar="SLICEWISE_URL",
        show_envvar=True,
        help="The service's URL. The API key is read from SLICEWISE_API_KEY. "
        "Without a URL, the command runs locally.",
    ),
    click.Option(
        ["--data-dir"],
        type=click.Path(path_type=Path),
        help="Without --url, the directory of stored resources. [default: ~/.slicewise]",
    ),
]
EXECUTION_OPTIONS = [
    *CONNECTION_OPTIONS,
    click.Option(
        ["--detach"], is_flag=True, help="With --url, print the job ID and exit without waiting."
    ),
]
READ_OPTIONS: list[click.Parameter] = [
    click.Option(["--header"], type=bool, help="Whether the first row is a header, if ambiguous."),
    click.Option(
        ["--decimal"],
        type=click.Choice(["point", "comma"]),
        help="The decimal separator, if ambiguous.",
    ),
    click.Option(["--sheet"], metavar="NAME", help="The sheet, if a workbook has several."),
    click.Option(
        ["--orient"],
        type=click.Choice(["columns", "index"]),
        help="What the outer keys of a JSON table are, if ambiguous.",
    ),
]


class Executor(Protocol):
    """Both implementations raise the errors of `slicewise_client`."""

    def upload_dataset(self, path: Path, read_options: dict[str, Any]) -> str: ...

    def submit_job(self, operation: str, request: dict[str, Any]) -> str: ...

    def run_operation(
        self, operation: str, request: dict[str, Any], *, needs_plot: bool
    ) -> dict[str, Any]: ...

    def render_plot(self, result: dict[str, Any], image_format: Any) -> bytes: ...


class RemoteExecutor:
    def __init__(self, client: "Client") -> None:
        self._client = client

    def upload_dataset(self, path: Path, read_options: dict[str, Any]) -> str:
        return self._client.upload_temporary(path, **read_options)

    def submit_job(self, operation: str, request: dict[str, Any]) -> str:
        return self._client.submit(operation, **request).id

    def run_operation(
        self, operation: str, request: dict[str, Any], *, needs_plot: bool
    ) -> dict[str, Any]:
        return dict(self._client.run(operation, request, as_job=needs_plot))

    def render_plot(self, result: dict[str, Any], image_format: Any) -> bytes:
        return self._client.plot(result["job"], image_format)


@contextmanager
def open_executor(flags: dict[str, Any]) -> Iterator[Executor]:
    if flags["url"]:
        from slicewise_client import Client

        with Client(flags["url"]) as client:
            yield RemoteExecutor(client)
        return
    if flags["detach"]:
        exit_with_error("--detach requires a service to run the job; pass --url")
    from slicewise_api.cli.local import LocalExecutor, convert_to_client_errors

    with convert_to_client_errors():
        yield LocalExecutor(flags["data_dir"])


def get_read_options(flags: dict[str, Any]) -> dict[str, Any]:
    return {option.name: flags[option.name] for option in READ_OPTIONS if option.name}


def upload_file(executor: Executor, flags: dict[str, Any], path: Path) -> str:
    with report_errors({"body": str(path)}, {"sheet"}):
        return executor.upload_dataset(path, get_read_options(flags))
