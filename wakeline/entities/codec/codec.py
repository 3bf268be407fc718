"""Encoding Python values for nodes, and decoding them again. `values/node.py` describes the encoded form."""

import dataclasses
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from enum import Enum
from operator import countOf
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Secret, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from wakeline.entities.classes.annotations import declared_fields, per_class
from wakeline.entities.classes.catalog import Catalog, is_named, rebuilders
from wakeline.entities.codec.field_errors import FieldError, too_deep
from wakeline.entities.conversion.notes import NO_NOTES, set_notes
from wakeline.entities.conversion.rules import Rules
from wakeline.entities.conversion.runs import Origin, running
from wakeline.entities.conversion.schemas import guarded_schema
from wakeline.entities.values.entity import Entity, Identity, with_identity
from wakeline.entities.values.locations import key_text
from wakeline.entities.values.node import Children, Fields, Node, Value, canonical, children_of, none_positions
from wakeline.entities.values.pydantic_internals import (
    field_infos,
    fill_model,
    has_post_init,
    model_values,
    validator_from_schema,
)
from wakeline.entities.values.scalars import BY_CLASS, BY_TAG, scalar_of
from wakeline.errors import Invalid
from wakeline.limits import limits

_COLLECTIONS: dict[str, Callable[[list[Any]], Any]] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def values_of(model: Any) -> dict[str, Any]:
    """Return the field values of a model, dataclass or named tuple, by name."""
    if isinstance(model, BaseModel):
        return model_values(model)
    return {name: getattr(model, name) for name in declared_fields(type(model)) or ()}


class Encoder:
    """A converter from Python values to encoded values. It calls `child` to get the node for each entity."""

    def __init__(self, catalog: Catalog, child: Callable[[Entity], Node]) -> None:
        self._catalog = catalog
        self._child = child
        self.known: Mapping[int, Node] = {}
        """The nodes of entities that are known to be unchanged, by the `id` of the object. These skip `child`."""
        self.inexact = 0
        """How many values so far were encoded without their class, such as a deque or a path."""
        self.has_typed_keys = False
        """Whether any dict so far has had a key that is not text."""

    def fields(self, values: Mapping[str, Any], depth: int = 0) -> Fields:
        """Encode the fields of one model. Raise `FieldError` if a value cannot be stored."""
        encoded: Fields = {}
        for name, value in values.items():
            try:
                encoded[name] = value if value is None or type(value) is str else self.value(value, depth)
            except FieldError as field_error:
                raise field_error.at(name) from None
        return encoded

    def value(self, value: Any, depth: int = 0) -> Value:
        """Encode a value of any type. Raise `FieldError` if the value cannot be stored."""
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
        if cls is not dict and cls not in _COLLECTIONS.values():
            self.inexact += 1
        if isinstance(value, list | tuple | deque):
            tag = "tuple" if isinstance(value, tuple) else "list"
            return [tag, self._items(value, depth)]
        if isinstance(value, set | frozenset):
            tag = "set" if isinstance(value, set) else "frozenset"
            return [tag, sorted(self._items(value, depth), key=canonical)]
        if isinstance(value, Mapping):
            keys = list(value)
            if countOf(map(type, keys), str) < len(keys):
                self.has_typed_keys = True
                keys = [self.value(key, depth + 1) for key in keys]
                if children_of(["list", keys]):
                    raise FieldError("an entity cannot be a dict key. Use entity.ref() or its key")
            return ["dict", keys, self._items(value.values(), depth, keys)]
        return self._other(value, depth)

    def _items(self, items: Collection[Any], depth: int, keys: list[Value] | None = None) -> list[Value]:
        """Encode the items of a collection, or the values of a dict, whose `keys` are needed for an error's path."""
        given = items if type(items) is list else list(items)
        # Unchanged entities are looked up in bulk. That leaves None for each item that has to be encoded.
        encoded: list[Value] = Children(map(self.known.get, map(id, given)))
        unknown = list(none_positions(encoded))
        for at in unknown:
            try:
                encoded[at] = self.value(given[at], depth + 1)
            except FieldError as field_error:
                segment = key_text(keys[at]) if keys else at
                raise field_error.at(segment) from None
        if len(encoded) > 16 and all(type(encoded[at]) is Node for at in unknown):
            return encoded
        return list(encoded)  # Only a long list of nothing but entities stays a `Children`.

    def _other(self, value: Any, depth: int) -> Value:
        """Encode an instance of a scalar's subclass, or of a class such as a URL that is stored as Pydantic's JSON."""
        if isinstance(value, str):
            return str.__str__(value)  # A plain `str`, even if the subclass overrides `__str__`.
        if isinstance(value, int):
            return self.value(int(value))
        if scalar := scalar_of(type(value)):
            return [scalar.tag, scalar.encode(value)]
        if isinstance(value, Secret):  # Pydantic's JSON for it is the mask, so the secret would be lost.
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
        """Return the stored name of a class. Raise `FieldError` if the class is not one of the app's classes."""
        if name := self._catalog.name_of(cls):
            return name
        fix = "List it among the entity types" if issubclass(cls, Entity) else "Name it in the field's annotation"
        raise FieldError(f"{cls.__name__} is not one of the app's classes, so it could not be loaded again. {fix}")


class Decoder:
    """A builder of new Python objects from encoded values. It trusts the values, and does not validate them again."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.ran_user_code = False
        """Whether any model decoded so far has a `model_post_init` or private attributes."""

    def entity(self, node: Node, root: Entity | None = None) -> Entity:
        """Build a new object for a node and for each node below it. `root` is the object at the top of the tree.

        Raise `Invalid` if the node no longer fits its class.
        """
        if node.problem:
            raise Invalid(node.problem)
        cls = self.catalog.named(node.type)
        identity = Identity(node.lineage_id, node.ecs_id, node, root)
        entity: Entity = with_identity(cls.__new__(cls), identity)
        self.loaded(entity, identity)
        if root is None:
            root = entity
        values = node.data.copy()
        for name, value in node.data.items():
            if type(value) is list:
                scalar = BY_TAG.get(value[0])
                values[name] = scalar.decode(value[1]) if scalar else self.value(value, root)
            elif type(value) is Node:
                values[name] = self.entity(value, root)
        if _is_plain(cls):  # `_fill` checks this too, but a call less counts in a tree of 100,000 entities.
            fill_model(entity, values)
        else:
            self._fill(entity, values)
        return entity

    def loaded(self, entity: Entity, identity: Identity) -> None:
        """Let a subclass see each new entity object, before its fields are set. The base class does nothing."""

    def value(self, value: Value, root: Entity | None = None) -> Any:
        """Decode an encoded value. Entities inside the value get `root` as their root object."""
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
        """Decode the items of an encoded container."""
        return [item if type(item) is str else self.value(item, root) for item in values]

    def fields(self, cls: type, fields: Fields) -> dict[str, Any]:
        """Decode some fields of a class."""
        return _rebuilt(cls, {name: self.value(value) for name, value in fields.items()})

    def member(self, name: str, value: Any) -> Any:
        """Return the member that has this value in the enum with this stored name."""
        members = []
        for cls in self.catalog.enums_called(name):
            with suppress(ValueError, TypeError):
                members.append(cls(value))
        if len(members) != 1:
            raise Invalid(f"A member of {name} is stored that no one enum of the app has. Name it in the annotation")
        return members[0]

    def model(self, name: str, values: dict[str, Any]) -> Any:
        """Build the plain model, dataclass or named tuple with this stored name from its decoded fields."""
        cls = self.catalog.named(name)
        if issubclass(cls, tuple):
            return cls(**_rebuilt(cls, values))
        model = cls.__new__(cls)
        if dataclasses.is_dataclass(cls):
            for field, value in _rebuilt(type(model), values).items():
                object.__setattr__(model, field, value)
            set_notes(model, NO_NOTES)  # The values are stored, not new.
        else:
            self._fill(model, values)
        return model

    def _fill(self, model: BaseModel, values: dict[str, Any]) -> None:
        """Give an empty model its decoded fields and extras, and call its `model_post_init` if it has that method."""
        cls = type(model)
        if _is_plain(cls):
            fill_model(model, values)
            return
        extra = None
        if cls.model_config.get("extra") == "allow":
            declared = field_infos(cls)
            extra = {name: values.pop(name) for name in list(values) if name not in declared}
        fill_model(model, _rebuilt(cls, values), extra)
        if has_post_init(cls):
            self.ran_user_code = True
            model.model_post_init(None)


@per_class
def _is_plain(cls: type[BaseModel]) -> bool:
    """Return whether a model needs only its fields set on load: no extras, no rebuilding, no `model_post_init`."""
    return not (cls.model_config.get("extra") == "allow" or rebuilders(cls) or has_post_init(cls))


def put_fields(model: BaseModel, values: dict[str, Any]) -> None:
    """Set some fields or extras of a model to decoded values, without validation and even if the model is frozen."""
    extra = model.model_extra
    for name, value in _rebuilt(type(model), values).items():
        if extra is None or name in type(model).model_fields:
            model.__dict__[name] = value
        else:
            extra[name] = value


@per_class
def _guarded_rebuilders(cls: type) -> dict[str, Any]:
    """Return the validators that rebuild a class's fields, changed so that they convert no stored value again."""
    validators: dict[str, Any] = {}
    for name, adapter in rebuilders(cls).items():
        rules = Rules(tuple, adapter.core_schema)
        validators[name] = adapter
        if rules.needs_guards:
            validators[name] = validator_from_schema(guarded_schema(rules))
    return validators


def _rebuilt(cls: type, values: dict[str, Any]) -> dict[str, Any]:
    """Turn the fields that are stored as JSON, such as URLs, into objects again. `values` is changed and returned."""
    for name, validator in _guarded_rebuilders(cls).items():
        if name in values:
            try:
                with running(Origin.OLD_CLASS, None, foreign=(object,)):
                    values[name] = validator.validate_python((values[name],))[0]
            except ValidationError as error:
                cause = error.errors()[0]["msg"]
                raise Invalid(f"{cls.__name__}.{name} cannot be loaded from its JSON: {cause}", [name]) from None
    return values
