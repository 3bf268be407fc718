"""The conflicts that a merge reports, and the policies that settle them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NoReturn

from wakeline.entities.codec.render import HiddenEntities, render_at
from wakeline.entities.values.locations import NodeLocation
from wakeline.entities.values.node import ABSENT, Value
from wakeline.entities.values.paths import Path, pointer, python_path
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
    def _at(
        cls, location: NodeLocation, path: Path, reason: str, *values: Value, hidden: HiddenEntities | None = None
    ) -> "Conflict":
        """Return a conflict over the value at `path` in the entity at `location`.

        `values` are the encoded base, current and incoming values. They are masked if the entity is `hidden`.
        """
        node, root = location.node, location.root
        is_hidden = hidden is not None and location in hidden
        catalog = hidden.catalog if hidden else None
        shown = [
            MASK if is_hidden and value is not ABSENT else render_at(node, path, value, catalog) for value in values
        ]
        from_root = (*location.path, *path)
        message = f"{python_path(root.type, from_root)} {reason}"
        return cls(node.lineage_id, node.type, root.lineage_id, pointer(from_root), message, *shown)


class ConflictError(WakelineError):
    """Raised when edits clash with changes that were committed meanwhile. Nothing was written."""

    code = "CONFLICT"

    def __init__(self, conflicts: Sequence[Conflict], advice: str = "read the data again and repeat the edit") -> None:
        shown = "; ".join(conflict.message for conflict in conflicts[:5])
        super().__init__(f"{shown}. Nothing was changed: {advice}.")
        self.conflicts: list[Conflict] = list(conflicts)
