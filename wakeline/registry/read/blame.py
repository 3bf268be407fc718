"""Who set a value. A version carries the answer, so this reads no history."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from wakeline.entities.merge.blame import Source, commit_of, part_mark, source_of
from wakeline.entities.values.locations import entry
from wakeline.entities.values.node import ABSENT, Node, Value
from wakeline.entities.values.paths import parse_pointer
from wakeline.records.commits import Commit


@dataclass(frozen=True, slots=True)
class Blame:
    """Who set a value."""

    path: str
    value: Any
    """As JSON."""
    commit: Commit
    """The commit that last changed it, or anything inside it."""
    source: Source | None
    """Where it came from, if it arrived through a reference or a clone."""


class Attribution(NamedTuple):
    """A value, the commit that last changed anything in it, and where it was copied from if it was."""

    value: Value
    commit_id: str
    source: Source | None


def attribute(node: Node, path: str) -> Attribution | None:
    """For a JSON Pointer into a stored version. None if there is no such value. Raises `Invalid`."""
    assert node.stamp is not None
    value, mark = node, node.stamp.marks
    for segment in parse_pointer(path):
        if (value := entry(value, segment)) is ABSENT:
            return None
        mark = value.stamp.marks if type(value) is Node and value.stamp else part_mark(mark, segment)
    return Attribution(value, commit_of(mark), source_of(mark))
