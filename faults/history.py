"""A history is the record of what each transaction read and wrote, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Version:
    """One state of one root. `values` has the root's `type` too, and is None if the root was deleted."""

    id: str
    root: str
    values: Mapping[str, Any] | None
    previous: str | None = None


@dataclass(frozen=True)
class Read:
    """One `get` or `find`: the values that it asked for, and the ids of the versions that it was given."""

    where: Mapping[str, Any]
    found: tuple[str, ...] = ()

    def matches(self, version: Version) -> bool:
        """Return whether this read would have been given a version, had that been the root's current one."""
        return version.values is not None and self.where.items() <= version.values.items()


@dataclass(frozen=True, eq=False)
class Transaction:
    """A tool call or a person's edit that succeeded. `rule` and `arguments` say how to repeat it on the model."""

    name: str
    reads: tuple[Read, ...] = ()
    writes: tuple[Version, ...] = ()
    rule: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    answer: Any = None
