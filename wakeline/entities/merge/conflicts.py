"""The conflicts that a merge reports, and the policies that settle them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NoReturn

from wakeline.entities.codec.render import HiddenEntities, render_at
from wakeline.entities.codec.visibility import pruned_segment
from wakeline.entities.values.locations import NodeLocation, entry
from wakeline.entities.values.node import ABSENT, Node, Value
from wakeline.entities.values.paths import Path, Segment, pointer, python_path
from wakeline.entities.values.scalars import MASK
from wakeline.errors import Invalid, WakelineError


class ConflictPolicy(StrEnum):
    """What to do where both sides changed the same thing."""

    FAIL = "fail"
    KEEP_CURRENT = "keep_current"
    OVERWRITE = "overwrite"

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise Invalid(f"on_conflict must be one of {', '.join(cls)}, not {value!r}")


@dataclass(frozen=True, slots=True)
class Conflict:
    """A value or entity that both sides of a merge changed.

    `path` is a JSON Pointer from the current root. `base`, `current` and `incoming` are the three values as JSON.
    """

    lineage_id: str
    type: str
    root_id: str
    path: str
    message: str
    base: Any
    current: Any
    incoming: Any

    @classmethod
    def _at(cls, location: NodeLocation, path: Path, reason: str, *values: Value, hidden: HiddenEntities) -> "Conflict":
        """Return a conflict over the value at `path` in the entity at `location`.

        `values` are the encoded base, current and incoming values. A conflict inside something that the reader may not
        see is reported at the field that holds it, with masks.
        """
        visibility = hidden.visibility
        root = visibility.pruned(location.root)
        whole_path = (*location.path, *path)
        from_root, node, own_path = _as_seen(root, whole_path, hidden)
        if path and not own_path and len(from_root) == len(whole_path):  # The value is a child of the entity.
            node, own_path = visibility.pruned(location.node), from_root[-len(path) :]
        if len(from_root) < len(whole_path) or location in hidden:
            shown = [None if value is ABSENT else MASK for value in values]
        else:
            if whole_path:  # A child may have gone to another owner on one side.
                values = tuple(None if visibility.hides(value) else value for value in values)
            shown = [render_at(node, own_path, value, visibility) for value in values]
        message = f"{python_path(root.type, from_root)} {reason}"
        return cls(node.lineage_id, node.type, root.lineage_id, pointer(from_root), message, *shown)


def _as_seen(root: Node, path: Path, hidden: HiddenEntities) -> tuple[Path, Node, Path]:
    """Follow a stored path through a pruned root, as far as a reader can.

    Return the path as the reader counts it, the last entity on that path, and the rest of the path from that entity.
    """
    seen: list[Segment] = []
    holders = {0: root}
    pruned: Value = root
    whole: Value = root.whole or root
    for at, segment in enumerate(path):
        part = entry(whole, segment)
        if hidden.visibility.hides(part):
            break
        seen.append(pruned_segment(pruned, whole, segment))
        pruned, whole = entry(pruned, seen[-1]), part
        if type(pruned) is Node:
            holders[at + 1] = pruned
    length = hidden.left_out_after(root, seen)
    if length is not None:
        del seen[length:]
    start = max(at for at in holders if length is None or at < length)
    return tuple(seen), holders[start], tuple(seen[start:])


class ConflictError(WakelineError):
    """Raised when edits clash with changes that were committed meanwhile. Nothing was written."""

    code = "CONFLICT"

    def __init__(self, conflicts: Sequence[Conflict], advice: str = "read the data again and repeat the edit") -> None:
        shown = "; ".join(conflict.message for conflict in conflicts[:5])
        super().__init__(f"{shown}. Nothing was changed: {advice}.")
        self.conflicts: list[Conflict] = list(conflicts)
