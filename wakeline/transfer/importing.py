"""A file's records as commits. The whole file is checked before any is written, and only a batch is in memory."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice

from wakeline.entities.classes.catalog import plan_of, stored_name
from wakeline.entities.codec.validation import short_repr
from wakeline.entities.json_input.build import from_json
from wakeline.entities.merge.conflicts import ConflictError
from wakeline.entities.values.entity import Entity
from wakeline.errors import Invalid, Unavailable, WakelineError, masked
from wakeline.limits import limits
from wakeline.records.commits import CommitKind
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import CommitResult, commit, rehearse
from wakeline.registry.edit.prepare import prepare
from wakeline.registry.edit.unit_of_work import UnitOfWork, stored_root
from wakeline.registry.read.view import View
from wakeline.registry.registry import create_indexes
from wakeline.storage.store import Where
from wakeline.transfer.source import Row, Source

BATCH_ROWS, BATCH_CHARACTERS = 500, 2**19
MOST_PROBLEMS = 20

Progress = Callable[[str, int, int | None], None]
"""Takes the name of a stage, the records that are done, and their total once that is known."""


class CutShort(WakelineError):
    """An import stopped part of the way. The message says what is stored, and how to go on."""


@dataclass(slots=True)
class Tally:
    """What an import did, or would do."""

    records: int = 0
    created: int = 0
    changed: int = 0
    commits: int = 0

    def add(self, records: int, commit_result: CommitResult) -> None:
        """Count one batch."""
        roots = commit_result.commit.roots if commit_result.commit else []
        self.records += records
        self.created += sum(root.before is None for root in roots)
        self.changed += sum(root.before is not None for root in roots)
        self.commits += bool(roots)

    def __str__(self) -> str:
        return (
            f"{self.created:,} new, {self.changed:,} changed, {self.records - self.created - self.changed:,} unchanged"
        )


async def import_file(
    view: View,
    source: Source,
    *,
    dry_run: bool = False,
    append: bool = False,
    skip: int = 0,
    progress: Progress = lambda *_: None,
) -> Tally:
    """Add a file's records, and replace the data of the roots that have their keys. Raises `Invalid` if any is
    bad, in which case nothing is written, and `CutShort`."""
    cls = source.cls
    if not (plan_of(cls).key or append or skip) and (
        count := await view.count([Where("type", "eq", stored_name(cls))])
    ):
        raise Invalid(
            f"{cls.__name__} has no Key, so no record can be matched with the {count:,} that are stored. "
            "Give --append to add every record as a new one, or mark a field as Key"
        )
    job = _Import(view, source, skip, progress)
    try:
        await job.survey()
        checked = await job.check()
    except asyncio.CancelledError:
        raise CutShort("Interrupted while checking the file. Nothing was written") from None
    return checked if dry_run else await job.write()


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    size, most = 0, min(BATCH_ROWS, limits().max_commit_roots)
    for row in rows:
        if batch and (len(batch) == most or size + row.size > BATCH_CHARACTERS):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += row.size
    if batch:
        yield batch


class _Import:
    def __init__(self, view: View, source: Source, skip: int, progress: Progress) -> None:
        self.view, self.source, self.skip, self.progress = view, source, skip, progress
        self.cls, self.key, self.total = source.cls, plan_of(source.cls).key, 0
        self.problems: dict[int, str] = {}

    def batches(self) -> Iterator[list[Row]]:
        return _batches(islice(self.source.rows(), self.skip, None))

    def refuse(self, row: Row, problem: object) -> None:
        self.problems.setdefault(row.number, f"Line {row.line} (record {row.number}): {problem}")

    def require_no_problems(self) -> None:
        if problems := [self.problems[number] for number in sorted(self.problems)]:
            more = ["The check stopped here. There may be more."] if len(problems) >= MOST_PROBLEMS else []
            raise Invalid("\n".join([f"{self.source.name} has bad records.", *problems[:MOST_PROBLEMS], *more]))

    async def survey(self) -> None:
        for batch in _batches(self.source.survey()):
            self.total = max(0, batch[-1].number - self.skip)
            self.progress("Reading", self.total, None)
            await asyncio.sleep(0)  # So that an interrupt is noticed.

    async def check(self) -> Tally:
        """Do all that the commits would, short of writing."""
        tally = Tally()
        with closing(sqlite3.connect("")) as seen:  # A temporary file, since the keys may not fit in memory.
            seen.execute("CREATE TABLE keys (key BLOB PRIMARY KEY, line INTEGER) WITHOUT ROWID")
            for batch in self.batches():
                await self.rehearse(await self.entities(batch, seen), tally)
                if len(self.problems) >= MOST_PROBLEMS:
                    break
                self.progress("Checking", batch[-1].number - self.skip, self.total)
                await asyncio.sleep(0)
        try:
            self.require_no_problems()
        except Invalid as error:
            raise Invalid(f"{error}\nNothing was written.") from None
        return tally

    async def rehearse(self, entities: list[tuple[Row, Entity]], tally: Tally) -> None:
        """Count what a commit would do, or find by halving which records it would fail for."""
        try:
            tally.add(
                len(entities), await rehearse(self.view, await self.changeset(entities), Cause(CommitKind.IMPORT))
            )
        except (Invalid, ConflictError) as error:
            if len(entities) == 1:
                self.refuse(entities[0][0], error)
            elif len(self.problems) < MOST_PROBLEMS:
                await self.rehearse(entities[: len(entities) // 2], tally)
                await self.rehearse(entities[len(entities) // 2 :], tally)

    async def write(self) -> Tally:
        tally, writing = Tally(), None
        try:
            await create_indexes(self.view)
            for batch in self.batches():
                entities = await self.entities(batch)
                self.require_no_problems()  # The file or the data may have changed since the check.
                message = f"Import {self.source.name}, records {batch[0].number} to {batch[-1].number}"
                changeset, cause = await self.changeset(entities), Cause(CommitKind.IMPORT, message=message)
                writing = asyncio.ensure_future(commit(self.view, [changeset], cause))
                await asyncio.wait([writing])
                tally.add(len(batch), writing.result())
                writing = None
                self.progress("Writing", tally.records, self.total)
        except (Exception, asyncio.CancelledError) as error:
            doubt = ""
            if writing:  # An interrupt lets the commit end, so that its outcome is known.
                try:
                    tally.add(len(batch), await writing)
                except Unavailable:
                    doubt = f"The next {len(batch):,} are all stored if commit {cause.commit_id} exists, or else none. "
                except Exception:
                    pass
            raise self.cut_short(error, tally, doubt) from None
        return tally

    def cut_short(self, error: BaseException, tally: Tally, doubt: str) -> CutShort:
        if isinstance(error, asyncio.CancelledError):
            reason = "it was interrupted"
        else:
            reason = str(error) if isinstance(error, WakelineError | OSError) else masked(error, "the import")
        done = self.skip + tally.records
        advice = "run the same command again" if self.key else f"run it again with --append --skip {done}"
        advice += ", or past that commit if it exists" if doubt and not self.key else ""
        return CutShort(
            f"The import was cut short: {reason.rstrip('.')}.\n"
            f"The first {done:,} of {self.skip + self.total:,} records are stored ({tally}). {doubt}"
            f"The rest are not. To finish, {advice}."
        )

    async def entities(self, batch: list[Row], seen: sqlite3.Connection | None = None) -> list[tuple[Row, Entity]]:
        """The entity of each good row, in the place of the stored root that has its key."""
        read = [(row, *self.alone(row)) for row in batch]
        keys = [key for _, _, key in read if key is not None]
        heads = await self.view.by_keys([stored_name(self.cls)], keys) if keys else []
        trees = await self.view.trees(heads)
        stored, found = {head.key: trees[head.lineage_id] for head in heads}, []
        for row, entity, key in read:
            try:
                if row.problem:
                    raise Invalid(row.problem)
                if seen and key is not None and (line := _seen_before(seen, key, row.line)):
                    raise Invalid(f"{self.cls.__name__}.{self.key}: {short_repr(key)} is also on line {line}. Keep one")
                if entity is None or key in stored:
                    entity = from_json(self.cls, row.data, self.view.catalog, stored.get(key))
                found.append((row, entity))
            except Invalid as error:
                self.refuse(row, error)
        return found

    def alone(self, row: Row) -> tuple[Entity | None, str | None]:
        """A row's entity and key. One that is no entity alone may yet be with stored values, such as its secrets."""
        with suppress(Invalid):
            entity = from_json(self.cls, row.data, self.view.catalog)
            return entity, str(getattr(entity, self.key)) if self.key else None
        given = row.data.get(self.key) if isinstance(row.data, dict) else None
        return None, str(given) if type(given) in (str, int) else None

    async def changeset(self, entities: list[tuple[Row, Entity]]) -> Changeset:
        unit = UnitOfWork(self.view)
        for _, entity in entities:
            (unit.tracked if stored_root(entity) else unit.added).append(entity)
        return (await prepare(unit)).changeset


def _seen_before(seen: sqlite3.Connection, key: str, line: int) -> int | None:
    """Note the line of a key, and return that of an earlier record with it."""
    blob = key.encode(errors="surrogatepass")
    if seen.execute("INSERT OR IGNORE INTO keys VALUES (?, ?)", (blob, line)).rowcount:
        return None
    return int(seen.execute("SELECT line FROM keys WHERE key = ?", (blob,)).fetchone()[0])
