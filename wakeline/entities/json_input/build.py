"""Plain JSON as an entity, keeping the lineages and exact values of the tree that it replaces."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, RootModel

from wakeline.entities.classes.annotations import class_of, declared_fields, field_named, subclasses_among
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder, FieldError, put_fields, too_deep, values_of
from wakeline.entities.codec.json_scalars import as_input, options_at
from wakeline.entities.codec.validation import always, short_repr, validated
from wakeline.entities.json_input.matching import Paired, Stored
from wakeline.entities.json_input.patch import patched
from wakeline.entities.values.entity import Entity, Identity, with_identity
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import Node, Value, tag_of
from wakeline.entities.values.paths import Segment
from wakeline.entities.values.scalars import BY_TAG, SECRETS
from wakeline.limits import limits


def from_json(cls: type[Entity], data: Any, catalog: Catalog, replacing: Node | None = None) -> Entity:
    """A validated entity. Children of the tree that it is `replacing` are matched by dict key, then by equal data,
    then by position. Raises `Invalid`, also for a field that the class does not have."""
    if replacing and (stored := catalog.named(replacing.type)) and issubclass(stored, cls):
        cls = stored
    return grafted(cls, Paired(data, Stored.of(replacing, catalog) if replacing else None), catalog, replacing)


def from_patch(node: Node, patch: Any, catalog: Catalog) -> Entity:
    """A validated entity: a stored one after an RFC 6902 patch of its JSON. Raises `Invalid`."""
    return grafted(catalog.entity_type(node.type), patched(node, patch, catalog), catalog, node)


def grafted(cls: type[Entity], paired: Paired, catalog: Catalog, replacing: Node | None) -> Entity:
    """A validated entity from JSON that is paired already. Raises `Invalid`."""
    grafter = _Grafter(catalog, fits=not (replacing and replacing.problem))
    try:
        if not isinstance(parts := paired.parts(), dict):
            raise FieldError(f"expected an object, got {short_repr(paired.data)}")
        entity: Entity = _model(cls, grafter.fields(paired, parts, [cls], 0))
    except FieldError as field_error:
        raise field_error.within(cls.__name__) from None
    except RecursionError:
        raise too_deep().within(cls.__name__) from None
    return entity if replacing is None else _in_place_of(replacing, entity)


def _in_place_of(node: Node, entity: Entity) -> Entity:
    return with_identity(entity, Identity(node.lineage_id, node.ecs_id, node))


@dataclass(frozen=True, slots=True)
class _Kept:
    """A stored value among the input for validation."""

    value: Any


class _Grafter:
    def __init__(self, catalog: Catalog, *, fits: bool) -> None:
        self.fits = fits
        """Whether the stored tree fits today's classes, so that all its values can be kept as they are."""
        self.decoder = Decoder(catalog)

    def value(self, paired: Paired, options: list[Any], depth: int) -> Any:
        """Input for validation in which whatever the JSON leaves as it was is the stored value itself."""
        if depth > 3 * limits().max_nesting:
            raise too_deep()
        if (same := paired.unchanged()) and (self.fits or self.still_fits(same, options)):
            return _Kept(self.decoder.value(same.value))
        parts = paired.parts()
        if parts is None:
            return as_input(paired.data, options)
        if isinstance(parts, list):
            return [self.part(at, part, options, depth) for at, part in enumerate(parts)]
        fields = self.fields(paired, parts, options, depth)
        old: Value = paired.stored.content.value if paired.stored else None
        if tag_of(old) == "dict":
            keys = {text: self.decoder.value(key) for (text, _), key in zip(entries(old), old[1], strict=True)}
            return {keys.get(key, key): item for key, item in fields.items()}
        if cls := _own_class(paired, fields):
            try:
                model = _model(cls, fields)
            except FieldError:
                # Another member of a union may fit. But the base of an undeclared subclass would drop its fields.
                if cls in options and not paired.cls:
                    return fields
                raise
            return _in_place_of(old, model) if type(old) is Node else model
        return fields

    def still_fits(self, stored: Stored, options: list[Any]) -> bool:
        """Whether a value can be kept whole though its tree has to be mended."""
        value, tag = stored.value, tag_of(stored.value)
        if type(value) is Node:
            return bool(value.stamp) and not value.problem and stored.cls in options
        if tag in BY_TAG:
            return tag in SECRETS or BY_TAG[tag].cls in options or Any in options
        return type(value) in options

    def fields(self, paired: Paired, parts: dict[str, Paired], options: list[Any], depth: int) -> dict[str, Any]:
        parts = _as_stored(paired, parts)
        if own := _own_class(paired, parts):
            options = [own] if paired.cls else [own, *options]
        classes = [cls for cls in map(class_of, options) if cls is not type(None)]
        models = [cls for cls in classes if cls and declared_fields(cls) is not None]
        for key in parts if models and len(models) == len(classes) else ():
            if not any(_takes(cls, key) for cls in models):
                known = ", ".join(dict.fromkeys(name for cls in models for name in declared_fields(cls) or ()))
                raise FieldError(f"there is no such field. The fields are: {known}", [key])
        computed = {name for cls in subclasses_among(models, BaseModel) for name in cls.model_computed_fields}
        computed.difference_update(paired.stored.fields if paired.stored else ())
        return {key: self.part(key, part, options, depth) for key, part in parts.items() if key not in computed}

    def part(self, segment: Segment, paired: Paired, options: list[Any], depth: int) -> Any:
        if not (paired.stored or paired.rivals or isinstance(paired.data, str | int | list | dict)):
            return paired.data
        try:
            return self.value(paired, options_at(options, segment), depth + 1)
        except FieldError as field_error:
            raise field_error.at(segment) from None


def _own_class(paired: Paired, keys: Iterable[str]) -> type | None:
    """The class of a stored model, if data with these keys could be of that class too."""
    cls = paired.cls or (paired.stored.content.cls if paired.stored else None)
    return cls if cls and all(_takes(cls, key) for key in keys) else None


def _as_stored(paired: Paired, parts: dict[str, Paired]) -> dict[str, Paired]:
    """An object's parts without what serialisers added to it, and with what they left out."""
    stored = paired.stored.content if paired.stored else None
    if stored is None or not isinstance(stored.shown, dict):
        return parts
    cls, olds = stored.cls, stored.fields
    added = stored.shown.keys() - olds.keys() - getattr(cls, "model_computed_fields", {}).keys()
    # An edit to what a serialiser added is for a validator to read, and may stand for fields that were left out.
    reshaped = any(key not in parts or parts[key].opened or parts[key].data != stored.shown[key] for key in added)
    parts = {key: part for key, part in parts.items() if reshaped or key not in added}
    if tag_of(stored.value) != "dict" and not _own_class(paired, parts):
        return parts
    names = {key: (cls and field_named(cls, key)) or key for key in parts}
    for key, name in names.items():
        if name != key and parts[key].stored is None and parts[key].opened is None:
            parts[key] = paired.part(name, parts[key].data)
    excluded = {name for name, field in getattr(cls, "model_fields", {}).items() if field.exclude}
    # No client has seen these, so none can have meant to drop them.
    unseen = [name for name, old in olds.items() if old.hidden and (name in excluded or not reshaped)]
    return parts | {name: paired.unseen(name) for name in unseen if name not in names.values()}


def _model(cls: type, fields: dict[str, Any]) -> Any:
    """A validated model. Kept values have been through its validators, so one that hashes must not count again.

    As at a commit, a conversion that a second run leaves alone does count: it may derive one field from another.
    """
    given = _plain(fields)
    # If a date that has passed is not among the kept values, the commit refuses it.
    model = validated(cls, given, strict=False, may_have_passed=lambda _: _kept_in(fields))
    once, keys = values_of(model), {field_named(cls, key) or key: key for key in fields}
    altered = [name for name, key in keys.items() if _kept_in(fields[key]) and once.get(name, given[key]) != given[key]]
    if not altered:
        return model
    twice: dict[str, Any] = {}
    with suppress(FieldError):
        twice = values_of(validated(cls, once, strict=False, may_have_passed=always))
    restored = {}
    for name in (name for name in altered if name not in twice or twice[name] != once[name]):
        try:
            restored[name] = _restored(once[name], fields[keys[name]])
        except FieldError as field_error:
            raise field_error.at(name) from None
    if isinstance(model, BaseModel):
        put_fields(model, restored)
    elif isinstance(model, tuple):
        return cls(**once | restored)
    else:
        for name, value in restored.items():
            object.__setattr__(model, name, value)
    return model


def _plain(given: Any) -> Any:
    if type(given) is dict:
        return {key: _plain(item) for key, item in given.items()}
    return [*map(_plain, given)] if type(given) is list else given.value if type(given) is _Kept else given


def _kept_in(given: Any) -> bool:
    if type(given) in (dict, list):
        return any(map(_kept_in, given.values() if type(given) is dict else given))
    return type(given) is _Kept


def _restored(result: Any, given: Any) -> Any:
    """What validation made of some input, with the kept values in it as they were."""
    if type(given) is _Kept:
        return given.value
    if not _kept_in(given):
        return result
    if isinstance(result, RootModel):
        return result.model_construct(_restored(result.root, given))
    if isinstance(given, dict) and isinstance(result, dict):
        return {key: _restored(item, given.get(key)) for key, item in result.items()}
    if isinstance(given, list) and isinstance(result, list | tuple) and len(given) == len(result):
        return getattr(result, "_make", type(result))(map(_restored, result, given))
    if isinstance(given, dict):  # Another member of a union, for which these values are new.
        return result
    raise FieldError("its validator would also change the items that stay. Replace all of them")


def _takes(cls: type, key: str) -> bool:
    """Whether validating this class makes use of a key, rather than silently dropping it."""
    if field_named(cls, key):
        return True
    if not issubclass(cls, BaseModel):
        return False
    reshapes = any(each.info.mode != "after" for each in cls.__pydantic_decorators__.model_validators.values())
    chosen = cls.model_config.get("extra") in ("allow", "ignore")
    return reshapes or chosen or key in cls.model_computed_fields or issubclass(cls, RootModel)
