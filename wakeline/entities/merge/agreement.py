"""The equal changes that the two sides of a branch merge or an undo may agree on.

Two sides that each set `refunded` may have made one change twice, or two refunds. The values cannot tell, but the
commits can. So a merge only collects such changes, and `registry/commit/equal_changes.py` judges them.
"""

from collections import Counter
from collections.abc import Hashable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from wakeline.entities.values.locations import entry
from wakeline.entities.values.node import ABSENT, COLLECTIONS, Node, Value, fingerprint, tag_of
from wakeline.entities.values.paths import Path

ANY_VALUE = object()
"""The value of a removed dict key or root, which counts as removed whatever it last held."""


class Place(NamedTuple):
    """A place in an entity that can be found in any of its versions."""

    lineage_id: str
    steps: tuple[str | None, ...]
    """The field names and dict keys that lead there. None stands for every item of a list, since positions shift."""

    @classmethod
    def at(cls, lineage_id: str, path: Path) -> "Place":
        """Return the place of the value at `path` in an entity."""
        return cls(lineage_id, tuple(segment if isinstance(segment, str) else None for segment in path))

    def values_in(self, node: Node) -> Counter[Hashable]:
        """Count the values at this place in one version: each by its fingerprint, and all under `ANY_VALUE`."""
        values: list[Value] = [node.data]
        for step in self.steps:
            if step is None:
                values = [item for value in values if tag_of(value) in COLLECTIONS for item in value[1]]
            else:
                values = [entry(value, step) for value in values if type(value) is not Node]
        values = [value for value in values if value is not ABSENT]
        return Counter([*map(fingerprint, values), *[ANY_VALUE] * len(values)])


class EqualChange(NamedTuple):
    """A value that both sides wrote at one place, or removed from it. A removed root has a place without steps."""

    place: Place
    value: Hashable
    """The value's fingerprint, or `ANY_VALUE`."""
    removed: bool
    among_lines: bool = False
    """Whether the value was removed from a list of strings, whose other edits then have no say in the agreement."""


@dataclass
class Agreement:
    """The terms on which one merge lets equal changes agree, and a record of the changes that it met."""

    refused: Set[EqualChange] = frozenset()
    """The equal changes that conflict. All others agree."""
    skipped: Place | None = None
    """The items of a list that is left as it currently is."""
    met: set[EqualChange] = field(default_factory=set)

    def allows(self, change: EqualChange) -> bool:
        """Record an equal change, and return whether it agrees."""
        self.met.add(change)
        return change not in self.refused


def is_number(value: Value) -> bool:
    """Return whether an encoded value is a number. A boolean is not."""
    return type(value) is int or tag_of(value) in ("int", "float", "decimal")


def equal_change(place: Place, base: Value, both: Value) -> EqualChange | None:
    """Describe how both sides turned `base` into `both`, or return None if no such change can agree.

    A removal can agree, and so can a change to a text, a boolean, an enum or None. An insertion cannot, and neither can
    a change to a number: two writers who each take 1 from 5 both write 4.
    """
    if type(base) is Node and not is_number(both):
        return EqualChange(place, base, removed=True)
    if both is ABSENT:
        is_item = place.steps[-1] is None
        return EqualChange(place, fingerprint(base) if is_item else ANY_VALUE, removed=True)
    if base is ABSENT or is_number(base):
        return None
    if both is None or type(both) is str or tag_of(both) in ("bool", "enum"):
        return EqualChange(place, fingerprint(both), removed=False)
    return None
