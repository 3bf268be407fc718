"""Commits the records in a file as entities.

An import reads the file three times: to learn how it spells numbers and dates, to check every record, and to write.
So a file with a bad record writes nothing, and only one batch of records is in memory at a time.
"""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from wakeline.entities.classes.catalog import special_fields, stored_name
from wakeline.entities.codec.field_errors import short_repr
from wakeline.entities.merge.conflicts import ConflictError
from wakeline.entities.merge.diff import diff_trees
from wakeline.entities.values.paths import parse_pointer
from wakeline.errors import Invalid, Unavailable, WakelineError, masked
from wakeline.limits import limits
from wakeline.records.commits import CommitKind
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.commit import preview_commit
from wakeline.registry.commit.participant import CommitResult
from wakeline.registry.commit.reapply import commit_reapplying
from wakeline.registry.edit.imports import Imported, changeset_of, read_records
from wakeline.registry.read.view import View
from wakeline.registry.registry import create_indexes
from wakeline.storage.store import Where
from wakeline.transfer.fields import Expected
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
    by_field: Counter[str] = field(default_factory=Counter)
    """For a dry run, the number of stored roots in which each field would change, by its dotted name."""

    def add(self, records: int, commit_result: CommitResult) -> None:
        """Count a batch of records, and the roots that the batch's commit created or changed."""
        self.records += records
        if commit_result.commit and commit_result.commit.roots:
            roots = commit_result.commit.roots
            self.created += sum(root.before is None for root in roots)
            self.changed += sum(root.before is not None for root in roots)
            self.commits += 1

    def add_fields(self, commit_result: CommitResult, expected: Expected, view: View) -> None:
        """Count the fields that a commit changes in stored roots. A change inside a list or a dict counts for it."""
        before = commit_result.before
        after = [root for id, root in commit_result.after.items() if id in before]
        changed = set()
        for change in diff_trees(before.values(), after, view.visibility):
            changed.add((change.root_id, expected.field_along(parse_pointer(change.path))))
        self.by_field.update(name for _, name in changed)

    def __str__(self) -> str:
        unchanged = self.records - self.created - self.changed
        return f"{self.created:,} new, {self.changed:,} changed, {unchanged:,} unchanged"


async def import_file(
    view: View,
    source: Source,
    *,
    dry_run: bool = False,
    replace: bool = False,
    append: bool = False,
    skip: int = 0,
    progress: Progress = lambda *_: None,
) -> Tally:
    """Store a file's records as roots. A record whose key exists sets the fields that it has, or with `replace` all.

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
    job = _Import(view, source, skip, progress, dry_run=dry_run, replace=replace)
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

    def __init__(
        self, view: View, source: Source, skip: int, progress: Progress, *, dry_run: bool, replace: bool
    ) -> None:
        self.view = view
        self.dry_run = dry_run
        self.replace = replace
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
                await self.preview_commit(await self.records(batch, seen), tally)
                if len(self.problems) >= MOST_PROBLEMS:
                    break
                self.progress("Checking", batch[-1].number - self.skip, self.total)
                await asyncio.sleep(0)
        try:
            self.require_no_problems()
        except Invalid as error:
            raise Invalid(f"{error}\nNothing was written.") from None
        return tally

    async def preview_commit(self, records: list[tuple[Row, Imported]], tally: Tally) -> None:
        """Add a batch's would-be commit to the tally. If it would fail, halve the batch to find the bad records."""
        try:
            changeset = await changeset_of(self.view, self.cls, [record for _, record in records])
            commit_result = await preview_commit(self.view, changeset, Cause(CommitKind.IMPORT))
        except (Invalid, ConflictError) as error:
            if len(records) == 1:
                await self.check_again(*records[0], error, tally)
            elif len(self.problems) < MOST_PROBLEMS:
                middle = len(records) // 2
                await self.preview_commit(records[:middle], tally)
                await self.preview_commit(records[middle:], tally)
            return
        tally.add(len(records), commit_result)
        if self.dry_run:
            tally.add_fields(commit_result, self.source.expected, self.view)

    async def check_again(self, row: Row, record: Imported, error: Exception, tally: Tally) -> None:
        """Note a record's error as its problem, unless its root was changed or made since the record was read."""
        again = await self.records([row])
        if again and _version(again[0][1]) != _version(record):
            await self.preview_commit(again, tally)
        else:
            self.note_problem(row, error)

    async def write(self) -> Tally:
        """Commit the records a batch at a time. Raise `CutShort` after any error or interrupt."""
        tally = Tally()
        committing = None
        try:
            await create_indexes(self.view)
            for batch in self.batches():
                message = f"Import {self.source.name}, records {batch[0].number} to {batch[-1].number}"
                cause = Cause(CommitKind.IMPORT, message=message)
                # An interrupt cancels `wait` but lets the commit finish, so that its outcome can be reported.
                committing = asyncio.ensure_future(commit_reapplying(self.view, partial(self.changeset, batch), cause))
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

    async def records(self, batch: list[Row], seen: sqlite3.Connection | None = None) -> list[tuple[Row, Imported]]:
        """Return each good row with its record, and note the problems of the other rows.

        `seen` is the table that detects repeated keys.
        """
        records = await read_records(self.view, self.cls, [row.data for row in batch], replace=self.replace)
        good = []
        for row, record in zip(batch, records, strict=True):
            if row.problem:
                self.note_problem(row, row.problem)
            elif seen and record.key is not None and (line := _earlier_line(seen, record.key, row.line)):
                key = f"{self.cls.__name__}.{self.key}: {short_repr(record.key)}"
                self.note_problem(row, f"{key} is also on line {line}. Keep one")
            elif record.error:
                self.note_problem(row, record.error)
            else:
                good.append((row, record))
        return good

    async def changeset(self, batch: list[Row]) -> Changeset:
        """Return the changeset that stores a batch, on the data as it is now."""
        records = await self.records(batch)
        self.require_no_problems()  # The file or the data may have changed since the check.
        return await changeset_of(self.view, self.cls, [record for _, record in records])


def _version(record: Imported) -> str | None:
    return record.stored.ecs_id if record.stored else None


def _earlier_line(seen: sqlite3.Connection, key: str, line: int) -> int | None:
    """Return the line of an earlier record with this key. If there is none, remember `line` and return None."""
    blob = key.encode(errors="surrogatepass")
    if seen.execute("INSERT OR IGNORE INTO keys VALUES (?, ?)", (blob, line)).rowcount:
        return None
    return int(seen.execute("SELECT line FROM keys WHERE key = ?", (blob,)).fetchone()[0])
