"""`wakeline import` and `wakeline export`: move entities between the database and a file."""

import dataclasses
import io
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, TypeVar

import rich.console
import rich.progress

from wakeline.entities.values.entity import Entity
from wakeline.errors import SetupError
from wakeline.limits import LIMITS
from wakeline.records.principal import LOCAL
from wakeline.registry.format.cache import VersionCache
from wakeline.registry.read.view import View
from wakeline.registry.registry import EntityRegistry, catalog_of, view_of
from wakeline.runtime.app_definition import AppDefinition
from wakeline.server.app_file import DEMO, load_app
from wakeline.server.database import on_database
from wakeline.server.settings import Settings
from wakeline.storage.store import Store
from wakeline.transfer.exporting import export_file
from wakeline.transfer.formats import Dialect, Format
from wakeline.transfer.importing import Progress, import_file
from wakeline.transfer.source import Source

T = TypeVar("T")


class Transfer:
    """An import or export of one entity type of an app, in one tenant's data."""

    def __init__(self, app: str, type_name: str, tenant: str | None, settings: Settings) -> None:
        self.app: AppDefinition = load_app(app)
        self.cls: type[Entity] = catalog_of(self.app._types).entity_type(type_name)
        self.principal = dataclasses.replace(LOCAL, tenant=tenant or os.environ.get("WAKELINE_TENANT") or LOCAL.tenant)
        self.settings = settings
        self.demo = app in (DEMO, DEMO.partition(":")[0])

    def load(self, path: Path, dialect: Dialect, *, dry_run: bool, replace: bool, append: bool, skip: int) -> None:
        """Import a file, or standard input if the path is `-`, and print a summary."""
        with _reading(path) as file:
            name = "standard input" if str(path) == "-" else path.name
            source = Source(file, name, self.cls, dialect)
            tally = self._run(
                lambda view, bar: import_file(
                    view, source, dry_run=dry_run, replace=replace, append=append, skip=skip, progress=bar
                )
            )
        for note in sorted(source.notes):
            print(note, file=sys.stderr)
        done = f"{self.cls.__name__}: {tally}."
        if dry_run:
            print(f"{done} This was a dry run: nothing was written.")
            for field, count in sorted(tally.by_field.items()):
                print(f"  {field}: {count:,} changed")
        else:
            print(f"{done} Commits: {tally.commits:,}.")

    def save(self, path: Path | None, format: Format | None, *, bom: bool) -> None:
        """Export every root of the type to a file, or to standard output if there is no path."""
        if path and not format and path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise SetupError(f"An export cannot be a workbook. Give -o {path.with_suffix('.csv')} --bom")
        chosen = format or Format.of(path.name if path else "") or Format.JSON
        with _writing(path, "utf-8-sig" if bom else "utf-8") as out:
            count = self._run(lambda view, bar: export_file(view, self.cls, out, chosen, bar), quiet=out.isatty())
        print(f"{self.cls.__name__}: {count:,} exported.", file=sys.stderr)

    def _run(self, work: Callable[[View, Progress], Awaitable[T]], *, quiet: bool = False) -> T:
        """Open the database, and run `work` with a view of the tenant's data and a callback for the progress bar."""

        async def run(store: Store) -> T:
            LIMITS.set(self.settings)
            view = view_of(EntityRegistry(store, self.app._types, principal=self.principal))
            view.loader.cache = VersionCache(0)  # No root is read twice in a row, so a cache would only grow.
            with _progress_bar(quiet) as progress:
                return await work(view, progress)

        # SIGTERM acts like Ctrl-C, so that temporary files are removed and the embedded mongod is stopped.
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
        return on_database(self.settings, run, demo=self.demo)


@contextmanager
def _progress_bar(quiet: bool) -> Iterator[Progress]:
    """Yield a callback that draws the current stage's progress, if standard error is a terminal and not `quiet`."""
    columns = *rich.progress.Progress.get_default_columns(), rich.progress.MofNCompleteColumn()
    console = rich.console.Console(stderr=True)
    hidden = quiet or not sys.stderr.isatty()
    tasks: dict[str, rich.progress.TaskID] = {}

    def show(stage: str, done: int, total: int | None) -> None:
        if stage not in tasks:
            for earlier in tasks.values():
                bar.update(earlier, visible=False)
            tasks[stage] = bar.add_task(stage, total=total)
        bar.update(tasks[stage], completed=done)

    with rich.progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=hidden
    ) as bar:
        yield show


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    """Open the input so that it can be read several times. A pipe is first copied to a temporary file."""
    with ExitStack() as stack:
        try:
            if str(path) == "-":
                file: BinaryIO = sys.stdin.buffer
            else:
                file = stack.enter_context(path.open("rb"))
            if not file.seekable():
                pipe = file
                file = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
        except OSError as error:
            raise SetupError(f"{path} cannot be read: {error.strerror}") from None
        yield file


@contextmanager
def _writing(path: Path | None, encoding: str) -> Iterator[TextIO]:
    """Open the output. A regular file is written to a temporary path, and moved into place only once it is complete."""
    if path is None or str(path) == "-":
        assert isinstance(sys.stdout, io.TextIOWrapper)
        sys.stdout.reconfigure(encoding=encoding, newline="")
        yield sys.stdout
        return
    try:
        if path.exists() and not path.is_file():  # A device or a pipe.
            with path.open("w", encoding=encoding, newline="") as out:
                yield out
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(prefix=".wakeline-", dir=target.parent) as folder:
            unfinished = Path(folder, target.name)
            with unfinished.open("w", encoding=encoding, newline="") as out:
                yield out
            if target.exists():
                shutil.copymode(target, unfinished)
            unfinished.replace(target)
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}") from None
