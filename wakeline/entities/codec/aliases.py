"""Classes in which one field's alias is another's name. Data goes by name, but Pydantic would let the alias win."""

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
    """Whether this is such a class, or can hold one."""
    for each in classes_within(cls, into_entities=True):
        fields = declared_fields(each) or {}
        if any(alias in fields and alias != name for alias, name in aliases_of(each)):
            return True
    return False


def by_name(data: Any, options: list[Any]) -> Any:
    """Input for one of these types, with names in place of aliases at any depth."""
    for root in subclasses_among(options, RootModel):
        options = [*(each for each in options if each is not root), *alternatives(root.model_fields["root"].annotation)]
    if type(data) in (list, tuple):
        return type(data)(by_name(item, inside(options, at)) for at, item in enumerate(data))
    if not isinstance(data, dict):
        return data
    classes = [cls for cls in map(class_of, options) if cls]
    names = {name for cls in classes for name in declared_fields(cls) or ()}
    aliases = {alias: name for cls in classes for alias, name in aliases_of(cls) if alias != name}
    # A key that is both counts as the name, unless that field is already given by an alias.
    names -= {aliases[key] for key in data if key in aliases and key not in names}
    renamed: dict[Any, Any] = {key if key in names else aliases.get(key, key): item for key, item in data.items()}
    return {key: by_name(item, inside(options, key)) for key, item in renamed.items()}
