"""Declares the `wakeline` commands. Each command imports its own modules, so that `--help` is quick."""

import gc
import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from wakeline.errors import WakelineError
from wakeline.limits import Limits
from wakeline.server.app_file import DEMO, load_app
from wakeline.server.settings import Settings, read_settings
from wakeline.transfer.formats import DateOrder, DecimalMark, Delimiter, Dialect, Format

cli = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

AppArgument = Annotated[
    str | None, typer.Argument(metavar="APP", help="file.py or module:name. Without one, a demo trip planner.")
]
DataDir = Annotated[
    Path | None, typer.Option(help="Where the embedded MongoDB keeps its data.", show_default=".wakeline")
]
MongoUrl = Annotated[str | None, typer.Option(help="Your own replica set or cluster, instead of the embedded MongoDB.")]
Demo = Annotated[bool, typer.Option("--demo", help="Work on the demo's data, even beside an app's.")]
Reload = Annotated[bool, typer.Option("--reload", help="Restart when the app's Python files or .env change.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(version("wakeline"))
        raise typer.Exit


@cli.callback()
def wakeline(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Run LLM agents over typed, versioned data.

    Each flag of serve is also a WAKELINE_* variable, read from .env too.
    """


def _with_a_flag_for_each_setting(command: Callable[..., None]) -> Callable[..., None]:
    """Replace `**flags` in a command's signature with a Typer option for each setting that has a description.

    The options' values arrive as text, which `read_settings` then checks.
    """
    signature = inspect.signature(command)
    parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    limits_last = sorted(Settings.model_fields.items(), key=lambda item: item[0] in Limits.model_fields)
    for name, field in limits_last:
        if not field.description:
            continue
        default = False if field.default in (None, "") else str(field.default)
        option = typer.Option(
            help=field.description, show_default=default, rich_help_panel=_help_panel(name), metavar="VALUE"
        )
        annotation = Annotated[str | None, option]
        command.__annotations__[name] = annotation
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command


def _help_panel(setting: str) -> str | None:
    """Return the heading under which `--help` lists a setting, or None for the general options."""
    if setting in Limits.model_fields:
        return "Limits"
    if setting.startswith(("jwt_", "jwks_")):
        return "Authentication"
    return None


def _print_now(text: str) -> None:
    print(text, flush=True)


@cli.command()
@_with_a_flag_for_each_setting
def serve(app: AppArgument = None, reload: Reload = False, **flags: str | None) -> None:
    """Serve an app: its GraphQL API at /graphql, and the inspector at /.

    Authentication is on once WAKELINE_API_KEYS, WAKELINE_JWT_SECRET, --jwks-url or the app's own function is set.
    """
    from wakeline.server.cli.observability import log_to_stderr
    from wakeline.server.cli.serve import run_server

    # Copied before `read_settings` adds `.env` to it, so that each reloaded server reads that file afresh.
    environment = os.environ | {f"WAKELINE_{name.upper()}": value for name, value in flags.items() if value is not None}
    settings = read_settings(**flags)
    if reload or settings.reload:
        from wakeline.server.cli.reload import serve_reloading

        serve_reloading(app, settings, environment, _print_now)
        return
    declaration = load_app(app or DEMO)
    log_to_stderr(settings.log_level, settings.log_format)
    run_server(declaration, settings, _print_now, demo=app is None)


@cli.command()
def schema(app: AppArgument = None) -> None:
    """Print an app's GraphQL schema. It needs no database."""
    from wakeline.resolvers.build_schema import build_schema

    print(build_schema(load_app(app or DEMO)).as_str())


@cli.command()
def init(folder: Annotated[Path, typer.Argument(help="It is created if need be.")] = Path()) -> None:
    """Write a starter app with a test. No file is overwritten."""
    from wakeline.server.cli.new_app import write_starter

    write_starter(folder, print)


@cli.command()
def chat(
    app: AppArgument = None,
    agent: Annotated[str | None, typer.Option(help="The agent to talk to.", show_default="the first")] = None,
    model: Annotated[str | None, typer.Option(help=Settings.model_fields["model"].description)] = None,
    data_dir: DataDir = None,
    mongo_url: MongoUrl = None,
) -> None:
    """Talk to an agent in the terminal. See its calls and diffs, approve them, and undo them."""
    from wakeline.server.cli.chat import run_chat
    from wakeline.server.cli.observability import log_to_stderr

    settings = read_settings(model=model, data_dir=data_dir, mongo_url=mongo_url)
    declaration = load_app(app or DEMO)
    log_to_stderr(settings.log_level, settings.log_format)
    if not run_chat(declaration, settings, agent or os.environ.get("WAKELINE_AGENT"), demo=app is None):
        raise typer.Exit(1)


@cli.command()
def verify(app: AppArgument = None, data_dir: DataDir = None, mongo_url: MongoUrl = None, demo: Demo = False) -> None:
    """Check that every head, version, commit and log is whole. Servers may go on running."""
    from wakeline.server.cli import maintenance
    from wakeline.server.database import meant_database, on_database

    settings = read_settings(data_dir=data_dir, mongo_url=mongo_url)
    declaration = load_app(app or DEMO)
    if settings.mongo_url and not (app or demo):
        print("No APP is given, so the data is checked against the demo's classes.", file=sys.stderr)
    with meant_database(app, settings, demo=demo):
        whole = on_database(settings, lambda store: maintenance.verify(declaration, store, print), demo=app is None)
    if not whole:
        raise typer.Exit(1)


NamedApp = Annotated[str, typer.Argument(metavar="APP", help="file.py or module:name.")]
TypeName = Annotated[str, typer.Argument(metavar="TYPE", help="The name of an entity class.")]
Tenant = Annotated[str | None, typer.Option(help="Whose data.", show_default="default")]


@cli.command("import")
def import_(
    app: NamedApp,
    type_name: TypeName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="JSON, JSON Lines, CSV or a workbook; - for stdin.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and count, and write nothing.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Reset the fields that the file lacks.")] = False,
    format: Annotated[Format | None, typer.Option(help="If the file's name does not say.")] = None,
    sheet: Annotated[str | None, typer.Option(help="A workbook's sheet, by its name or number.")] = None,
    encoding: Annotated[str | None, typer.Option(help="If not UTF-8, such as windows-1252.")] = None,
    delimiter: Annotated[Delimiter | None, typer.Option(help="If the header does not show it.")] = None,
    decimal: Annotated[DecimalMark | None, typer.Option(help="The decimal mark, which settles 1,234.")] = None,
    date_order: Annotated[DateOrder | None, typer.Option(help="What settles 03/04/2026.")] = None,
    first_year: Annotated[int | None, typer.Option(min=1000, max=9900, help="The earliest two-digit year.")] = None,
    footer: Annotated[int | None, typer.Option(min=0, help="How many rows at the end are notes or totals.")] = None,
    ignore_unknown: Annotated[bool, typer.Option("--ignore-unknown", help="Pass over unknown columns.")] = False,
    append: Annotated[bool, typer.Option("--append", help="Add to the stored roots of a type with no key.")] = False,
    skip: Annotated[int, typer.Option(min=0, help="Leave out this many records at the start.")] = 0,
    tenant: Tenant = None,
    data_dir: DataDir = None,
    mongo_url: MongoUrl = None,
) -> None:
    """Check a whole file, then store its records. One whose key exists updates the fields that it has."""
    from wakeline.server.cli.transfer import Transfer

    transfer = Transfer(app, type_name, tenant, read_settings(data_dir=data_dir, mongo_url=mongo_url))
    dialect = Dialect(format, encoding, delimiter, decimal, date_order, ignore_unknown, sheet, footer, first_year)
    transfer.load(file, dialect, dry_run=dry_run, replace=replace, append=append, skip=skip)


@cli.command()
def export(
    app: NamedApp,
    type_name: TypeName,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file, instead of standard output.")] = None,
    format: Annotated[Format | None, typer.Option(help="If the file's name does not say.", show_default="json")] = None,
    bom: Annotated[bool, typer.Option("--bom", help="Start with the mark by which Excel knows UTF-8.")] = False,
    tenant: Tenant = None,
    data_dir: DataDir = None,
    mongo_url: MongoUrl = None,
) -> None:
    """Write every root of a type, with secrets masked."""
    from wakeline.server.cli.transfer import Transfer

    transfer = Transfer(app, type_name, tenant, read_settings(data_dir=data_dir, mongo_url=mongo_url))
    transfer.save(output, format, bom=bom)


@cli.command()
def shard(app: AppArgument = None, mongo_url: MongoUrl = None) -> None:
    """Give every collection its shard key, on a sharded cluster. It is safe to repeat."""
    from wakeline.server.database import on_database_of
    from wakeline.storage import sharding

    name = on_database_of(app, sharding.shard, mongo_url=mongo_url, embedded=False)
    print(f"The collections of the database {name} are sharded by ranges of _id.")


@cli.command()
def backup(
    app: AppArgument = None,
    *,
    file: Annotated[Path, typer.Option("--output", "-o", help="The compressed file to write.")],
    data_dir: DataDir = None,
    mongo_url: MongoUrl = None,
    demo: Demo = False,
) -> None:
    """Write the database as it is at one moment to a file. Servers may go on running."""
    from wakeline.server.cli.rekey import KEY_NEEDED
    from wakeline.server.database import on_database_of
    from wakeline.storage import backups

    done = on_database_of(
        app, lambda store: backups.back_up(store, file), demo=demo, data_dir=data_dir, mongo_url=mongo_url
    )
    print(f"Wrote {done.records:,} records of the database {done.database} to {file}.")
    if done.encrypted:
        print(KEY_NEEDED)


@cli.command()
def restore(
    app: AppArgument = None,
    *,
    file: Annotated[Path, typer.Option("--input", "-i", help="A file that wakeline backup wrote.")],
    data_dir: DataDir = None,
    mongo_url: MongoUrl = None,
    demo: Demo = False,
) -> None:
    """Fill an empty database from a backup. Start servers on it afterwards."""
    from wakeline.server.database import on_database_of
    from wakeline.storage import backups

    done = on_database_of(
        app, lambda store: backups.restore(store, file), demo=demo, data_dir=data_dir, mongo_url=mongo_url
    )
    print(f"Restored {done.records:,} records into the database {done.database}.")


@cli.command()
def rekey(app: AppArgument = None, data_dir: DataDir = None, mongo_url: MongoUrl = None, demo: Demo = False) -> None:
    """Encrypt the secrets with a new key: the one in WAKELINE_NEW_SECRET_KEY, or a new key file. Stop servers first."""
    from wakeline.server.cli.rekey import rotate_key
    from wakeline.server.database import on_database_of

    print(on_database_of(app, rotate_key, demo=demo, data_dir=data_dir, mongo_url=mongo_url))


def main() -> None:
    """Run the command line. A `WakelineError` is shown as one message, with no traceback."""
    # With the default threshold, a tenth of start-up is spent looking for garbage among modules, which all stay.
    gc.set_threshold(10_000)
    try:
        cli()
    except WakelineError as error:
        sys.exit(f"wakeline: {error}")
    finally:
        gc.freeze()  # Python would spend a third of a second collecting garbage on its way out.


def main_as_child() -> None:
    """Run the command line as the child process of `wakeline serve --reload`, and stop if the parent dies.

    The first argument is the file descriptor of a pipe. The parent holds the other end, so its death closes the pipe.
    """

    def stop_when_closed(pipe: int) -> None:
        os.read(pipe, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_when_closed, args=[int(sys.argv.pop(1))], daemon=True).start()
    main()
