"""The merge of a text by lines, which gives the results of `git merge-file`."""

from typing import NamedTuple

from wakeline.entities.merge.line_diff import edits, split_lines
from wakeline.entities.merge.regions import regions
from wakeline.entities.values.node import Value


class MergedText(NamedTuple):
    """A merged text, which has the winner's lines wherever the sides conflict."""

    text: str
    conflict_lines: list[int]
    """The number of the line at which each conflict starts in our text, counted from 1."""


def has_lines(value: Value) -> bool:
    """Return whether an encoded value is a text of several lines. A secret is not, and so is never taken apart."""
    return type(value) is str and 0 <= value.find("\n") < len(value) - 1


def are_texts(*values: Value) -> bool:
    """Return whether the versions of a value merge by lines: all are strings, and one has several lines."""
    return all(type(value) is str for value in values) and any(map(has_lines, values))


def merge_text(base: str, ours: str, theirs: str, *, ours_win: bool, equal_edits_agree: bool) -> MergedText:
    """Merge two edited texts with their base. Edits to the same or to neighbouring lines conflict."""
    base_lines, our_lines, their_lines = split_lines(base), split_lines(ours), split_lines(theirs)
    merged: list[str] = []
    conflict_lines = []
    for region in regions(len(base_lines), edits(base_lines, our_lines), edits(base_lines, their_lines)):
        old, our_part, their_part = base_lines[region.base], our_lines[region.ours], their_lines[region.theirs]
        if our_part == old:
            merged += their_part
        elif their_part == old or (equal_edits_agree and our_part == their_part):
            merged += our_part
        else:
            conflict_lines.append(region.ours.start + 1)
            merged += our_part if ours_win else their_part
    return MergedText("".join(merged), conflict_lines)
