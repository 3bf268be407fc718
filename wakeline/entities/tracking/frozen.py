"""Refusing an edit to a frozen field or class, whichever way the edit was made."""

from pydantic import BaseModel

from wakeline.entities.classes.annotations import per_class
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.values.node import ABSENT, Fields
from wakeline.entities.values.pydantic_internals import field_infos


@per_class
def frozen_fields(cls: type) -> tuple[str, ...]:
    """Return the fields of a class that are declared with `frozen=True`."""
    return tuple(name for name, field in field_infos(cls).items() if field.frozen)


def refuse_frozen_edits(cls: type[BaseModel], stored: Fields, given: Fields, validated: Fields) -> None:
    """Raise `FieldError` if a frozen field differs from its stored value, both as given and as validated."""
    is_frozen = cls.model_config.get("frozen")
    for name in (*stored, *given) if is_frozen else frozen_fields(cls):
        old = stored.get(name, ABSENT)
        if given.get(name, ABSENT) != old and validated.get(name, ABSENT) != old:
            what = f"{cls.__name__} is frozen, so it" if is_frozen else "this field is frozen, so it"
            raise FieldError(f"{what} cannot be changed once it is stored. Make a new {cls.__name__} instead", [name])
