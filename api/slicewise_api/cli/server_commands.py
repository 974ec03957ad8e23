"""The `serve` and `worker` commands."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from slicewise_api.cli.errors import exit_with_error
from slicewise_api.cli.settings import load_settings

if TYPE_CHECKING:
    from slicewise_service.settings import Settings

_PATH_TYPE = click.Path(path_type=Path)
_data_dir_option = click.option(
    "--data-dir",
    type=_PATH_TYPE,
    help="The directory of datasets, jobs and results. [default: ~/.slicewise]",
)
_threads_option = click.option(
    "--threads", type=int, help="The number of threads per worker. [default: all usable cores]"
)
_EPILOG = "Every option can also be set by an environment variable, such as SLICEWISE_DATA_DIR."


def _initialize_process(**flags: object) -> "Settings":
    """Load the settings, create the data directory, and configure logging."""
    from slicewise_service.observability.logging import configure_logging

    settings = load_settings(**flags)
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        exit_with_error(
            f"cannot create the data directory {error.filename}: {error.strerror}; set --data-dir"
        )
    configure_logging(settings.log_level)
    if settings.redis_url:
        _check_redis(settings.redis_url.get_secret_value())
    return settings


def _check_redis(url: str) -> None:
    """Exit if Redis can evict jobs. A Redis that is down is checked by `/readyz` later."""
    from slicewise_service.errors import StorageRejectedError, StorageUnavailableError
    from slicewise_service.jobs.stores.redis import RedisStore

    try:
        RedisStore(url).check_eviction_policy()
    except StorageRejectedError as error:
        exit_with_error(str(error))
    except StorageUnavailableError:
        return


@click.command("serve", epilog=_EPILOG)
@click.option("--host", help="The address to listen on. [default: 127.0.0.1]")
@click.option("--port", type=int, help="The REST port. [default: 8000]")
@click.option("--grpc-port", type=int, help="The gRPC port. [default: 50051]")
@click.option("--tls-cert", type=_PATH_TYPE, help="A PEM certificate chain, for both ports.")
@click.option("--tls-key", type=_PATH_TYPE, help="The certificate's PEM private key.")
@click.option("--tls-proxy", is_flag=True, default=None, help="A proxy provides TLS for --host.")
@_data_dir_option
@click.option("--workers", type=int, help="The number of embedded workers. [default: 1]")
@_threads_option
def start_gateway(**flags: object) -> None:
    """Start the gateway. It runs embedded workers, unless SLICEWISE_REDIS_URL is set."""
    settings = _initialize_process(**flags)
    from slicewise_api import sockets

    try:
        sockets.check_tls(settings)
        listener = sockets.bind_socket(settings, settings.port)
        grpc_address = sockets.select_grpc_address(settings)
        from slicewise_api.server import run_server

        run_server(settings, listener, grpc_address)
    except sockets.StartupError as error:
        exit_with_error(str(error))


@click.command("worker", epilog=_EPILOG)
@click.option("--device", help="auto, cpu or cuda:N. [default: auto]")
@_data_dir_option
@_threads_option
def start_worker(**flags: object) -> None:
    """Run jobs from the Redis at SLICEWISE_REDIS_URL. It must share the gateway's blob store."""
    settings = _initialize_process(**flags)
    if settings.redis_url is None:
        exit_with_error(
            "a worker requires SLICEWISE_REDIS_URL; without Redis, `slicewise serve` runs "
            "embedded workers"
        )
    from slicewise_worker.distributed import run_worker

    raise SystemExit(run_worker(settings))
