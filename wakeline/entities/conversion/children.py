"""Finding what a model validator does to the child entities below its model, so that it converts their values once."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from wakeline.entities.conversion.notes import notes_of, set_notes
from wakeline.entities.conversion.values import detached, entities_below, same
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.pydantic_internals import model_values

ChildField = tuple[int, str]
"""A child's position in `Children.entities`, and the name of one of its fields."""


class Children:
    """The entities at any depth in a model's values."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.entities = entities_below(values)
        self.given = self.values()

    def values(self) -> dict[ChildField, Any]:
        """Return the value that each field of each child has now."""
        return {
            (at, name): value for at, each in enumerate(self.entities) for name, value in model_values(each).items()
        }

    @contextmanager
    def lent(self, values: Mapping[Any, Any]) -> Iterator[dict[ChildField, Any]]:
        """Let a validator edit the children, and undo that afterwards. The dict then has the values that it changed.

        Meanwhile each field that `values` names has that value.
        """
        notes = list(map(notes_of, self.entities))
        start = {key: values.get(key, value) for key, value in self.given.items()}
        edits: dict[ChildField, Any] = {}
        self._put(detached(start))
        try:
            yield edits
            edits |= {
                key: value for key, value in self.values().items() if key in start and not same(value, start[key])
            }
        finally:
            self._put(self.given)
            for child, noted in zip(self.entities, notes, strict=True):
                set_notes(child, noted)

    def _put(self, values: Mapping[ChildField, Any]) -> None:
        for (at, name), value in values.items():
            put_value(self.entities[at], name, value)


def put_value(child: Entity, name: str, value: Any) -> None:
    """Set a field or an extra without taking a note."""
    extra = child.__pydantic_extra__
    (extra if extra and name in extra else child.__dict__)[name] = value
