"""Wakeline runs LLM agents over typed, versioned data. What this module exports is the public API."""

from wakeline.entities.compare import MergeResult, diff, merge
from wakeline.entities.diff import Change, ChangeKind
from wakeline.entities.entity import Entity, Indexed, Key, Ref
from wakeline.entities.merge import Conflict, ConflictPolicy
from wakeline.entities.tree import ContainerKind, EntityEdge, EntityTree
from wakeline.errors import (
    ConflictError,
    DefinitionError,
    Invalid,
    LimitExceeded,
    NotFound,
    SetupError,
    ToolError,
    Unavailable,
    WakelineError,
)
from wakeline.records.principal import Principal
from wakeline.registry.registry import EntityRegistry
from wakeline.registry.unit import Entities
from wakeline.storage.memory import MemoryStore
from wakeline.storage.mongo import MongoStore
from wakeline.storage.store import Store

__all__ = [
    "Change",
    "ChangeKind",
    "Conflict",
    "ConflictError",
    "ConflictPolicy",
    "ContainerKind",
    "DefinitionError",
    "Entities",
    "Entity",
    "EntityEdge",
    "EntityRegistry",
    "EntityTree",
    "Indexed",
    "Invalid",
    "Key",
    "LimitExceeded",
    "MemoryStore",
    "MergeResult",
    "MongoStore",
    "NotFound",
    "Principal",
    "Ref",
    "SetupError",
    "Store",
    "ToolError",
    "Unavailable",
    "WakelineError",
    "diff",
    "merge",
]
