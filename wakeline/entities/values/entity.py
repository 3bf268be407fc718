"""`Entity`, a Pydantic model with an identity, and what its fields can be marked with."""

import uuid
from collections.abc import Callable, Iterable, MutableMapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from pydantic import BaseModel, GetCoreSchemaHandler
from pydantic_core import CoreSchema, PydanticUndefined, core_schema

from wakeline.errors import DefinitionError

if TYPE_CHECKING:
    from wakeline.entities.tracking.snapshot import Snapshot
    from wakeline.entities.values.node import Node

Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
T = TypeVar("T")
E_co = TypeVar("E_co", bound="Entity", covariant=True)


def new_id() -> str:
    """A random UUID."""
    return str(uuid.uuid4())


class Key:
    """`Annotated[str, Key]` marks a root type's business key: a `str`, `int` or `UUID`, unique per type and tenant."""


class Indexed:
    """`Annotated[str, Indexed]` makes filters on a value fast."""


class Owner:
    """`Annotated[str, Owner]`, or a list of users, makes a root exist only for them and for `entities:read_all`."""


class BigInt:
    """`Annotated[int, BigInt]` makes an integer a string in the typed schema, so that it can be of any size."""


class Ref(Generic[E_co]):
    """A link to another lineage that does not own it. Make one with `order.ref()`; in JSON it is the lineage's id."""

    # Not a dataclass: Pydantic would give `Ref[Order]` a dataclass's schema without asking for this one.
    def __init__(self, lineage_id: str) -> None:
        self._lineage_id = lineage_id

    @property
    def lineage_id(self) -> str:
        """The lineage that it points at."""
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
            if isinstance(value, Ref | Entity):
                return Ref(value.lineage_id)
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
    """What an entity knows beside its data."""

    lineage_id: str
    ecs_id: str
    node: "Node | None" = None
    """The version that the object was loaded from or last stored as."""
    root: "Entity | None" = None
    """The root that it was loaded in, unless it is that root."""
    live: MutableMapping[str, "Entity"] | None = None
    """Where its registry looks up live ids."""
    live_id: str | None = None
    fresh: bool = False
    copied: bool = False
    source: "Node | None" = None
    snapshot: "Snapshot | None" = None
    """For a root, which of the objects below it are unchanged."""


class Entity(BaseModel):
    """A Pydantic model whose every change can be stored as a version.

    An entity inside another is a child with its own history; a plain `BaseModel` inside is a value. Declare a changed
    class as `class Order(Entity, version=2)` with an `@Order.upgrade`, and keep a stored name with `name="Order"`.
    """

    __slots__ = ("__identity__", "__weakref__")

    __entity_name__: ClassVar[str] = "Entity"
    __entity_version__: ClassVar[int] = 1
    __entity_upgrades__: ClassVar[dict[int, Upgrade]] = {}

    def __init_subclass__(cls, *, version: int | None = None, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if version is not None and (type(version) is not int or version < 1):
            raise DefinitionError(f"{cls.__name__}: version must be a whole number from 1 up, not {version!r}")
        base = max(
            (each for each in cls.__bases__ if issubclass(each, Entity)), key=lambda each: each.__entity_version__
        )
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
        if (generic := cls.__pydantic_generic_metadata__["origin"]) and issubclass(generic, Entity):
            cls.__entity_name__ = generic.__entity_name__ + cls.__name__.removeprefix(generic.__name__)
        for name in cls.model_fields.keys() & vars(Entity).keys():
            raise DefinitionError(
                f"{cls.__name__}.{name}: every entity already has an attribute of this name. "
                f'Rename the field, and keep its name in JSON with Field(alias="{name}")'
            )
        # Pydantic would hand every instance the default's own entities, lineage and all.
        if shared := [field for field in cls.model_fields.values() if _holds_entity(field.default)]:
            for field in shared:
                field.default, field.default_factory = PydanticUndefined, partial(_clone, field.default)
            cls.model_rebuild(force=True, raise_errors=False)

    @classmethod
    def upgrade(cls, *, from_version: int) -> Callable[[Upgrade], Upgrade]:
        """Register a function from the data of one version of this class to that of the next, applied on read.

        It gets a dict of the stored fields, with plain models as dicts and child entities as objects.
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
        """The thing itself, through all its versions."""
        return identity_of(self).lineage_id

    @property
    def ecs_id(self) -> str:
        """The version that this object was loaded from or last stored as."""
        return identity_of(self).ecs_id

    @property
    def previous_ecs_id(self) -> str | None:
        """The version that this one replaced."""
        node = identity_of(self).node
        return node.stamp.previous_ecs_id if node and node.stamp else None

    @property
    def live_id(self) -> str:
        """This object in memory. Every load or copy has another."""
        identity = identity_of(self)
        identity.live_id = identity.live_id or new_id()
        if identity.live is not None:
            identity.live[identity.live_id] = self
        return identity.live_id

    @property
    def root_ecs_id(self) -> str:
        """The version of the root that this object was loaded in."""
        return root_of(self).ecs_id

    @property
    def root_live_id(self) -> str:
        """The live id of the root that this object was loaded in."""
        return root_of(self).live_id

    def ref(self) -> Ref[Self]:
        """A link to this entity, for a `Ref` field."""
        return Ref(self.lineage_id)

    def clone(self) -> Self:
        """The same data under new lineages."""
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
        return with_identity(super().__copy__(), _copied_identity(self))

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        memo = {} if memo is None else memo
        earlier = len(memo)
        copied = with_identity(super().__deepcopy__(memo), _copied_identity(self))
        if (node := identity_of(self).node) and node.children and root_of(self) is self:
            for inner in islice(reversed(memo.values()), len(memo) - earlier):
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
    """An entity's identity, made on first use so that validating a model costs what it always does."""
    try:
        identity: Identity = _SLOT.__get__(entity)
    except AttributeError:
        identity = Identity(new_id(), new_id(), fresh=True)
        _SLOT.__set__(entity, identity)
    return identity


def identities_of(entities: Iterable[Entity]) -> list[Identity]:
    """The identities of entities that were loaded or stored."""
    return list(map(_SLOT.__get__, entities))


def with_identity(entity: E, identity: Identity) -> E:
    """Give an entity this identity."""
    _SLOT.__set__(entity, identity)
    return entity


def root_of(entity: Entity) -> Entity:
    """The root that an entity was loaded in, or else the entity itself."""
    root = identity_of(entity).root
    return entity if root is None else root


def model_values(model: BaseModel) -> dict[str, Any]:
    """A model's fields and extras, without what a `cached_property` left beside them."""
    values, fields = model.__dict__, type(model).__pydantic_fields__
    if len(values) != len(fields) or values.keys() != fields.keys():
        values = {name: values[name] for name in fields if name in values}
    return {**values, **model.__pydantic_extra__} if model.__pydantic_extra__ else values


def _copied_identity(entity: Entity) -> Identity:
    identity = identity_of(entity)
    identity.fresh = False
    return replace(identity, live_id=None, copied=True, snapshot=None)


def _holds_entity(value: Any) -> bool:
    if isinstance(value, Entity):
        return True
    value = model_values(value) if isinstance(value, BaseModel) else value
    value = list(value.values()) if isinstance(value, dict) else value
    return isinstance(value, list | tuple | set | frozenset) and any(map(_holds_entity, value))


def _clone(value: T) -> T:
    from wakeline.entities.tracking.encoder import clone  # The codec is built on this module.

    return clone(value)
