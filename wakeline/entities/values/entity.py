"""`Entity`, a Pydantic model with an identity, with `Ref` and the markers that its fields can have."""

import uuid
from collections.abc import Callable, Iterable, MutableMapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

from pydantic import BaseModel, GetCoreSchemaHandler
from pydantic_core import CoreSchema, PydanticUndefined, core_schema

from wakeline.entities.values.node import Node
from wakeline.entities.values.pydantic_internals import generic_origin, model_values
from wakeline.errors import DefinitionError

Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
T = TypeVar("T")
E_co = TypeVar("E_co", bound="Entity", covariant=True)


NEW_IDS: ContextVar[set[str] | None] = ContextVar("wakeline_new_ids", default=None)
"""A set that collects the ids which this task makes. A replayed mode handler's new ids differ from its first run's."""


def new_id() -> str:
    """Return a new random UUID as text."""
    id = str(uuid.uuid4())
    if (made := NEW_IDS.get()) is not None:
        made.add(id)
    return id


class Key:
    """`Annotated[str, Key]` marks a root type's business key: a `str`, `int` or `UUID`, unique per type and tenant."""


class Indexed:
    """`Annotated[str, Indexed]` makes filters on a value fast."""


class Owner:
    """`Annotated[str, Owner]`, or a list of them, names the users who may see an entity, as a root or as a child.

    For any other caller the entity does not exist, unless that caller has the scope `entities:read_all`.
    """


class BigInt:
    """`Annotated[int, BigInt]` makes an integer a string in the typed schema, so that it can be of any size."""


class Ref(Generic[E_co]):
    """A link to an entity that is stored elsewhere. Make a link with `order.ref()`.

    The entity that has the link does not own the target. In JSON a link is the id of the target's lineage.
    """

    # Not a dataclass: Pydantic would give `Ref[Order]` a dataclass's schema without asking for this one.
    def __init__(self, lineage_id: str) -> None:
        self._lineage_id = lineage_id

    @property
    def lineage_id(self) -> str:
        """The id of the lineage that this link points at."""
        return self._lineage_id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ref) and self.lineage_id == other.lineage_id

    def __hash__(self) -> int:
        return hash(self.lineage_id)

    def __repr__(self) -> str:
        return f"Ref({self.lineage_id!r})"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        def validate(value: Any) -> "Ref[Any]":
            if isinstance(value, Ref):
                return value
            if isinstance(value, Entity):
                return value.ref()
            try:
                return Ref(str(uuid.UUID(str(value))))
            except ValueError:
                raise ValueError("expected a link: entity.ref(), or a lineage's id") from None

        return core_schema.no_info_plain_validator_function(
            validate,
            json_schema_input_schema=core_schema.uuid_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda ref: ref.lineage_id, return_schema=core_schema.str_schema(), when_used="json"
            ),
        )


@dataclass(slots=True)
class Identity:
    """The ids and bookkeeping that an entity object carries outside its fields."""

    lineage_id: str
    ecs_id: str
    node: Node | None = None
    """The version that the object was loaded from or last stored as."""
    root: "Entity | None" = None
    """The root object that this object was loaded in. None for the root itself, and for a new object."""
    live: MutableMapping[str, "Entity"] | None = None
    """The table in which the object's registry finds objects by their live ids."""
    live_id: str | None = None
    """The id of this object in memory, which is made when it is first read."""
    fresh: bool = False
    """Whether the lineage was made for this object, and the object has not been copied or stored since."""
    copied: bool = False
    """Whether the object is a copy of another object, with which it shares its lineage."""
    shallow: bool = False
    """Whether the object is a copy that shares its values with the original."""
    links: list[Ref[Any]] | None = None
    """While the object's lineage may still change, the links that were taken to it. See `LineageChoice`."""
    source: Node | None = None
    """For a clone, the original as it was at the moment of cloning."""
    snapshot: Any = None
    """For a root, the `tracking.snapshot.Snapshot` that knows which objects below it are unchanged, or None.

    That class is built on this module, so it cannot be named here. `snapshot_of` reads this slot with its type.
    """


class Entity(BaseModel):
    """A Pydantic model whose every change can be stored as a version.

    An entity inside another is a child with its own history; a plain `BaseModel` inside is a value. Declare a changed
    class as `class Order(Entity, version=2)` with an `@Order.upgrade`, and keep a stored name with `name="Order"`.
    """

    __slots__ = ("__identity__", "__weakref__")

    __entity_name__: ClassVar[str] = "Entity"
    __entity_version__: ClassVar[int] = 1
    __entity_upgrades__: ClassVar[dict[int, Upgrade]] = {}
    __entity_defined__: ClassVar[type | None] = None

    def __init_subclass__(cls, *, version: int | None = None, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if version is not None and (type(version) is not int or version < 1):
            raise DefinitionError(f"{cls.__name__}: version must be a whole number from 1 up, not {version!r}")
        entity_bases = [parent for parent in cls.__bases__ if issubclass(parent, Entity)]
        base = max(entity_bases, key=lambda parent: parent.__entity_version__)
        if version is not None and base.__entity_version__ >= max(version, 2):
            raise DefinitionError(
                f"{cls.__name__} has version={version}, but its base {base.__name__} is at {base.__entity_version__}, "
                f"so an upgrade could be skipped. They share one sequence: give the latest change a version above "
                f"all that either has had, and take version= off {cls.__name__} unless that change is its own"
            )
        cls.__entity_name__ = name or cls.__name__
        cls.__entity_version__ = version or base.__entity_version__
        cls.__entity_upgrades__ = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        generic = generic_origin(cls)
        if generic and issubclass(generic, Entity):  # `Box[Stop]` is stored as the stored name of `Box` plus "[Stop]".
            cls.__entity_name__ = generic.__entity_name__ + cls.__name__.removeprefix(generic.__name__)
        if reserved := cls.model_fields.keys() & vars(Entity).keys():
            name = min(reserved)
            raise DefinitionError(
                f"{cls.__name__}.{name}: every entity already has an attribute of this name. "
                f'Rename the field, and keep its name in JSON with Field(alias="{name}")'
            )
        # Pydantic copies a default, and a copy keeps its lineage, so every instance would hold the same entities.
        if shared := [field for field in cls.model_fields.values() if _holds_entity(field.default)]:
            for field in shared:
                field.default_factory = partial(_clone, field.default)
                field.default = PydanticUndefined
            cls.model_rebuild(force=True, raise_errors=False)
        cls.__entity_defined__ = cls
        _hook_function(cls)

    @classmethod
    def __pydantic_on_complete__(cls) -> None:
        if cls.__entity_defined__ is cls:  # The class named another class, which has been defined since.
            _hook_function(cls)

    @classmethod
    def upgrade(cls, *, from_version: int) -> Callable[[Upgrade], Upgrade]:
        """Register a function that converts this class's data from `from_version` to the next version, on read.

        The function gets a dict of the stored fields, with plain models as dicts and child entities as objects.
        """
        if not 1 <= from_version < cls.__entity_version__:
            raise DefinitionError(
                f"{cls.__name__} is at version {cls.__entity_version__}, so nothing upgrades from version "
                f"{from_version}. Declare it as class {cls.__name__}(Entity, version={from_version + 1})"
            )

        def register(function: Upgrade) -> Upgrade:
            cls.__entity_upgrades__[from_version] = function
            return function

        return register

    @property
    def lineage_id(self) -> str:
        """The id that stays the same through all versions of this entity."""
        return identity_of(self).lineage_id

    @property
    def ecs_id(self) -> str:
        """The id of the version that this object was loaded from or last stored as."""
        return identity_of(self).ecs_id

    @property
    def previous_ecs_id(self) -> str | None:
        """The id of the version before this object's version, or None if there is none."""
        node = identity_of(self).node
        return node.stamp.previous_ecs_id if node and node.stamp else None

    @property
    def live_id(self) -> str:
        """The id of this Python object. Each load or copy of an entity has a different live id."""
        identity = identity_of(self)
        identity.live_id = identity.live_id or new_id()
        if identity.live is not None:
            identity.live[identity.live_id] = self
        return identity.live_id

    @property
    def root_ecs_id(self) -> str:
        """The version id of the root that this object was loaded in."""
        return root_of(self).ecs_id

    @property
    def root_live_id(self) -> str:
        """The live id of the root that this object was loaded in."""
        return root_of(self).live_id

    def ref(self) -> Ref[Self]:
        """Return a link to this entity, for a `Ref` field."""
        identity = identity_of(self)
        link: Ref[Self] = Ref(identity.lineage_id)
        if identity.links is not None:
            identity.links.append(link)
        return link

    def clone(self) -> Self:
        """Return a new entity with the same data. The clone and each entity inside it get new lineages."""
        return _clone(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Entity):
            return NotImplemented
        if type(self) is not type(other) or self.lineage_id != other.lineage_id:
            return False
        return model_values(self) == model_values(other)

    def __hash__(self) -> int:
        return hash(self.lineage_id)

    def __copy__(self) -> Self:
        return with_identity(super().__copy__(), _copied_identity(self, shallow=True))

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        if memo is None:
            memo = {}
        size_before = len(memo)
        copied = with_identity(super().__deepcopy__(memo), _copied_identity(self))
        node = identity_of(self).node
        if node and node.children and root_of(self) is self:
            # The copied children still name the original as their root. They are among the memo's newest entries.
            for inner in islice(reversed(memo.values()), len(memo) - size_before):
                if isinstance(inner, Entity) and identity_of(inner).root is self:
                    identity_of(inner).root = copied
        return copied

    def __getstate__(self) -> dict[Any, Any]:
        return {**super().__getstate__(), "identity": replace(_copied_identity(self), root=None, live=None)}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(state)
        with_identity(self, state["identity"])


E = TypeVar("E", bound=Entity)
_SLOT = vars(Entity)["__identity__"]


def identity_of(entity: Entity) -> Identity:
    """Return an entity's identity. It is made on first use, so that constructing an entity costs nothing extra."""
    try:
        identity: Identity = _SLOT.__get__(entity)
    except AttributeError:
        identity = Identity(new_id(), new_id(), fresh=True)
        _SLOT.__set__(entity, identity)
    return identity


def identities_of(entities: Iterable[Entity]) -> list[Identity]:
    """Return the identities of many entities quickly. Each must have an identity already, as loaded entities do."""
    return list(map(_SLOT.__get__, entities))


def with_identity(entity: E, identity: Identity) -> E:
    """Replace an entity's identity, and return the same entity object."""
    _SLOT.__set__(entity, identity)
    return entity


def root_of(entity: Entity) -> Entity:
    """Return the root object that an entity was loaded in. A root or a new entity is its own root."""
    root = identity_of(entity).root
    return entity if root is None else root


def _copied_identity(entity: Entity, *, shallow: bool = False) -> Identity:
    """Return the identity for a copy of an entity, and note that the original no longer has its lineage to itself."""
    identity = identity_of(entity)
    identity.fresh = False
    return replace(identity, live_id=None, copied=True, shallow=shallow, links=None, snapshot=None)


def _holds_entity(value: Any) -> bool:
    """Return whether a value is an entity, or has an entity somewhere inside its models and containers."""
    if isinstance(value, Entity):
        return True
    if isinstance(value, BaseModel):
        value = model_values(value)
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list | tuple | set | frozenset) and any(map(_holds_entity, value))


_clone_function: Callable[[Any], Any]
_hook_function: Callable[[type], None]


def set_functions(clone: Callable[[Any], Any], hook: Callable[[type], None]) -> None:
    """Supply the functions that clone an entity and hook a class. The `entities` package calls this on import."""
    global _clone_function, _hook_function
    _clone_function = clone
    _hook_function = hook


def _clone(value: T) -> T:
    return cast(T, _clone_function(value))
