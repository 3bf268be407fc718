"""Stored values as an instance of today's class, with none of them lost or converted a second time."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from typing import Any

from pydantic import BaseModel, RootModel

from wakeline.entities.classes.annotations import declared_fields, field_named, inside, subclasses_among
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import FieldError, put_fields, values_of
from wakeline.entities.codec.validation import always, revalidated, validated
from wakeline.entities.values.entity import Entity

UNSTEADY = "would get another value on each read. Give old versions a fixed one"


class StoredModel(dict[str, Any]):
    """The fields of a plain model, or of a child that no longer fits its class, as an upgrade sees them."""

    name: str
    problem: str | None = None
    """For a child entity that cannot be an object, why not. An upgrade has to replace it, or it loses its lineage."""

    def __hash__(self) -> int:  # type: ignore[override]  # A frozen model can be a dict's key.
        return id(self)


def refitted(cls: type, stored: Mapping[str, Any], catalog: Catalog) -> Any:
    """A validated model. Raises `FieldError`."""
    values = _classed_parts(dict(stored), cls, catalog)
    return _checked(values, validated(cls, values, strict=False, may_have_passed=always), catalog)


def _classed(value: Any, catalog: Catalog) -> Any:
    """Plain models as their stored classes again where they fit, so that a subclass stays one."""
    if not (isinstance(value, dict) or type(value) in (list, tuple)):
        return value
    if not isinstance(value, StoredModel):
        parts = _classed_parts(value, None, catalog)
        if isinstance(value, dict):
            return {_classed(key, catalog): part for key, part in parts.items()}
        return type(value)(parts.values())
    if value.problem:
        raise FieldError(value.problem)
    cls = catalog.named(value.name)
    values = StoredModel(_classed_parts(value, cls, catalog))
    values.name = value.name
    if not cls or declared_fields(cls) is None:
        return values
    try:
        model = validated(cls, values, strict=False, may_have_passed=always)
    except FieldError:
        return values
    return _checked(values, model, catalog)


def _classed_parts(value: Any, cls: type | None, catalog: Catalog) -> dict[Any, Any]:
    parts = dict(_parts(value))
    for key, part in parts.items():
        try:
            parts[key] = _classed(part, catalog) if isinstance(part, dict | list | tuple) else part
        except FieldError as field_error:
            # What is wrong inside a field that was dropped does not matter.
            if not cls or field_named(cls, key) or getattr(cls, "model_config", {}).get("extra") == "allow":
                raise field_error.at(_segment(key)) from None
    return parts


def _checked(values: dict[str, Any], model: Any, catalog: Catalog) -> Any:
    once = values_of(model)
    if values == once:
        return model
    _refuse_loss(values, model, [])
    if all(once.get(name, value) == value for name, value in _paired(values, model)):
        return model
    return _settled(values, model, revalidated(model, always), catalog)


def _is_model(value: Any) -> bool:
    return declared_fields(type(value)) is not None


def _segment(key: Any) -> str | int:
    return key if isinstance(key, int) else str(key)


def _parts(value: Any) -> Mapping[Any, Any]:
    if _is_model(value):
        return values_of(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _paired(given: Any, result: Any) -> Iterator[tuple[Any, Any]]:
    """The parts of some input, each with the key that it has in what validation made of it."""
    if isinstance(result, RootModel) and not (isinstance(given, dict) and given.keys() == {"root"}):
        yield "root", given
    elif isinstance(given, dict) and _is_model(result):
        yield from ((field_named(type(result), key) or key, part) for key, part in given.items())
    elif isinstance(given, dict) and isinstance(result, dict):
        yield from given.items()
    elif type(given) in (list, tuple) and type(result) in (list, tuple) and len(given) == len(result):
        yield from enumerate(given)


def _refuse_loss(given: Any, result: Any, options: list[Any]) -> None:
    """A renamed field that has a default would validate, and silently lose its value."""
    if given is result:
        return
    paired, parts = dict(_paired(given, result)), _parts(result)
    options = [type(result)] if _is_model(result) else options
    if isinstance(given, dict):
        declared = [name for cls in subclasses_among(options, object) for name in declared_fields(cls) or ()]
        gone = [key for key, part in paired.items() if key not in parts and part is not None]
        new = [name for name in declared if name not in getattr(result, "model_fields_set", paired)]
        if gone and new:
            raise FieldError(f"is stored, but the class has {new[0]} instead", [_segment(gone[0])])
        if gone and _is_model(result) and getattr(given, "name", None) not in (None, type(result).__name__):
            raise FieldError(f"is stored, but {type(result).__name__} has no such field", [_segment(gone[0])])
        for name in new if isinstance(result, BaseModel) else ():
            # Two reads in a row would not tell `date.today` from a constant.
            if type(result).model_fields[name].default_factory and isinstance(parts[name], date):
                raise FieldError(UNSTEADY, [name])
    for key, part in paired.items():
        if key in parts and isinstance(part, dict | list | tuple) and part:
            try:
                _refuse_loss(part, parts[key], inside(options, key))
            except FieldError as field_error:
                raise field_error.at(_segment(key)) from None


def _settled(given: Any, once: Any, twice: Any, catalog: Catalog) -> Any:
    """As at a commit, a conversion counts only if a second run leaves it alone: a stored hash is not hashed again."""
    if given is once:
        return once
    if once is twice and isinstance(once, Entity):  # A child that was made from a dict just now.
        twice = revalidated(once, always)
    onces, twices, paired = _parts(once), _parts(twice), dict(_paired(given, once))
    if paired and (_is_model(once) or paired.keys() == onces.keys() == twices.keys()):
        common = paired.keys() & onces.keys() & twices.keys()
        return _with(once, {key: _settled(paired[key], onces[key], twices[key], catalog) for key in common})
    if once == twice:
        return once
    if isinstance(once, set | frozenset) and type(given) is list:
        with suppress(TypeError):
            return type(once)(given)
    # A value of another type cannot have come from this validator, so its one run is the first.
    return given if type(given) is type(once) or isinstance(once, catalog.foreign) else once


def _with(value: Any, parts: dict[Any, Any]) -> Any:
    """A container with some of its parts replaced, or a model after that was done to it."""
    if isinstance(value, dict):
        return value | parts
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))({**_parts(value), **parts}.values())
    if isinstance(value, BaseModel):
        put_fields(value, {name: part for name, part in parts.items() if part is not values_of(value)[name]})
    else:
        for name, part in parts.items():
            object.__setattr__(value, name, part)
    return value
