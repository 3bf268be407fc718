"""Python values to encoded values, and back."""

import dataclasses
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from operator import countOf
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Secret, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from wakeline.entities.classes.annotations import declared_fields, per_class
from wakeline.entities.classes.catalog import Catalog, is_named, rebuilders
from wakeline.entities.values.entity import Entity, Identity, model_values, with_identity
from wakeline.entities.values.locations import key_text
from wakeline.entities.values.node import Children, Fields, Node, Value, canonical, children_of, gaps
from wakeline.entities.values.paths import Segment, spelled
from wakeline.entities.values.scalars import BY_CLASS, BY_TAG, scalar_of
from wakeline.errors import Invalid, LimitExceeded
from wakeline.limits import limits

_COLLECTIONS: dict[str, Callable[[list[Any]], Any]] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


class FieldError(Exception):
    """A value that cannot be stored. Its path grows as it unwinds, so that values which fit pay nothing for it."""

    def __init__(self, reason: str, path: Iterable[Segment] = (), kind: type[Invalid] = Invalid) -> None:
        self.reason, self.path, self.kind = reason, list(path), kind

    def at(self, segment: Segment) -> "FieldError":
        """This misfit as seen from the container that holds it."""
        self.path.insert(0, segment)
        return self

    def within(self, start: str) -> Invalid:
        """The error to raise, with its path spelled from a type or a parameter."""
        return self.kind(f"{spelled(start, self.path[:40])}: {self.reason}", self.path)


def too_deep() -> FieldError:
    """The misfit of something that is nested past the limit."""
    return FieldError(
        f"nested more than {limits().max_nesting} deep (--max-nesting), or holds itself. Flatten it", kind=LimitExceeded
    )


def values_of(model: Any) -> dict[str, Any]:
    """The fields of a model, dataclass or named tuple."""
    if isinstance(model, BaseModel):
        return model_values(model)
    return {name: getattr(model, name) for name in declared_fields(type(model)) or ()}


class Encoder:
    """Encodes values, and hands each entity in them to `child`."""

    def __init__(self, catalog: Catalog, child: Callable[[Entity], Node]) -> None:
        self._catalog = catalog
        self._child = child
        self.known: Mapping[int, Node] = {}
        """The nodes of entities that need no encoding, by the `id` of the object."""

    def fields(self, values: Mapping[str, Any], depth: int = 0) -> Fields:
        """Encode the fields of one model."""
        encoded: Fields = {}
        for name, value in values.items():
            try:
                encoded[name] = value if value is None or type(value) is str else self.value(value, depth)
            except FieldError as field_error:
                raise field_error.at(name) from None
        return encoded

    def value(self, value: Any, depth: int = 0) -> Value:
        """Encode any value. Raises `FieldError`."""
        cls = type(value)
        if cls is str or value is None or (cls is int and -(2**63) <= value < 2**63):
            return value
        if scalar := BY_CLASS.get(cls):
            return [scalar.tag, scalar.encode(value)]
        if Entity in cls.__mro__:  # isinstance on a Pydantic class is several times slower.
            return self.known.get(id(value)) or self._child(value)
        if depth >= limits().max_nesting:
            raise too_deep()
        if is_named(cls):
            if isinstance(value, Enum):
                return ["enum", self.name_of(cls), self.value(value.value, depth + 1)]
            return ["model", self.name_of(cls), self.fields(values_of(value), depth + 1)]
        if isinstance(value, list | tuple | deque):
            return ["tuple" if isinstance(value, tuple) else "list", self._items(value, depth)]
        if isinstance(value, set | frozenset):
            return ["set" if isinstance(value, set) else "frozenset", sorted(self._items(value, depth), key=canonical)]
        if isinstance(value, Mapping):
            keys = list(value)
            if countOf(map(type, keys), str) < len(keys):
                keys = [self.value(key, depth + 1) for key in keys]
                if children_of(["list", keys]):
                    raise FieldError("an entity cannot be a dict key. Use entity.ref() or its key")
            return ["dict", keys, self._items(value.values(), depth, keys)]
        return self._other(value, depth)

    def _items(self, items: Collection[Any], depth: int, keys: list[Value] | None = None) -> list[Value]:
        given, at = items if type(items) is list else list(items), 0
        encoded: list[Value] = Children(map(self.known.get, map(id, given)))
        unknown = list(gaps(encoded))
        try:
            for at in unknown:
                encoded[at] = self.value(given[at], depth + 1)
        except FieldError as field_error:
            raise field_error.at(key_text(keys[at]) if keys else at) from None
        return encoded if len(encoded) > 16 and all(type(encoded[at]) is Node for at in unknown) else list(encoded)

    def _other(self, value: Any, depth: int) -> Value:
        if isinstance(value, str | int):
            return self.value(str.__str__(value) if isinstance(value, str) else int(value))
        if scalar := scalar_of(type(value)):
            return [scalar.tag, scalar.encode(value)]
        if isinstance(value, Secret):  # Its JSON is the mask.
            raise FieldError(f"a {type(value).__name__} cannot be stored. Use SecretStr or SecretBytes")
        if isinstance(value, self._catalog.foreign):
            if isinstance(value, ZoneInfo) and value.key:
                return value.key
            with suppress(PydanticSerializationError):
                return self.value(to_jsonable_python(value), depth + 1)
        raise FieldError(
            f"values of type {type(value).__name__} cannot be stored. Use a built-in type, an enum or a Pydantic model"
        )

    def name_of(self, cls: type) -> str:
        """The stored name of one of the app's classes. Raises `FieldError` for any other."""
        if name := self._catalog.name_of(cls):
            return name
        fix = "List it among the entity types" if issubclass(cls, Entity) else "Name it in the field's annotation"
        raise FieldError(f"{cls.__name__} is not one of the app's classes, so it could not be loaded again. {fix}")


class Decoder:
    """Builds new Python objects from encoded values, without validating them again."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.ran_user_code = False
        """Whether some model had a `model_post_init` or private attributes."""

    def entity(self, node: Node, root: Entity | None = None) -> Entity:
        """A new object for a node, and for each of its children. Raises `Invalid` if it no longer fits its class."""
        if node.problem:
            raise Invalid(node.problem)
        cls = self.catalog.named(node.type)
        identity = Identity(node.lineage_id, node.ecs_id, node, root)
        entity: Entity = with_identity(cls.__new__(cls), identity)
        self.loaded(entity, identity)
        inner = entity if root is None else root
        values = node.data.copy()
        for name, value in node.data.items():
            if type(value) is list:
                scalar = BY_TAG.get(value[0])
                values[name] = scalar.decode(value[1]) if scalar else self.value(value, inner)
            elif type(value) is Node:
                values[name] = self.entity(value, inner)
        self._fill(entity, values)
        return entity

    def loaded(self, entity: Entity, identity: Identity) -> None:
        """Called with each new entity, for subclasses."""

    def value(self, value: Value, root: Entity | None = None) -> Any:
        """The Python value of an encoded one."""
        if type(value) is not list:
            return self.entity(value, root) if type(value) is Node else value
        tag = value[0]
        if scalar := BY_TAG.get(tag):
            return scalar.decode(value[1])
        if tag == "dict":
            return dict(zip(self.items(value[1], None), self.items(value[2], root), strict=True))
        if tag == "enum":
            return self.member(value[1], self.value(value[2]))
        if tag == "model":
            return self.model(value[1], {name: self.value(item, root) for name, item in value[2].items()})
        return _COLLECTIONS[tag](self.items(value[1], root))

    def items(self, values: list[Value], root: Entity | None) -> list[Any]:
        """The Python values of a container's items."""
        return [item if type(item) is str else self.value(item, root) for item in values]

    def member(self, name: str, value: Any) -> Any:
        """The member of a stored enum."""
        return self.catalog.named(name)(value)

    def model(self, name: str, values: dict[str, Any]) -> Any:
        """An instance of a stored plain model, dataclass or named tuple."""
        cls = self.catalog.named(name)
        if issubclass(cls, tuple):
            return cls(**_rebuilt(cls, values))
        model = cls.__new__(cls)
        if dataclasses.is_dataclass(cls):
            for field, value in _rebuilt(type(model), values).items():
                object.__setattr__(model, field, value)
        else:
            self._fill(model, values)
        return model

    def _fill(self, model: BaseModel, values: dict[str, Any]) -> None:
        """What `model_construct` does, at a fraction of its cost: every field is there, so there are no defaults."""
        cls, extra = type(model), None
        plain = _is_plain(cls)
        if not plain:
            if cls.model_config.get("extra") == "allow":
                extra = {name: values.pop(name) for name in list(values) if name not in cls.__pydantic_fields__}
            _rebuilt(cls, values)
        _put_dict(model, values)
        _put_fields_set(model, set(values))
        _put_extra(model, extra)
        _put_private(model, None)
        if not plain and cls.__pydantic_post_init__:
            self.ran_user_code = True
            model.model_post_init(None)


_put_dict, _put_fields_set, _put_extra, _put_private = (
    vars(BaseModel)[name].__set__
    for name in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


@per_class
def _is_plain(cls: type[BaseModel]) -> bool:
    return not (cls.model_config.get("extra") == "allow" or rebuilders(cls) or cls.__pydantic_post_init__)


def put_fields(model: BaseModel, values: dict[str, Any]) -> None:
    """Set decoded fields and extras without validation, also on a frozen model."""
    extra = model.__pydantic_extra__
    for name, value in _rebuilt(type(model), values).items():
        (model.__dict__ if extra is None or name in type(model).model_fields else extra)[name] = value


def _rebuilt(cls: type, values: dict[str, Any]) -> dict[str, Any]:
    """Decoded fields, with those of foreign classes made into objects again."""
    for name, adapter in rebuilders(cls).items():
        if name in values:
            try:
                values[name] = adapter.validate_python((values[name],))[0]
            except ValidationError as error:
                cause = error.errors()[0]["msg"]
                raise Invalid(f"{cls.__name__}.{name} cannot be loaded from its JSON: {cause}", [name]) from None
    return values
