"""Finding the secrets that annotations declare, and masking them in JSON that has not been validated."""

from collections.abc import Iterable
from typing import Any

from pydantic import Secret, SecretBytes, SecretStr

from wakeline.entities.classes.annotations import (
    class_of,
    classes_in,
    classes_within,
    declared_fields,
    inside,
    per_class,
    subclasses_among,
)
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.paths import Segment
from wakeline.entities.values.scalars import MASK

SECRET_CLASSES = (SecretStr, SecretBytes, Secret)


def _any_secret(classes: Iterable[type | None]) -> bool:
    return any(cls and issubclass(cls, SECRET_CLASSES) for cls in classes)


def is_secret(options: Iterable[Any]) -> bool:
    """Return whether one of the types that a value may have is a secret."""
    return _any_secret(map(class_of, options))


def holds_secrets(*annotations: Any) -> bool:
    """Return whether a value of these types can be a secret, or hold one outside any entity."""
    return _any_secret(classes_within(*annotations))


@per_class
def secret_fields(cls: type) -> list[str]:
    """Return the names of a class's own fields that are secrets, or containers of secrets."""
    return [name for name, annotation in (declared_fields(cls) or {}).items() if _any_secret(classes_in(annotation))]


def options_within(options: list[Any], segment: Segment) -> list[Any]:
    """Return the types that decide whether one part of a value is masked.

    A part that the types do not have, such as a misspelt field, is masked if any of its siblings could be.
    """
    if is_secret(options):
        return options
    found = inside(options, segment)
    if not found and holds_secrets(*options):
        return [SecretStr]
    return found


def masked_json(value: Any, options: list[Any]) -> Any:
    """Return JSON with a mask wherever the types in `options` could take a secret, even if the JSON is not valid."""
    if value is None or not holds_secrets(*options):
        return value
    if is_secret(options):
        return MASK
    if isinstance(value, dict):
        return {key: masked_json(item, options_within(options, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [masked_json(item, options_within(options, at)) for at, item in enumerate(value)]
    if str in options or subclasses_among(options, Entity):  # The text is a value in its own right, or names an entity.
        return value
    return MASK


def masked_like(value: Any, shown: Any) -> Any:
    """Return JSON with a mask wherever similar JSON that is `shown` has one."""
    if shown == MASK:
        return MASK
    if isinstance(value, dict) and isinstance(shown, dict):
        return {key: masked_like(item, shown.get(key)) for key, item in value.items()}
    if isinstance(value, list) and isinstance(shown, list):
        return [*map(masked_like, value, shown), *value[len(shown) :]]
    return value
