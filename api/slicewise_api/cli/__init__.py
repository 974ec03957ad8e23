"""The `slicewise` command. Commands import their dependencies lazily, so that --help is fast."""

import gc
import sys
from typing import Any

import click

from slicewise_api.cli import resource_commands, server_commands
from slicewise_api.cli.argument_parsing import CATALOGUE
from slicewise_api.cli.operations import OperationCommand

_SECTIONS = {
    "Operations": list(CATALOGUE["operations"]),
    "Stored resources": list(resource_commands.COMMANDS),
    "Service": ["serve", "worker"],
}


class _SectionedGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _SECTIONS.values() for name in names]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(n, self.commands[n].get_short_help_str(80)) for n in names])

    def invoke(self, ctx: click.Context) -> Any:
        # Importing torch would trigger hundreds of garbage collections, and exiting one more.
        gc.set_threshold(50_000)
        ctx.call_on_close(gc.freeze)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nslicewise: interrupted", err=True)
            sys.exit(130)


app = _SectionedGroup(
    "slicewise",
    commands=[
        *map(OperationCommand, CATALOGUE["operations"]),
        *resource_commands.COMMANDS.values(),
        server_commands.start_gateway,
        server_commands.start_worker,
    ],
    help="Sliced optimal transport. Run operations locally or on a service, or start a service.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(package_name="slicewise")(app)
