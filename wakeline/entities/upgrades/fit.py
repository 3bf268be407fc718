"""Validating old stored values as today's class, without losing a value or converting a value a second time."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from typing import Any

from pydantic import BaseModel, RootModel

from wakeline.entities.classes.annotations import declared_fields, field_named, inside, subclasses_among
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import put_fields, values_of
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.codec.past_dates import allow_any_date
from wakeline.entities.codec.validation import revalidated, validated
from wakeline.entities.values.entity import Entity

CHANGES_ON_EACH_READ = "would get another value on each read. Give old versions a fixed one"


class StoredModel(dict[str, Any]):
    """The dict that an upgrade function gets for a plain model, or for a child entity that no longer fits its class."""

    name: str
    """The stored name of the model's class."""
    problem: str | None = None
    """For a child entity, the reason why it no longer fits its class.

    An upgrade has to replace such a child, because validating this dict would give the child a new lineage.
    """

    def __hash__(self) -> int:  # type: ignore[override]  # A frozen model can be a dict's key.
        return id(self)


def fit_to_class(cls: type, stored: Mapping[str, Any], catalog: Catalog) -> Any:
    """Validate old field values as an instance of `cls`. Raise `FieldError` if a value is invalid or would be lost."""
    values = _parts_with_models(dict(stored), cls, catalog)
    return _checked_result(values, validated(cls, values, strict=False, allow_past_date=allow_any_date), catalog)


def _with_models(value: Any, catalog: Catalog) -> Any:
    """Turn each `StoredModel` in a value into an instance of its stored class, if it still fits that class.

    Left as a dict, the instance of a subclass would be validated as the base class that the annotation names.
    """
    if not (isinstance(value, dict) or type(value) in (list, tuple)):
        return value
    if not isinstance(value, StoredModel):
        parts = _parts_with_models(value, None, catalog)
        if isinstance(value, dict):
            return {_with_models(key, catalog): part for key, part in parts.items()}
        return type(value)(parts.values())
    if value.problem:
        raise FieldError(value.problem)
    cls = catalog.named(value.name)
    values = StoredModel(_parts_with_models(value, cls, catalog))
    values.name = value.name
    if not cls or declared_fields(cls) is None:
        return values
    try:
        model = validated(cls, values, strict=False, allow_past_date=allow_any_date)
    except FieldError:
        return values
    return _checked_result(values, model, catalog)


def _parts_with_models(value: Any, cls: type | None, catalog: Catalog) -> dict[Any, Any]:
    """Return the parts of a container by key, with `_with_models` applied to each. `cls` is the container's class."""
    parts = dict(_parts(value))
    for key, part in parts.items():
        if not isinstance(part, dict | list | tuple):
            continue
        try:
            parts[key] = _with_models(part, catalog)
        except FieldError as field_error:
            # An error inside a field that today's class has dropped does not matter.
            if not cls or field_named(cls, key) or getattr(cls, "model_config", {}).get("extra") == "allow":
                raise field_error.at(_segment(key)) from None
    return parts


def _checked_result(values: dict[str, Any], model: Any, catalog: Catalog) -> Any:
    """Return the model that validation made of `values`, with any conversion undone that would repeat on each run.

    Raise `FieldError` if validation has lost a stored value.
    """
    once = values_of(model)
    if values == once:
        return model
    _refuse_loss(values, model, [])
    if all(once.get(name, value) == value for name, value in _parts_by_result_key(values, model)):
        return model
    return _with_stable_conversions(values, model, revalidated(model, allow_any_date), catalog)


def _is_model(value: Any) -> bool:
    return declared_fields(type(value)) is not None


def _segment(key: Any) -> str | int:
    return key if isinstance(key, int) else str(key)


def _parts(value: Any) -> Mapping[Any, Any]:
    """Return the fields of a model, the items of a list or tuple by position, or a dict itself. A scalar gives `{}`."""
    if _is_model(value):
        return values_of(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _parts_by_result_key(given: Any, result: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each part of the input `given`, with the key or position that the part has in the validated `result`."""
    if isinstance(result, RootModel) and not (isinstance(given, dict) and given.keys() == {"root"}):
        yield "root", given
    elif isinstance(given, dict) and _is_model(result):
        yield from ((field_named(type(result), key) or key, part) for key, part in given.items())
    elif isinstance(given, dict) and isinstance(result, dict):
        yield from given.items()
    elif type(given) in (list, tuple) and type(result) in (list, tuple) and len(given) == len(result):
        yield from enumerate(given)


def _refuse_loss(given: Any, result: Any, options: list[Any]) -> None:
    """Raise `FieldError` if validation dropped a stored field that seems renamed, or made up a date for a new field.

    Without this check, a renamed field that has a default would pass validation and silently lose its stored value.
    """
    if given is result:
        return
    given_parts = dict(_parts_by_result_key(given, result))
    parts = _parts(result)
    if _is_model(result):
        options = [type(result)]
    if isinstance(given, dict):
        declared = [name for cls in subclasses_among(options, object) for name in declared_fields(cls) or ()]
        gone = [key for key, part in given_parts.items() if key not in parts and part is not None]
        new = [name for name in declared if name not in getattr(result, "model_fields_set", given_parts)]
        if gone and new:
            raise FieldError(f"is stored, but the class has {new[0]} instead", [_segment(gone[0])])
        if gone and _is_model(result) and getattr(given, "name", None) not in (None, type(result).__name__):
            raise FieldError(f"is stored, but {type(result).__name__} has no such field", [_segment(gone[0])])
        if isinstance(result, BaseModel):
            for name in new:
                # The caller finds changing values by reading twice, which cannot tell `date.today` from a constant.
                if type(result).model_fields[name].default_factory and isinstance(parts[name], date):
                    raise FieldError(CHANGES_ON_EACH_READ, [name])
    for key, part in given_parts.items():
        if key in parts and isinstance(part, dict | list | tuple) and part:
            try:
                _refuse_loss(part, parts[key], inside(options, key))
            except FieldError as field_error:
                raise field_error.at(_segment(key)) from None


def _with_stable_conversions(given: Any, once: Any, twice: Any, catalog: Catalog) -> Any:
    """Choose, part by part, between a stored value and the result of validating it `once`.

    As at a commit, a conversion counts only if validating `twice` gives the same result. So a stored hash is not hashed
    again.
    """
    if given is once:
        return once
    if once is twice and isinstance(once, Entity):  # A child that was made from a dict just now.
        twice = revalidated(once, allow_any_date)
    given_parts = dict(_parts_by_result_key(given, once))
    once_parts = _parts(once)
    twice_parts = _parts(twice)
    if given_parts and (_is_model(once) or given_parts.keys() == once_parts.keys() == twice_parts.keys()):
        common = given_parts.keys() & once_parts.keys() & twice_parts.keys()
        chosen = {
            key: _with_stable_conversions(given_parts[key], once_parts[key], twice_parts[key], catalog)
            for key in common
        }
        return _with_parts(once, chosen)
    if once == twice:
        return once
    if isinstance(once, set | frozenset) and type(given) is list:
        with suppress(TypeError):
            return type(once)(given)
    if type(given) is type(once) or isinstance(once, catalog.foreign):
        return given
    # A stored value of another type cannot have come from this validator, so this conversion is its first.
    return once


def _with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    """Return a container or model with some parts replaced. A model or dataclass is changed in place."""
    if isinstance(value, dict):
        return value | parts
    if isinstance(value, list | tuple):
        build = getattr(value, "_make", type(value))  # A named tuple is built with `_make`.
        return build({**_parts(value), **parts}.values())
    if isinstance(value, BaseModel):
        put_fields(value, {name: part for name, part in parts.items() if part is not values_of(value)[name]})
    else:
        for name, part in parts.items():
            object.__setattr__(value, name, part)
    return value
