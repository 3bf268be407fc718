"""The stored documents of entities: their versions, their heads, and the claims on their keys."""

from dataclasses import dataclass, field
from datetime import datetime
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
    """The digest of the entity class that wrote this version."""
    data: bytes
    """The entity's own values as encoded JSON, with a version id for each child. If `depth` is set, chunk ids."""
    marks: bytes
    """The blame marks as JSON, which name the commit that set each value. Empty if this version's commit set all.

    If `depth` is set, long marks go on in the chunks.
    """
    depth: int = 0
    """How many levels of chunks lie between `data` and the values."""
    early: bool = False
    """Whether the version was written before a large commit's transaction. It then counts only if the commit exists."""
    bundle: str = ""
    """The name of the group of bundles that holds a copy of this version, or empty if there is no copy."""
    bundled: int = 0
    """The number of versions in the group of bundles that `bundle` names."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Bundle(Record):
    """A document with copies of many versions, so that a large tree loads in few reads.

    The versions share a root, a type and a commit. The id is the name of a group of bundles, a slash and a number.
    """

    root_id: str
    branch_id: str
    commit_id: str
    type: str
    type_version: int
    shape: str
    data: bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class Chunk(Record):
    """A piece of the data of a large version. Later versions share the pieces that stay the same."""

    root_id: str
    data: bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class Head(OrderedRecord):
    """The current state of a lineage on a branch. Every root has a head, as does any child that ever changed roots."""

    branch_id: str
    lineage_id: str
    type: str
    root_id: str
    ecs_id: str | None
    """The current version of a root. None for a child, and for a root that was deleted."""
    revision: int = 1
    key: str | None = None
    owners: list[str] | None = None
    """The users in a root's `Owner` fields, if its class has such fields. They are kept when the root is deleted."""
    shape: str = ""
    values: dict[str, Any] = field(default_factory=dict)
    """Approximations of a root's own values, for narrowing a search. They fit the class whose digest is `shape`."""
    base_ecs_id: str | None = None
    """On a branch, the version that the branch started from."""
    purged: bool = False
    """Whether the root was erased for good. The flag is set on the main data, and is in force on every branch."""
    read_by: str | None = None
    """The latest commit that depended on the root without changing it. Commits that searched must see it unchanged."""
    held_by: str | None = None
    """The tool call whose turn it is at this root, among all servers, until `held_until`. Safety never rests on it."""
    held_until: datetime | None = None
    contended_until: datetime | None = None
    """Until when the tool calls of different servers take turns at this root, because two of them have collided."""


ERASED: dict[str, Any] = {"purged": True, "ecs_id": None, "base_ecs_id": None, "key": None, "values": {}}
"""The field values that are written to a root's head when the root is purged."""


def head_id(branch_id: str, lineage_id: str) -> str:
    """Return the id of a lineage's head on a branch."""
    return f"{lineage_id}/{branch_id}"


@dataclass(frozen=True, slots=True, kw_only=True)
class KeyClaim(Record):
    """A record that reserves a key for one root, so that two roots of the main data cannot take the key at once."""

    lineage_id: str


def key_id(branch_id: str, type_name: str, key: str) -> str:
    """Return the id of the `KeyClaim` for one key of one entity type on a branch."""
    return f"{branch_id}/{len(type_name)}/{type_name}/{key}"


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchGuard(Record):
    """A counter for one entity type, whose name is the id. Commits that depend on a search raise it, one at a time."""

    revision: int = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class LookupLease(Record):
    """An external call's turn at a key or search that found nothing, among all servers. The id is a digest of it."""

    held_by: str
    held_until: datetime
