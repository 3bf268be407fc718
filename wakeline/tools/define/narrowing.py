"""Values as their annotations describe them, where validation leaves them otherwise."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated, Any, get_args, get_origin

from pydantic import SerializeAsAny, ValidationError

from wakeline.entities.classes.annotations import (
    alternatives,
    annotated_fields,
    class_of,
    classes_in,
    classes_within,
    declared_fields,
    inside,
    parts_of,
)
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import FieldError
from wakeline.entities.codec.validation import field_error_of
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.locations import key_text
from wakeline.entities.values.node import COLLECTIONS, Value, tag_of
from wakeline.entities.values.paths import Segment
from wakeline.limits import limits


def items_of(iterator: Iterator[Any]) -> list[Any]:
    """Return the items of an iterator. Pydantic checks those of an `Iterable` one by one. Raises `FieldError`."""
    most = limits().max_value_bytes // 2  # An item takes two bytes of JSON or more.
    try:
        items = [*islice(iterator, most + 1)]
    except ValidationError as error:
        raise FieldError(field_error_of(error, None).reason, error.errors()[0]["loc"]) from None
    if len(items) > most:
        raise FieldError(f"has more than {most} items, or no end")
    return items


def with_lists(value: Any) -> Any:
    """A validated value with a list for each iterator, so that it can be read twice. Raises `FieldError`."""

    def each(items: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        done = {}
        for segment, item in items:
            try:
                done[segment] = with_lists(item)
            except FieldError as field_error:
                raise field_error.at(segment) from None
        return done

    value = items_of(value) if isinstance(value, Iterator) else value
    if type(value) is dict:
        return each(value.items())
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(each(enumerate(value)).values())
    if declared_fields(type(value)) and not isinstance(value, Entity):
        for name, item in each((name, getattr(value, name)) for name in declared_fields(type(value)) or ()).items():
            object.__setattr__(value, name, item)
    return value


class Narrower:
    """Leaves out what a subclass adds to the plain model that an annotation names, as Pydantic does."""

    def __init__(self, annotation: Any, catalog: Catalog) -> None:
        self._options, self._catalog = alternatives(annotation), catalog
        models = {cls for cls in classes_within(annotation) if declared_fields(cls) and not issubclass(cls, Entity)}
        written = [annotation, *(each for cls in models for each in annotated_fields(cls).values())]
        marked = [each for whole in written for each in parts_of(whole) if _is_marked(each)]
        self._bases = {cls for cls in models if not getattr(cls, "model_config", {}).get("polymorphic_serialization")}
        self._bases.difference_update(*map(classes_in, marked))

    def __call__(self, value: Value) -> Value:
        return self._narrowed(value, self._options) if self._bases else value

    def _narrowed(self, value: Any, options: list[Any]) -> Value:
        def part(segment: Segment, item: Value) -> Value:
            return self._narrowed(item, inside(options, segment)) if type(item) is list else item

        tag = tag_of(value)
        if tag in COLLECTIONS:
            return [tag, [part(at, item) for at, item in enumerate(value[1])]]
        if tag == "dict":
            return [tag, value[1], [part(key_text(key), item) for key, item in zip(value[1], value[2], strict=True)]]
        if tag != "model":
            return value
        own, named = self._catalog.named(value[1]), [*map(class_of, options)]
        cls = next((base for base in own.__mro__ if base in named), own)
        cls = cls if cls in self._bases else own
        fields = declared_fields(cls) or {}
        kept = {name: item for name, item in value[2].items() if cls is own or name in fields}
        return [
            tag,
            self._catalog.name_of(cls),
            {name: self._narrowed(item, alternatives(fields.get(name, Any))) for name, item in kept.items()},
        ]


def _is_marked(annotation: Any) -> bool:
    return get_origin(annotation) is Annotated and any(type(each) is SerializeAsAny for each in get_args(annotation))
