"""Cuts a tool's result down to the fields that its return annotation declares."""

from typing import Annotated, Any, get_args, get_origin

from pydantic import SerializeAsAny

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
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.locations import key_text
from wakeline.entities.values.node import COLLECTIONS, Value, tag_of
from wakeline.entities.values.paths import Segment


class Narrower:
    """A filter over encoded values that drops the fields which a subclass adds to the annotated model.

    Pydantic does the same when it serialises: a tool annotated `-> User` that returns an `Admin` shows only the fields
    of `User`. Entities keep all their fields, and so do models marked `SerializeAsAny` or `polymorphic_serialization`.
    """

    def __init__(self, annotation: Any, catalog: Catalog) -> None:
        self._options = alternatives(annotation)
        self._catalog = catalog
        models = {cls for cls in classes_within(annotation) if declared_fields(cls) and not issubclass(cls, Entity)}
        self._bases = {cls for cls in models if not getattr(cls, "model_config", {}).get("polymorphic_serialization")}
        """The annotated models to which instances of their subclasses are cut down."""
        annotations = [annotation]
        for cls in models:
            annotations += annotated_fields(cls).values()
        for whole in annotations:
            for part in parts_of(whole):
                if _is_serialize_as_any(part):
                    self._bases.difference_update(classes_in(part))

    def __call__(self, value: Value) -> Value:
        if not self._bases:
            return value
        return self._narrow(value, self._options)

    def _narrow(self, value: Any, options: list[Any]) -> Value:
        """Narrow an encoded value. `options` are the types that the annotation allows at the value's position."""

        def part(segment: Segment, item: Value) -> Value:
            if type(item) is not list:  # Scalars and entities have nothing to drop.
                return item
            return self._narrow(item, inside(options, segment))

        tag = tag_of(value)
        if tag in COLLECTIONS:
            return [tag, [part(index, item) for index, item in enumerate(value[1])]]
        if tag == "dict":
            return [tag, value[1], [part(key_text(key), item) for key, item in zip(value[1], value[2], strict=True)]]
        if tag != "model":
            return value
        actual = self._catalog.named(value[1])
        shown = self._class_to_show(actual, options)
        declared = declared_fields(shown) or {}
        fields = {
            name: self._narrow(item, alternatives(declared.get(name, Any)))
            for name, item in value[2].items()
            if shown is actual or name in declared
        }
        return [tag, self._catalog.name_of(shown), fields]

    def _class_to_show(self, actual: Any, options: list[Any]) -> Any:
        """Return the nearest annotated base of the class `actual`, or `actual` itself if it keeps all its fields."""
        annotated = [class_of(option) for option in options]
        for base in actual.__mro__:
            if base in annotated:
                return base if base in self._bases else actual
        return actual


def _is_serialize_as_any(annotation: Any) -> bool:
    return get_origin(annotation) is Annotated and any(type(each) is SerializeAsAny for each in get_args(annotation))
