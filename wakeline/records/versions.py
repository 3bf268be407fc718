"""How entities are stored."""

from dataclasses import dataclass, field
from typing import Any, Final

from wakeline.records.record import OrderedRecord, Record

MAIN: Final = ""
"""The branch id of the main data."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Version(OrderedRecord):
    """One immutable version of one entity. Its id is the `ecs_id`."""

    lineage_id: str
    previous_id: str | None
    root_id: str
    branch_id: str
    commit_id: str
    type: str
    type_version: int
    shape: str
    """The digest of the class that wrote it."""
    data: bytes
    """Its own values as encoded JSON, with the version id of each child. With a `depth`, a list of chunk ids."""
    marks: bytes
    """Who set each value, as JSON. Empty where its own commit set them all."""
    depth: int = 0
    """How many levels of chunks lie between `data` and the values."""
    early: bool = False
    """Written ahead of a large commit's transaction, so it counts only if that commit exists."""
    bundle: str = ""
    """The name of the bundles that hold a copy of it, if any do."""
    bundled: int = 0
    """How many versions those hold."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Bundle(Record):
    """Copies of versions of one root and type that one commit wrote. Its id is a name, a slash and a number."""

    root_id: str
    branch_id: str
    commit_id: str
    type: str
    type_version: int
    shape: str
    data: bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class Chunk(Record):
    """A piece of the data of a version with many children. Later versions share the pieces that stay the same."""

    root_id: str
    data: bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class Head(OrderedRecord):
    """Where a lineage stands on a branch. Every root has one, and so has any child that ever changed roots."""

    branch_id: str
    lineage_id: str
    type: str
    root_id: str
    ecs_id: str | None
    """The current version of a root. None for a child, and for a root that was deleted."""
    revision: int = 1
    key: str | None = None
    owners: list[str] | None = None
    """The users in a root's `Owner` fields, if its class has any. They outlast its deletion."""
    shape: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    """Approximations of a root's own values, for narrowing a search. Made for the class with this `shape`."""
    base_ecs_id: str | None = None
    """On a branch, the version that the branch started from."""
    purged: bool = False
    """On the main data, the tombstone of a root that was erased. It is in force on every branch."""


ERASED: dict[str, Any] = {"purged": True, "ecs_id": None, "base_ecs_id": None, "key": None, "values": {}}
"""What the head of a purged root has."""


def head_id(branch_id: str, lineage_id: str) -> str:
    """The id of a lineage's head on a branch."""
    return f"{lineage_id}/{branch_id}"


@dataclass(frozen=True, slots=True, kw_only=True)
class KeyClaim(Record):
    """Keeps two roots of the main data from taking one key at the same time."""

    lineage_id: str


def key_id(branch_id: str, type_name: str, key: str) -> str:
    """The id of the claim on a key."""
    return f"{branch_id}/{len(type_name)}/{type_name}/{key}"
