"""Writes the stored roots of one entity class to a file, loading a page at a time."""

import csv
import json
from collections.abc import AsyncIterator
from typing import TextIO

from wakeline.entities.classes.catalog import stored_name
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.codec.render import render
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node
from wakeline.errors import Invalid
from wakeline.registry.read.view import View
from wakeline.storage.store import Where
from wakeline.transfer.csv_rows import Layout
from wakeline.transfer.fields import Expected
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
    count = 0
    async for root in roots:
        try:
            writer.writerow(layout.cells(render(root, view.catalog)))
        except FieldError as field_error:
            reason = root.problem or field_error.reason
            raise Invalid(f"{root.type} {root.lineage_id} does not fit CSV: {reason}. Use --format json") from None
        count += 1
    return count


async def _write_json(roots: AsyncIterator[Node], view: View, out: TextIO, format: Format) -> int:
    count = 0
    async for root in roots:
        text = json.dumps(render(root, view.catalog), ensure_ascii=False)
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
    """Yield the current version of each root of `cls`, and report progress after each page."""
    where = [Where("type", "eq", stored_name(cls))]
    total = await view.count(where)
    done = 0
    async for heads in view.scan(where, page_size=PAGE):
        trees = await view.trees(heads)
        for head in heads:
            if head.lineage_id in trees:  # A root is missing if it was purged just now.
                yield trees[head.lineage_id]
        done += len(heads)
        progress("Exporting", done, total)
