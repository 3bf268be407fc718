"""The `wakeline` command. Each command imports what it needs, so that `--help` is quick."""

import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from wakeline.errors import WakelineError

cli = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

AppArgument = Annotated[
    str | None, typer.Argument(metavar="[APP]", help="file.py or module:name. Without one, a demo trip planner.")
]
DataDir = Annotated[
    Path | None, typer.Option(help="Where the embedded MongoDB keeps its data.", show_default=".wakeline")
]
MongoUrl = Annotated[str | None, typer.Option(help="Your own replica set or cluster, instead of the embedded MongoDB.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(version("wakeline"))
        raise typer.Exit


@cli.callback()
def wakeline(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Run LLM agents over typed, versioned data. Every flag is also a WAKELINE_* variable, and can stand in .env."""


@cli.command()
def serve(
    app: AppArgument = None,
    host: Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="The port to listen on; 0 for any.", show_default="8000")] = None,
    data_dir: DataDir = None,
    mongo_url: MongoUrl = None,
    model: Annotated[str | None, typer.Option(help="The model of agents that name none, as provider:name.")] = None,
    lease_seconds: Annotated[
        float | None, typer.Option(help="How long a dead server's turns wait for another.", show_default="15")
    ] = None,
    mongo_driver: Annotated[str | None, typer.Option(help="motor or pymongo.", show_default="motor")] = None,
    log_level: Annotated[
        str | None, typer.Option(help="debug, info, warning or error.", show_default="warning")
    ] = None,
    log_format: Annotated[str | None, typer.Option(help="text, or json lines.", show_default="text")] = None,
) -> None:
    """Serve an app's GraphQL API at /graphql."""
    flags = {name: value for name, value in locals().items() if name != "app"}
    from wakeline.server import serving
    from wakeline.server.app_file import DEMO, load_app
    from wakeline.server.observing import log_to_stderr
    from wakeline.server.settings import read_settings

    settings = read_settings(**flags)
    declaration = load_app(app or DEMO)
    log_to_stderr(settings.log_level, settings.log_format)
    serving.serve(declaration, settings, lambda text: print(text, flush=True), demo=app is None)


@cli.command()
def verify(app: AppArgument = None, data_dir: DataDir = None, mongo_url: MongoUrl = None) -> None:
    """Check that every head, version, commit and log is whole. Servers may go on running."""
    from wakeline.server import maintenance
    from wakeline.server.app_file import DEMO, load_app
    from wakeline.server.database import on_database
    from wakeline.server.settings import read_settings

    settings, declaration = read_settings(data_dir=data_dir, mongo_url=mongo_url), load_app(app or DEMO)
    if not on_database(settings, lambda store: maintenance.verify(declaration, store, print), demo=app is None):
        raise typer.Exit(1)


def main() -> None:
    """Run the command line. An error of ours is one message, with no traceback."""
    try:
        cli()
    except WakelineError as error:
        sys.exit(f"wakeline: {error}")
