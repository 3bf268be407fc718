"""TODO."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NoReturn

from wakeline.entities.codec.render import Hidden, render_at
from wakeline.entities.values.locations import NodeLocation
from wakeline.entities.values.node import ABSENT, Value
from wakeline.entities.values.paths import Path, pointer, spelled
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
    """Something that both sides changed. The path is a JSON Pointer from the current root; the values are JSON."""

    lineage_id: str
    type: str
    root_id: str
    path: str
    message: str
    base: Any
    current: Any
    incoming: Any

    @classmethod
    def _at(
        cls, place: NodeLocation, path: Path, reason: str, *values: Value, hidden: Hidden | None = None
    ) -> "Conflict":
        """A conflict over a value of the entity at this place, given its base, current and incoming encodings."""
        masked, catalog = (place in hidden, hidden.catalog) if hidden else (False, None)
        shown = [MASK if masked and it is not ABSENT else render_at(place.node, path, it, catalog) for it in values]
        node, root, path = place.node, place.root, (*place.path, *path)
        message = f"{spelled(root.type, path)} {reason}"
        return cls(node.lineage_id, node.type, root.lineage_id, pointer(path), message, *shown)


class ConflictError(WakelineError):
    """Edits clash with changes that were committed meanwhile. Nothing was written."""

    code = "CONFLICT"

    def __init__(self, conflicts: Sequence[Conflict], advice: str = "read the data again and repeat the edit") -> None:
        shown = "; ".join(conflict.message for conflict in conflicts[:5])
        super().__init__(f"{shown}. Nothing was changed: {advice}.")
        self.conflicts: list[Conflict] = list(conflicts)
