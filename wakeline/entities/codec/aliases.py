"""Validating classes in which one field's alias is the name of another field.

Wakeline passes data to Pydantic by field name, but in such a class Pydantic would read that name as the alias.
"""

from typing import Any

from pydantic import RootModel

from wakeline.entities.classes.annotations import (
    aliases_of,
    alternatives,
    class_of,
    classes_within,
    declared_fields,
    inside,
    per_class,
    subclasses_among,
)


@per_class
def has_ambiguous_names(cls: type) -> bool:
    """Return whether one field's alias is another field's name, in this class or in any class inside it."""
    for inner in classes_within(cls, into_entities=True):
        fields = declared_fields(inner) or {}
        if any(alias in fields and alias != name for alias, name in aliases_of(inner)):
            return True
    return False


def by_name(data: Any, options: list[Any]) -> Any:
    """Return input data with each alias replaced by its field name, at any depth. `options` are the allowed types."""
    for root in subclasses_among(options, RootModel):
        options = [option for option in options if option is not root]
        options += alternatives(root.model_fields["root"].annotation)
    if type(data) in (list, tuple):
        return type(data)(by_name(item, inside(options, at)) for at, item in enumerate(data))
    if not isinstance(data, dict):
        return data
    classes = [cls for cls in map(class_of, options) if cls]
    names = {name for cls in classes for name in declared_fields(cls) or ()}
    aliases = {alias: name for cls in classes for alias, name in aliases_of(cls) if alias != name}
    # A key that is both a name and an alias counts as the name, unless another key already gives that field by alias.
    names -= {aliases[key] for key in data if key in aliases and key not in names}
    renames = {alias: name for alias, name in aliases.items() if alias not in names}
    renamed: dict[Any, Any] = {renames.get(key, key): item for key, item in data.items()}
    return {key: by_name(item, inside(options, key)) for key, item in renamed.items()}
