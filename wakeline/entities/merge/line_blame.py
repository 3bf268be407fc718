"""The commit behind each line of a text, kept as runs of lines.

A run has a length and no position. So an edit leaves the other runs as they are, and their stored chunks are shared.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from wakeline.entities.merge.line_diff import matches

Runs = list[list[Any]]
"""A text's lines from first to last, as pairs of a number of lines and the id of the commit that set them."""


class BlamedText(NamedTuple):
    """A text together with the runs of its lines."""

    text: str
    runs: Runs


def line_count(text: str) -> int:
    """Return the number of lines in a text. A line break at the end starts no further line."""
    if not text:
        return 0
    return text.count("\n") + (not text.endswith("\n"))


def runs_after_edit(text: str, commit_id: str, earlier: Sequence[BlamedText]) -> Runs:
    """Return the runs of a new text. A line keeps its commit from the first of the `earlier` texts that has the line.

    Every other line gets `commit_id`.
    """
    lines = _lines(text)
    commit_ids = [commit_id] * len(lines)
    for each in reversed(earlier):
        known = [id for count, id in each.runs for _ in range(count)]
        for old_start, new_start, size in matches(_lines(each.text), lines):
            commit_ids[new_start : new_start + size] = known[old_start : old_start + size]
    return [[len(list(run)), id] for id, run in groupby(commit_ids)]


def _lines(text: str) -> list[str]:
    """Return a text's lines without their line breaks, so that appending a line does not change the line before it."""
    return text.split("\n")[: line_count(text)]
