"""Commits the records in a file as entities.

An import reads the file three times: to learn how it spells numbers and dates, to check every record, and to write.
So a file with a bad record writes nothing, and only one batch of records is in memory at a time.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice

from wakeline.entities.classes.catalog import special_fields, stored_name
from wakeline.entities.codec.field_errors import short_repr
from wakeline.entities.json_input.build import from_json
from wakeline.entities.merge.conflicts import ConflictError
from wakeline.entities.values.entity import Entity
from wakeline.errors import Invalid, Unavailable, WakelineError, masked
from wakeline.limits import limits
from wakeline.records.commits import CommitKind
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import commit, preview_commit
from wakeline.registry.commit.participant import CommitResult
from wakeline.registry.edit.prepare import prepare
from wakeline.registry.edit.unit_of_work import UnitOfWork, stored_root
from wakeline.registry.read.view import View
from wakeline.registry.registry import create_indexes
from wakeline.storage.store import Where
from wakeline.transfer.source import Row, Source

BATCH_ROWS = 500
BATCH_CHARACTERS = 2**19
MOST_PROBLEMS = 20

Progress = Callable[[str, int, int | None], None]
"""A callback that receives the name of a stage, the number of records done, and their total once that is known."""


class CutShort(WakelineError):
    """An import stopped part of the way. The message says which records are stored, and how to go on."""


@dataclass(slots=True)
class Tally:
    """The numbers of records, roots and commits that an import wrote, or that a dry run would write."""

    records: int = 0
    created: int = 0
    changed: int = 0
    commits: int = 0

    def add(self, records: int, commit_result: CommitResult) -> None:
        """Count a batch of records, and the roots that the batch's commit created or changed."""
        self.records += records
        if commit_result.commit and commit_result.commit.roots:
            roots = commit_result.commit.roots
            self.created += sum(root.before is None for root in roots)
            self.changed += sum(root.before is not None for root in roots)
            self.commits += 1

    def __str__(self) -> str:
        unchanged = self.records - self.created - self.changed
        return f"{self.created:,} new, {self.changed:,} changed, {unchanged:,} unchanged"


async def import_file(
    view: View,
    source: Source,
    *,
    dry_run: bool = False,
    append: bool = False,
    skip: int = 0,
    progress: Progress = lambda *_: None,
) -> Tally:
    """Store a file's records as roots. A record whose key is stored already replaces that root's data.

    Raise `Invalid` if any record is bad, in which case nothing is written. Raise `CutShort` if the import is
    interrupted, or fails while it writes.
    """
    cls = source.cls
    if not (special_fields(cls).key or append or skip):
        count = await view.count([Where("type", "eq", stored_name(cls))])
        if count:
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
    if dry_run:
        return checked
    return await job.write()


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Group rows into batches that are small enough for one commit each."""
    most_rows = min(BATCH_ROWS, limits().max_commit_roots)
    batch: list[Row] = []
    size = 0
    for row in rows:
        if batch and (len(batch) == most_rows or size + row.size > BATCH_CHARACTERS):
            yield batch
            batch = []
            size = 0
        batch.append(row)
        size += row.size
    if batch:
        yield batch


class _Import:
    """One import of a file, whose three passes are `survey`, `check` and `write`."""

    def __init__(self, view: View, source: Source, skip: int, progress: Progress) -> None:
        self.view = view
        self.source = source
        self.skip = skip
        self.progress = progress
        self.cls = source.cls
        self.key = special_fields(source.cls).key
        self.total = 0
        """The number of records to import, without the skipped ones."""
        self.problems: dict[int, str] = {}
        """The first problem of each bad record, by the record's number."""

    def batches(self) -> Iterator[list[Row]]:
        return _batches(islice(self.source.rows(), self.skip, None))

    def note_problem(self, row: Row, problem: object) -> None:
        self.problems.setdefault(row.number, f"Line {row.line} (record {row.number}): {problem}")

    def require_no_problems(self) -> None:
        if not self.problems:
            return
        lines = [f"{self.source.name} has bad records."]
        lines += [self.problems[number] for number in sorted(self.problems)[:MOST_PROBLEMS]]
        if len(self.problems) >= MOST_PROBLEMS:
            lines.append("The check stopped here. There may be more.")
        raise Invalid("\n".join(lines))

    async def survey(self) -> None:
        """Read the file once, to count its records and to learn how it spells numbers and dates."""
        for batch in _batches(self.source.survey()):
            self.total = max(0, batch[-1].number - self.skip)
            self.progress("Reading", self.total, None)
            await asyncio.sleep(0)  # So that an interrupt is noticed.

    async def check(self) -> Tally:
        """Rehearse every commit without writing, and return the tally. Raise an `Invalid` that lists bad records."""
        tally = Tally()
        with closing(sqlite3.connect("")) as seen:  # A temporary file, since the keys may not fit in memory.
            seen.execute("CREATE TABLE keys (key BLOB PRIMARY KEY, line INTEGER) WITHOUT ROWID")
            for batch in self.batches():
                await self.preview_commit(await self.entities(batch, seen), tally)
                if len(self.problems) >= MOST_PROBLEMS:
                    break
                self.progress("Checking", batch[-1].number - self.skip, self.total)
                await asyncio.sleep(0)
        try:
            self.require_no_problems()
        except Invalid as error:
            raise Invalid(f"{error}\nNothing was written.") from None
        return tally

    async def preview_commit(self, entities: list[tuple[Row, Entity]], tally: Tally) -> None:
        """Add a batch's would-be commit to the tally. If it would fail, halve the batch to find the bad records."""
        try:
            changeset = await self.changeset(entities)
            tally.add(len(entities), await preview_commit(self.view, changeset, Cause(CommitKind.IMPORT)))
        except (Invalid, ConflictError) as error:
            if len(entities) == 1:
                row, _ = entities[0]
                self.note_problem(row, error)
            elif len(self.problems) < MOST_PROBLEMS:
                middle = len(entities) // 2
                await self.preview_commit(entities[:middle], tally)
                await self.preview_commit(entities[middle:], tally)

    async def write(self) -> Tally:
        """Commit the records a batch at a time. Raise `CutShort` after any error or interrupt."""
        tally = Tally()
        committing = None
        try:
            await create_indexes(self.view)
            for batch in self.batches():
                entities = await self.entities(batch)
                self.require_no_problems()  # The file or the data may have changed since the check.
                message = f"Import {self.source.name}, records {batch[0].number} to {batch[-1].number}"
                changeset = await self.changeset(entities)
                cause = Cause(CommitKind.IMPORT, message=message)
                # An interrupt cancels `wait` but lets the commit finish, so that its outcome can be reported.
                committing = asyncio.ensure_future(commit(self.view, [changeset], cause))
                await asyncio.wait([committing])
                tally.add(len(batch), committing.result())
                committing = None
                self.progress("Writing", tally.records, self.total)
        except (Exception, asyncio.CancelledError) as error:
            doubt = ""
            if committing:
                try:
                    tally.add(len(batch), await committing)
                except Unavailable:
                    doubt = f"The next {len(batch):,} are all stored if commit {cause.commit_id} exists, or else none. "
                except Exception:
                    pass  # The commit certainly failed, so its records count among the rest.
            raise self.cut_short(error, tally, doubt) from None
        return tally

    def cut_short(self, error: BaseException, tally: Tally, doubt: str) -> CutShort:
        """Return the error that says how far the import got. `doubt` describes a commit whose outcome is unknown."""
        if isinstance(error, asyncio.CancelledError):
            reason = "it was interrupted"
        elif isinstance(error, WakelineError | OSError):
            reason = str(error)
        else:
            reason = masked(error, "the import")
        done = self.skip + tally.records
        if self.key:
            advice = "run the same command again"
        else:
            advice = f"run it again with --append --skip {done}"
            if doubt:
                advice += ", or past that commit if it exists"
        return CutShort(
            f"The import was cut short: {reason.rstrip('.')}.\n"
            f"The first {done:,} of {self.skip + self.total:,} records are stored ({tally}). {doubt}"
            f"The rest are not. To finish, {advice}."
        )

    async def entities(self, batch: list[Row], seen: sqlite3.Connection | None = None) -> list[tuple[Row, Entity]]:
        """Return each good row with its entity, and note the problems of the other rows.

        A row whose key is stored becomes an edit of that root. `seen` is the table that detects repeated keys.
        """
        parsed = [(row, *self.entity_and_key(row)) for row in batch]
        keys = [key for _, _, key in parsed if key is not None]
        heads = await self.view.by_keys([stored_name(self.cls)], keys) if keys else []
        trees = await self.view.trees(heads)
        stored = {head.key: trees[head.lineage_id] for head in heads}
        good = []
        for row, entity, key in parsed:
            try:
                if row.problem:
                    raise Invalid(row.problem)
                if seen and key is not None:
                    line = _earlier_line(seen, key, row.line)
                    if line:
                        field = f"{self.cls.__name__}.{self.key}"
                        raise Invalid(f"{field}: {short_repr(key)} is also on line {line}. Keep one")
                if entity is None or key in stored:
                    entity = from_json(self.cls, row.data, self.view.catalog, stored.get(key))
                good.append((row, entity))
            except Invalid as error:
                self.note_problem(row, error)
        return good

    def entity_and_key(self, row: Row) -> tuple[Entity | None, str | None]:
        """Build a new entity from a row alone, and return it with its key.

        If the row is not valid alone, return None with the key as the row gives it. Such a row may still be valid as
        an edit of a stored root, which supplies values such as secrets.
        """
        with suppress(Invalid):
            entity = from_json(self.cls, row.data, self.view.catalog)
            key = str(getattr(entity, self.key)) if self.key else None
            return entity, key
        if isinstance(row.data, dict) and type(row.data.get(self.key)) in (str, int):
            return None, str(row.data[self.key])
        return None, None

    async def changeset(self, entities: list[tuple[Row, Entity]]) -> Changeset:
        """Return the changeset that adds a batch's new entities and updates its stored ones."""
        unit = UnitOfWork(self.view)
        for _, entity in entities:
            if stored_root(entity):
                unit.tracked.append(entity)
            else:
                unit.added.append(entity)
        return (await prepare(unit)).changeset


def _earlier_line(seen: sqlite3.Connection, key: str, line: int) -> int | None:
    """Return the line of an earlier record with this key. If there is none, remember `line` and return None."""
    blob = key.encode(errors="surrogatepass")
    if seen.execute("INSERT OR IGNORE INTO keys VALUES (?, ?)", (blob, line)).rowcount:
        return None
    return int(seen.execute("SELECT line FROM keys WHERE key = ?", (blob,)).fetchone()[0])
