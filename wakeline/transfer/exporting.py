"""The roots of a type as a file, a page at a time."""

import csv
import json
from collections.abc import AsyncIterator
from typing import TextIO

from wakeline.entities.classes.catalog import stored_name
from wakeline.entities.codec.codec import FieldError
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
    """Write the roots of just this class, oldest first and with secrets masked, and count them. Raises `Invalid`."""
    count, roots = 0, _roots(view, cls, progress)
    if format is Format.CSV:
        layout, writer = Layout(Expected([cls])), csv.writer(out)
        writer.writerow(layout.header())
        async for root in roots:
            count += 1
            try:
                writer.writerow(layout.cells(render(root, view.catalog)))
            except FieldError as field_error:
                reason = root.problem or field_error.reason
                raise Invalid(f"{root.type} {root.lineage_id} does not fit CSV: {reason}. Use --format json") from None
        return count
    async for root in roots:
        text = json.dumps(render(root, view.catalog), ensure_ascii=False)
        text = text.encode(errors="backslashreplace").decode()  # UTF-8 has no lone surrogates, but JSON does.
        out.write(f"{text}\n" if format is Format.JSONL else f"{',' if count else '['}\n{text}")
        count += 1
    if format is Format.JSON:
        out.write("\n]\n" if count else "[]\n")
    return count


async def _roots(view: View, cls: type[Entity], progress: Progress) -> AsyncIterator[Node]:
    where = [Where("type", "eq", stored_name(cls))]
    done, total = 0, await view.count(where)
    async for heads in view.scan(where, page_size=PAGE):
        trees = await view.trees(heads)
        for head in heads:
            if head.lineage_id in trees:  # Unless it was purged just now.
                yield trees[head.lineage_id]
        done += len(heads)
        progress("Exporting", done, total)
