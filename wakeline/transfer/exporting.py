"""Writes the stored roots of one entity class to a file, loading a page at a time."""

import csv
import json
import pickle
import tempfile
from collections.abc import AsyncIterator
from typing import TextIO

from wakeline.entities.classes.catalog import stored_name
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.codec.render import render
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node
from wakeline.errors import Invalid, Unavailable
from wakeline.registry.read.view import View
from wakeline.storage.store import MomentExpired, Where
from wakeline.transfer.csv_rows import Layout
from wakeline.transfer.fields import Expected
from wakeline.transfer.footer import Footer
from wakeline.transfer.formats import Format
from wakeline.transfer.importing import Progress

PAGE = 100


async def export_file(
    view: View, cls: type[Entity], out: TextIO, format: Format, progress: Progress = lambda *_: None
) -> int:
    """Write the roots of `cls`, but not of its subclasses, oldest first and with secrets masked. Return their number.

    Raise `Invalid` if the format is CSV and a root does not fit the columns of its class.
    """
    roots = _roots(view, cls, progress)
    if format is Format.CSV:
        return await _write_csv(roots, view, cls, out)
    return await _write_json(roots, view, out, format)


async def _write_csv(roots: AsyncIterator[Node], view: View, cls: type[Entity], out: TextIO) -> int:
    layout = Layout(Expected([cls]))
    writer = csv.writer(out)
    writer.writerow(layout.header())
    footer = Footer(len(list(layout.header())))
    count = 0
    cells: list[str] = []
    async for root in roots:
        if cells:
            writer.writerow(cells)
        record = render(root, view.visibility)
        try:
            cells = layout.cells(record)
        except FieldError as field_error:
            reason = root.problem or field_error.reason
            raise Invalid(f"{root.type} {root.lineage_id} does not fit CSV: {reason}. Use --format json") from None
        count += 1
        footer.see(count, cells, set_apart=False)
    if footer.rows:  # An import would take the last record for a note or a total.
        cells = layout.marked_cells(record)
    if cells:
        writer.writerow(cells)
    return count


async def _write_json(roots: AsyncIterator[Node], view: View, out: TextIO, format: Format) -> int:
    count = 0
    async for root in roots:
        text = json.dumps(render(root, view.visibility), ensure_ascii=False)
        text = text.encode(errors="backslashreplace").decode()  # UTF-8 has no lone surrogates, but JSON does.
        if format is Format.JSONL:
            out.write(f"{text}\n")
        elif count == 0:
            out.write(f"[\n{text}")
        else:
            out.write(f",\n{text}")
        count += 1
    if format is Format.JSON:
        out.write("\n]\n" if count else "[]\n")
    return count


async def _roots(view: View, cls: type[Entity], progress: Progress) -> AsyncIterator[Node]:
    """Yield the roots of `cls` as they all were at one moment, and report progress after each page.

    A database soon forgets a moment, but versions stay. So the heads are all read first, into a temporary file.
    """
    with tempfile.TemporaryFile() as pages:
        total = 0
        try:
            async for heads in view.at_one_moment().scan([Where("type", "eq", stored_name(cls))], page_size=PAGE):
                pickle.dump([head.ecs_id for head in heads], pages)
                total += len(heads)
                progress("Reading", total, None)
        except MomentExpired:
            fix = "Raise MongoDB's minSnapshotHistoryWindowInSeconds"
            raise Unavailable(f"The roots could not all be listed at one moment. {fix}") from None
        pages.seek(0)
        done = 0
        while done < total:
            ids = pickle.load(pages)
            trees = await view.versions(ids)
            for id in ids:
                if id in trees:  # A root is missing if it was purged just now.
                    yield trees[id]
            done += len(ids)
            progress("Exporting", done, total)
