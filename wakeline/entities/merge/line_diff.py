"""The diff of two texts by lines, or of any two sequences, as git makes it.

libgit2 does the work, with the same code that git uses. So repeated lines align as they do in git.
"""

import os
import ssl
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pygit2 import Patch

MAX_COMPARED = 100_000
"""The most items from the first difference to the last that are compared. A longer stretch counts as one edit."""


class Edit(NamedTuple):
    """The replacement of `before[old_start:old_end]` by `after[new_start:new_end]`. One of the two may be empty."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


class Match(NamedTuple):
    """A run of `size` items that is the same in both sequences."""

    old_start: int
    new_start: int
    size: int


def split_lines(text: str) -> list[str]:
    """Return a text's lines with their endings, so that joining them gives the text. Only a line feed ends a line."""
    *ended, last = text.split("\n")
    lines = [line + "\n" for line in ended]
    if last:
        lines.append(last)
    return lines


def edits(before: Sequence[Hashable], after: Sequence[Hashable]) -> list[Edit]:
    """Return the edits that turn `before` into `after`, in order. At least one unchanged item lies between any two."""
    if max(len(before), len(after)) <= MAX_COMPARED:
        return _git_edits(before, after)
    start = _common_length(before, after)
    end = _common_length(reversed(before[start:]), reversed(after[start:]))
    old_end, new_end = len(before) - end, len(after) - end
    if max(old_end, new_end) - start > MAX_COMPARED:
        return [Edit(start, old_end, start, new_end)]
    found = _git_edits(before[start:old_end], after[start:new_end])
    return [Edit(*(start + position for position in edit)) for edit in found]


def matches(before: Sequence[Hashable], after: Sequence[Hashable]) -> list[Match]:
    """Return the runs of items that `edits` leaves unchanged, in order. No run is empty."""
    runs = []
    old_start = new_start = 0
    for edit in edits(before, after):
        runs.append(Match(old_start, new_start, edit.old_start - old_start))
        old_start, new_start = edit.old_end, edit.new_end
    runs.append(Match(old_start, new_start, len(before) - old_start))
    return [run for run in runs if run.size]


def _common_length(before: Iterable[Hashable], after: Iterable[Hashable]) -> int:
    """Return the number of equal items with which two sequences start."""
    length = 0
    for old, new in zip(before, after, strict=False):
        if old != new:
            break
        length += 1
    return length


def _git_edits(before: Sequence[Hashable], after: Sequence[Hashable]) -> list[Edit]:
    """Return libgit2's edits. It gets a numbered line for each item, so that no content can look binary to it."""
    lines = {item: b"%x\n" % number for number, item in enumerate(dict.fromkeys([*before, *after]))}
    old = b"".join([lines[item] for item in before])
    new = b"".join([lines[item] for item in after])
    found = []
    for hunk in _patch_class().create_from(old, new, context_lines=0).hunks:
        # A hunk counts lines from 1, but its empty side names the line before it.
        old_start = hunk.old_start - bool(hunk.old_lines)
        new_start = hunk.new_start - bool(hunk.new_lines)
        found.append(Edit(old_start, old_start + hunk.old_lines, new_start, new_start + hunk.new_lines))
    return found


@cache
def _patch_class() -> "type[Patch]":
    """Import pygit2 on first use, which spares a tenth of a second in every process that compares no text."""
    # The import fails on a machine without CA certificates. A diff needs none, so any folder can stand in for them.
    paths = ssl.get_default_verify_paths()
    if paths.cafile or paths.capath:
        from pygit2 import Patch

        return Patch
    configured = os.environ.get(paths.openssl_capath_env)
    os.environ[paths.openssl_capath_env] = os.path.dirname(__file__)
    try:
        from pygit2 import Patch
    finally:
        del os.environ[paths.openssl_capath_env]
        if configured is not None:
            os.environ[paths.openssl_capath_env] = configured
    return Patch
