"""Blame tells which commit set a value. Each version carries its own blame marks, so no history is read."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wakeline.entities.codec.render import HiddenEntities, render_at
from wakeline.entities.codec.visibility import Visibility, stored_segment
from wakeline.entities.merge.blame import BlameMark, Source, blame_of_part, commit_of, runs_of, source_of
from wakeline.entities.values.locations import entry
from wakeline.entities.values.node import ABSENT, Node, Value
from wakeline.entities.values.paths import parse_pointer
from wakeline.records.commits import Commit


@dataclass(frozen=True, slots=True)
class BlameRange:
    """Consecutive lines of a text, with the commit that set them. Lines count from 1, and both ends are included."""

    first_line: int
    last_line: int
    commit: Commit


@dataclass(frozen=True, slots=True)
class Blame:
    """A value in an entity, with the commit that set the value and the source that it was copied from."""

    path: str
    value: Any
    """The value at `path`, as JSON."""
    commit: Commit
    """The commit that last changed the value, or anything inside the value."""
    source: Source | None
    """The version and path that the value was copied from, if it arrived through a reference or a clone."""
    ranges: list[BlameRange] = field(default_factory=list)
    """For a text, the commit behind each range of its lines. Lines that were set in another's root are left out."""


class LineAttribution(NamedTuple):
    """A range of lines, with the id of the commit that set them."""

    first_line: int
    last_line: int
    commit_id: str


class Attribution(NamedTuple):
    """An encoded value, with the id of the commit that last changed it and the source that it was copied from."""

    value: Value
    shown: Any
    """The value as the JSON that the caller is shown."""
    commit_id: str
    source: Source | None
    mark: BlameMark

    def lines(self) -> list[LineAttribution]:
        """Return the ranges of a text's lines.

        There are none unless the caller sees the stored text, since they would tell the shape of a hidden one.
        """
        if type(self.value) is not str or self.shown != self.value:
            return []
        ranges = []
        done = 0
        for count, commit_id in runs_of(self.mark, self.value):
            ranges.append(LineAttribution(done + 1, done + count, commit_id))
            done += count
        return ranges


def attribution_at(node: Node, path: str, visibility: Visibility) -> Attribution | None:
    """Return the attribution of the value at a JSON Pointer in a reader's JSON of a stored version, or None.

    A path into a hidden field counts as the path of that field. Raise `Invalid` if `path` is not a JSON Pointer.
    """
    assert node.stamp is not None
    mark = node.stamp.marks
    node = visibility.pruned(node)
    segments = parse_pointer(path)
    segments = segments[: HiddenEntities(visibility).left_out_after(node, segments)]
    value: Value = node
    whole: Value = node.whole or node
    for segment in segments:
        part = entry(value, segment)
        if part is ABSENT:
            return None
        position = stored_segment(value, whole, segment)
        value, whole = part, entry(whole, position)
        if visibility.hides(whole):
            return None
        # A child entity carries its own blame marks.
        mark = value.stamp.marks if type(value) is Node and value.stamp else blame_of_part(mark, str(position))
    return Attribution(value, render_at(node, segments, value, visibility), commit_of(mark), source_of(mark), mark)
