"""The difference between two texts for a person to read: the changed lines, with some context and the changed words."""

import re
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, groupby, islice
from operator import itemgetter

from wakeline.entities.merge.line_diff import Edit, edits, split_lines

CONTEXT_LINES = 3
_MOST_CHARACTERS = 250_000
"""The longest run of changed lines whose words are compared. In a longer run, every word counts as changed."""
_WORD = re.compile(r"\w+|[ \t]+|.", re.DOTALL)


class TextHunkLineKind(StrEnum):
    """Whether a line of a hunk is in both texts, only in the earlier text, or only in the later text."""

    CONTEXT = "context"
    REMOVED = "removed"
    ADDED = "added"


@dataclass(frozen=True, slots=True)
class TextHunkSpan:
    """A run of words in a line, which either all changed or all stayed."""

    text: str
    changed: bool


@dataclass(frozen=True, slots=True)
class TextHunkLine:
    """One line of a hunk. Its `text` has the line's ending, and its `spans` add up to that text."""

    kind: TextHunkLineKind
    text: str
    spans: list[TextHunkSpan]


@dataclass(frozen=True, slots=True)
class TextHunk:
    """Changed lines that lie close together, with up to three unchanged lines before and after them."""

    before_line: int
    """The number of the line at which the hunk starts in the earlier text, counted from 1."""
    after_line: int
    """The number of the line at which the hunk starts in the later text, counted from 1."""
    lines: list[TextHunkLine]


def hunks_between(before: str, after: str) -> list[TextHunk]:
    """Return the hunks that turn one text into another, in order."""
    old, new = split_lines(before), split_lines(after)
    groups: list[list[Edit]] = []
    for edit in edits(old, new):
        if groups and edit.old_start - groups[-1][-1].old_end <= 2 * CONTEXT_LINES:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    return [_hunk(old, new, group) for group in groups]


def _hunk(old: list[str], new: list[str], group: list[Edit]) -> TextHunk:
    """Build the hunk for edits whose contexts touch."""
    leading = min(group[0].old_start, CONTEXT_LINES)
    done = group[0].old_start - leading
    hunk = TextHunk(done + 1, group[0].new_start - leading + 1, [])
    for edit in group:
        hunk.lines.extend(_whole_lines(TextHunkLineKind.CONTEXT, old[done : edit.old_start]))
        hunk.lines.extend(_changed_lines(old[edit.old_start : edit.old_end], new[edit.new_start : edit.new_end]))
        done = edit.old_end
    hunk.lines.extend(_whole_lines(TextHunkLineKind.CONTEXT, old[done : done + CONTEXT_LINES]))
    return hunk


def _whole_lines(kind: TextHunkLineKind, lines: list[str]) -> list[TextHunkLine]:
    """Return lines that each have a single span."""
    return [TextHunkLine(kind, line, [TextHunkSpan(line, kind is not TextHunkLineKind.CONTEXT)]) for line in lines]


def _changed_lines(removed: list[str], added: list[str]) -> list[TextHunkLine]:
    """Return some removed lines and then the lines that replace them, with the words that differ marked."""
    if not removed or not added or sum(map(len, removed + added)) > 2 * _MOST_CHARACTERS:
        return _whole_lines(TextHunkLineKind.REMOVED, removed) + _whole_lines(TextHunkLineKind.ADDED, added)
    old_lines, new_lines = list(map(_WORD.findall, removed)), list(map(_WORD.findall, added))
    old, new = list(chain.from_iterable(old_lines)), list(chain.from_iterable(new_lines))
    old_changed, new_changed = [False] * len(old), [False] * len(new)
    previous = None
    for edit in edits(old, new):
        old_start, new_start = edit.old_start, edit.new_start
        # A lone space between two changed words would only break the phrase up.
        if previous and old[previous.old_end : old_start] == [" "]:
            old_start, new_start = previous.old_end, previous.new_end
        old_changed[old_start : edit.old_end] = [True] * (edit.old_end - old_start)
        new_changed[new_start : edit.new_end] = [True] * (edit.new_end - new_start)
        previous = edit
    return [
        *_marked_lines(TextHunkLineKind.REMOVED, old_lines, old_changed),
        *_marked_lines(TextHunkLineKind.ADDED, new_lines, new_changed),
    ]


def _marked_lines(kind: TextHunkLineKind, lines: list[list[str]], changed: list[bool]) -> list[TextHunkLine]:
    """Build lines from their words. `changed` has a flag for each word of all the lines."""
    flags = iter(changed)
    marked = []
    for words in lines:
        runs = groupby(zip(islice(flags, len(words)), words, strict=True), itemgetter(0))
        spans = [TextHunkSpan("".join(word for _, word in run), flag) for flag, run in runs]
        marked.append(TextHunkLine(kind, "".join(words), spans))
    return marked
