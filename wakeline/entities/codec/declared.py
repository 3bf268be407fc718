"""The part of an encoded value that its annotation lets a reader see.

As in Pydantic, a plain model shows the fields of the class that its annotation names, so the fields that a subclass
adds stay hidden. Data that no longer fits its class is matched with today's fields by name, and masked where in doubt.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import UnionType
from typing import Annotated, Any, NotRequired, Required, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, SerializeAsAny

from wakeline.entities.classes.annotations import (
    annotated_fields,
    annotations_at,
    class_of,
    classes_within,
    declared_fields,
    field_named,
    per_class,
    stands_for,
    subclasses_among,
    with_self,
)
from wakeline.entities.classes.catalog import is_named, special_fields
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.locations import entries, entry
from wakeline.entities.values.node import ABSENT, CONTAINERS, Fields, Node, Value, tag_of
from wakeline.entities.values.paths import Segment
from wakeline.entities.values.pydantic_internals import config_of, field_infos, has_model_serialiser
from wakeline.entities.values.scalars import MASK

_SECRETS = SecretStr, SecretBytes, Secret


class BaseFields(dict[str, Value]):
    """The fields of a model that is shown as one of its base classes."""

    whole: Value
    """The model as it is stored, on which the base class's serialisers run."""


@dataclass
class Declared:
    """An encoded value, with the types that are declared at its position. `Any` shows a model as its own class."""

    stored: Value
    options: list[Any]
    visibility: Visibility
    fits: bool = True
    """Whether the entity that holds the value fits its class."""

    @classmethod
    def of(cls, value: Value, visibility: Visibility, annotation: Any = Any) -> "Declared":
        """Pair a value that stands on its own with its annotation."""
        return cls(value, _options(annotation), visibility)

    def __post_init__(self) -> None:
        if type(self.stored) is Node:  # An entity is shown by its own class, wherever it stands.
            self.fits = not self.stored.problem
            self.options = [Any]

    @cached_property
    def value(self) -> Value:
        """The value, cut down to the declared class if it is a plain model. Its parts are as they are stored."""
        value = self.stored
        if tag_of(value) != "model":
            return value
        catalog = self.visibility.catalog
        actual = catalog.named(value[1])
        base = _declared_base(actual, self.options)
        if base is None:
            return value
        fields = BaseFields({name: item for name, item in value[2].items() if _base_shows(base, actual, name)})
        fields.whole = value
        return ["model", catalog.name_of(base), fields]

    @cached_property
    def cls(self) -> Any:
        """The class that the value is shown as, or None if the value is no model or its class is gone."""
        if type(self.stored) is Node:
            return self.visibility.catalog.named(self.stored.type)
        if tag_of(self.stored) == "model":
            return self.visibility.catalog.named(self.value[1])
        return None

    def part(self, segment: Segment, item: Value = ABSENT) -> "Declared | None":
        """Return one field or item, or None if no reader is shown it. A caller who has the `item` saves a search."""
        if item is ABSENT:
            item = entry(self.stored, segment)
        if item is not ABSENT and (self._leaves_out(segment) or self._masks(segment)):
            return None
        if self.cls and self.fits:
            options = _options(_fields(self.cls).get(str(segment), Any))
        elif self.fits:
            options = _options(*annotations_at(self.options, segment, _fields))
        else:
            holders = self._models or self.options
            options = _options(*annotations_at(holders, segment, _fields))
            if not (options or self._models):  # The value has changed its shape, so any part may be the secret.
                options = self.options
        return Declared(item, options, self.visibility, self.fits)

    def shown(self) -> Value:
        """Return the value with every plain model in it cut down, and with masks in data that no longer fits.

        The entities inside the value stay as they are.
        """
        value = self.value
        if type(value) is Node:
            return value
        tag = tag_of(value)
        if not self.fits and value is not None and self._is_secret(whole=tag not in CONTAINERS):
            return MASK
        if tag not in CONTAINERS:
            return value
        if tag == "model":
            return [tag, value[1], self.shown_fields()]
        items = [self._shown_part(segment, item) for segment, item in entries(value)]
        kept = [item for item in items if item is not ABSENT]
        if tag == "dict":
            return [tag, [key for key, item in zip(value[1], items, strict=True) if item is not ABSENT], kept]
        return [tag, kept]

    def shown_fields(self) -> Fields:
        """Return the fields of an entity or model, each as `shown` gives it."""
        stored = self.stored.data if type(self.stored) is Node else self.value[2]
        fields: Fields = {}
        if isinstance(stored, BaseFields):
            fields = BaseFields()
            fields.whole = stored.whole
        for name, item in stored.items():
            shown = self._shown_part(name, item)
            if shown is not ABSENT:
                fields[name] = shown
        return fields

    def _shown_part(self, segment: Segment, item: Value) -> Value:
        """Return what `shown` gives for one part, or `ABSENT` if the part is left out."""
        if self.fits and type(item) is not list:
            return item
        if part := self.part(segment, item):
            return part.shown()
        if self.fits:  # An excluded field stays until it is rendered, since a computed field may read it.
            return item
        return ABSENT if self._leaves_out(segment) else MASK

    @cached_property
    def _models(self) -> list[type]:
        """The classes whose fields decide what is hidden. For data that no longer fits, the declared ones count too."""
        own = [self.cls] if self.cls else []
        if self.fits or tag_of(self.stored) not in ("model", "dict"):
            return own
        classes = [class_of(option) for option in self.options]
        if tag_of(self.stored) == "dict" and any(not cls or _is_plain_mapping(cls) for cls in classes):
            return []
        if self.cls in classes:
            return own
        return own + [cls for cls in classes if cls and declared_fields(cls) is not None]

    def _leaves_out(self, segment: Segment) -> bool:
        """Return whether a part is excluded, or is a field that a subclass adds to the declared class."""
        if tag_of(self.stored) == "model" and segment not in self.value[2]:
            return True
        if self.fits and self.cls and issubclass(self.cls, BaseModel) and has_model_serialiser(self.cls):
            return False  # The serialiser decides.
        return any(is_excluded(cls, field_named(cls, segment) or segment) for cls in self._models)

    def _masks(self, segment: Segment) -> bool:
        """Return whether a field of data that no longer fits has to be masked, since its class may be hiding it."""
        is_model = type(self.stored) is Node or tag_of(self.stored) == "model"
        if self.fits or not (is_model or self._models):
            return False
        names = {cls: name for cls in self._models if (name := field_named(cls, segment))}
        if any(_has_serialiser(cls, names.get(cls)) for cls in self._models):
            return True
        if names:
            return False
        # Nothing says whether the class that stored this field excluded it, or whether a hidden field has replaced it.
        return not self.visibility.sees_unknown_fields or any(map(self._lacks_hidden_field, self._models))

    def _lacks_hidden_field(self, cls: type) -> bool:
        """Return whether a class has a field with something to hide for which the stored data has no value."""
        missing = {name: hint for name, hint in _fields(cls).items() if entry(self.stored, name) is ABSENT}
        return any(is_excluded(cls, name) or holds_hidden(hint) for name, hint in missing.items())

    def _is_secret(self, *, whole: bool) -> bool:
        """Return whether today's type is a secret, or has hidden parts that a `whole` stored value may stand for."""
        if any(subclasses_among(self.options, secret) for secret in _SECRETS):
            return True
        return whole and holds_hidden(*self.options)


def shown_fields(model: Value, cls: Any, visibility: Visibility) -> Fields:
    """Return the fields of a node or encoded model of class `cls`, with each plain model in them as it is declared."""
    is_node = type(model) is Node
    if is_node and model.problem:
        return Declared.of(model, visibility).shown_fields()
    fields: Fields = model.data if is_node else model[2]
    if cls is None:
        return fields
    for name, classes in _models_by_field(cls).items():
        if name in fields and any(each.__subclasses__() for each in classes):
            fields = fields | {name: Declared.of(fields[name], visibility, _fields(cls)[name]).shown()}
    return fields


def is_excluded(cls: type, name: Segment) -> bool:
    """Return whether a class has a field of this name with `Field(exclude=True)`."""
    field = field_infos(cls).get(str(name))
    return bool(field and field.exclude)


def holds_hidden(*annotations: Any) -> bool:
    """Return whether a value of these types can hold a secret or an excluded field, outside any entity in it."""
    classes = [cls for cls in classes_within(*annotations) if not issubclass(cls, Entity)]
    return any(issubclass(cls, _SECRETS) or any(is_excluded(cls, name) for name in field_infos(cls)) for cls in classes)


def _has_serialiser(cls: type, name: str | None) -> bool:
    """Return whether a serialiser or `exclude_if` can change a field. None stands for a field that the class lacks."""
    return issubclass(cls, BaseModel) and (has_model_serialiser(cls) or name in special_fields(cls).serialised)


def _is_plain_mapping(cls: type) -> bool:
    return issubclass(cls, Mapping) and declared_fields(cls) is None


def _options(*annotations: Any) -> list[Any]:
    """Return the alternatives of these annotations, with `Any` wherever Pydantic goes by a value's own class."""
    found: list[Any] = []
    for annotation in annotations:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if isinstance(annotation, TypeVar) or (origin is Annotated and _has_serialize_as_any(arguments)):
            found.append(Any)
        elif origin in (Annotated, Required, NotRequired):
            found += _options(arguments[0])
        elif origin in (Union, UnionType):
            found += _options(*arguments)
        elif (meant := stands_for(annotation)) is not annotation:
            found += _options(meant)
        else:
            found.append(type(None) if annotation is None else annotation)
    return found


def _has_serialize_as_any(metadata: Iterable[Any]) -> bool:
    return any(type(each) is SerializeAsAny for each in metadata)


@per_class
def _fields(cls: type) -> dict[str, Any]:
    """Return a class's field annotations with their metadata."""
    return {name: with_self(annotation, cls) for name, annotation in annotated_fields(cls).items()}


@per_class
def _models_by_field(cls: type) -> dict[str, list[type]]:
    """Return the classes of plain models that each field mentions, leaving out the fields that mention none."""
    found = {name: list(filter(_is_plain_model, classes_within(hint))) for name, hint in _fields(cls).items()}
    return {name: classes for name, classes in found.items() if classes}


def _is_plain_model(cls: type) -> bool:
    if cls is BaseModel or issubclass(cls, Entity):
        return False
    return is_named(cls) and declared_fields(cls) is not None


def _declared_base(actual: type | None, options: list[Any]) -> type | None:
    """Return the base class that a model of class `actual` is shown as, or None if it shows all its own fields."""
    declared = [class_of(option) for option in options]
    if actual is None or actual in declared:
        return None
    for base in actual.__mro__:
        if base in declared and _is_plain_model(base):
            return None if config_of(base).get("polymorphic_serialization") else base
    return None


def _base_shows(base: type, actual: type, name: str) -> bool:
    """Return whether a model of class `actual` keeps a field or an extra when it is shown as `base`."""
    if name in _fields(base):
        return is_excluded(base, name) or not is_excluded(actual, name)
    return config_of(base).get("extra") == "allow" and name not in _fields(actual)
