"""Validating old stored values as today's class, without losing a value or converting a value a second time."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from typing import Any

from pydantic import BaseModel, RootModel

from wakeline.entities.classes.annotations import declared_fields, field_named, inside, subclasses_among
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import values_of
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.codec.past_dates import allow_any_date
from wakeline.entities.codec.validation import Validation, set_fields
from wakeline.entities.conversion.children import Children, put_value
from wakeline.entities.conversion.rules import rules_of
from wakeline.entities.conversion.runs import Origin
from wakeline.entities.conversion.values import same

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
    return _checked_result(values, _fitted(cls, values, catalog))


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
        model = _fitted(cls, values, catalog)
    except FieldError:
        return values
    return _checked_result(values, model)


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


def _fitted(cls: type, values: dict[str, Any], catalog: Catalog) -> Any:
    """Validate stored values as a class. Model validators check them and fill in new fields, but change none."""
    validation = Validation(Origin.OLD_CLASS, allow_any_date, catalog.foreign)
    if not rules_of(cls).has_any_whole_model_code:
        return validation.run(cls, values, {})
    children = Children(values)
    with children.lent({}) as edits:
        model = validation.run(cls, values, {})
    if edits:  # A child takes only what is derived, which a second run leaves as it is.
        with children.lent(edits) as again, suppress(FieldError):
            validation.run(cls, values, {})
        for at, name in edits.keys() - again.keys():
            put_value(children.entities[at], name, edits[at, name])
    try:
        untouched = values_of(validation.run(cls, values, {}, whole_models=False))
    except FieldError:  # A model validator has to reshape the stored values.
        return model
    results = values_of(model)
    names = {field_named(cls, key) or key for key in values} & untouched.keys()
    restored = {
        name: untouched[name]
        for name in names
        if type(results[name]) is type(untouched[name]) and not same(results[name], untouched[name])
    }
    if isinstance(model, tuple):
        return cls(**results | restored)
    set_fields(model, restored)
    return model


def _checked_result(values: dict[str, Any], model: Any) -> Any:
    """Return the model that validation made of `values`. Raise `FieldError` if validation has lost a stored value."""
    if values != values_of(model):
        _refuse_loss(values, model, [])
    return model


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
