"""Running a class's validators over data, with errors that say what, where and why."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any, get_args

from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import ErrorDetails

from wakeline.entities.classes.annotations import adapter_of, alternatives, declared_fields, inside, subclasses_among
from wakeline.entities.codec.aliases import by_name, has_ambiguous_names
from wakeline.entities.codec.codec import FieldError, values_of
from wakeline.entities.codec.past_dates import PASSED, timeless_validator
from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.node import canonical
from wakeline.entities.values.paths import Segment, spelled
from wakeline.entities.values.scalars import scalar_of
from wakeline.errors import Invalid

_PLAIN_WORDS = {"int": "an integer", "float": "a number", "string": "a string", "bool": "true or false"}


AllowPastDate = Callable[[Any], bool]
"""Whether a `FutureDate` or `FutureDatetime` that has passed is let through, because it is stored already."""


def always(_: Any) -> bool:
    """The excuse for data that is all stored."""
    return True


def stored_in(entity: Entity) -> AllowPastDate:
    """The excuse for the dates in the version that an entity was loaded or cloned from."""
    dates: set[str] = set()

    def is_stored(value: Any) -> bool:
        identity, scalar = identity_of(entity), scalar_of(type(value))
        node = identity.node or identity.source
        if node and not dates:
            dates.update(_dates_in(node.data))
        return bool(scalar and canonical([scalar.tag, scalar.encode(value)]) in dates)

    return is_stored


def _dates_in(value: Any) -> Iterator[str]:
    if isinstance(value, list) and len(value) == 2 and value[0] in ("date", "datetime"):
        yield canonical(value)
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _dates_in(part)


def validated(
    cls: type, values: Mapping[str, Any], *, strict: bool | None = None, may_have_passed: AllowPastDate | None = None
) -> Any:
    """A new instance of a model from its fields. Raises `FieldError`."""
    data = values.get("root") if issubclass(cls, RootModel) else dict(values)
    by_alias = None
    if has_ambiguous_names(cls):
        data, by_alias = by_name(data, [cls]), False
    try:
        return adapter_of(cls).validate_python(data, by_name=True, by_alias=by_alias, strict=strict)
    except ValidationError as error:
        passed = [each["input"] for each in error.errors() if each["type"] in PASSED]
        if not (passed and may_have_passed and all(map(may_have_passed, passed))):
            raise field_error_of(error, data) from None
    try:
        return timeless_validator(cls).validate_python(data, by_name=True, by_alias=by_alias, strict=strict)
    except ValidationError as error:
        raise field_error_of(error, data) from None


def revalidated(model: Any, may_have_passed: AllowPastDate | None = None) -> Any:
    """A validated copy of a model and of the plain models in it, which Pydantic itself would take on trust."""
    allow_past_date = may_have_passed or stored_in(model)
    cls, values = type(model), _each(values_of(model).items(), allow_past_date)
    config = cls.model_config if isinstance(model, BaseModel) else getattr(cls, "__pydantic_config__", {})
    if config.get("use_enum_values"):
        fields = declared_fields(cls) or {}
        values = {name: _with_members(value, alternatives(fields.get(name, Any))) for name, value in values.items()}
    return validated(cls, values, may_have_passed=allow_past_date)


def _with_members(value: Any, options: list[Any]) -> Any:
    """The enum members that `use_enum_values` has replaced by their values, which strict validation would refuse."""
    cls = type(value)
    if cls in options or Any in options:
        return value
    members = [each for option in options for each in get_args(option) if isinstance(each, Enum)]
    for enum in subclasses_among(options, Enum):
        with suppress(ValueError, TypeError):
            members.append(enum(value))
    for member in members:
        if type(member.value) is cls and member.value == value:
            return member
    if cls is dict:
        keys = alternatives(*(key for option in options for key in get_args(option)[:1]))
        return {_with_members(key, keys): _with_members(item, inside(options, key)) for key, item in value.items()}
    if cls in (list, tuple, set, frozenset):
        return cls(_with_members(item, inside(options, at)) for at, item in enumerate(value))
    return value


def _each(items: Any, allow_past_date: AllowPastDate) -> dict[Any, Any]:
    checked = {}
    for segment, item in items:
        try:
            checked[segment] = _inner(item, allow_past_date)
        except FieldError as field_error:
            raise field_error.at(segment if isinstance(segment, int) else str(segment)) from None
    return checked


def _inner(value: Any, allow_past_date: AllowPastDate) -> Any:
    cls = type(value)
    if cls is str or cls is int or Entity in cls.__mro__:
        return value
    if cls in (dict, list, tuple) and len(value) > 8:
        kinds = set(map(type, value.values() if cls is dict else value))
        if all(kind is str or kind is int or Entity in kind.__mro__ for kind in kinds):
            return cls(value)
    if cls is dict:
        return _each(value.items(), allow_past_date)
    if cls is list or cls is tuple:
        return cls(_each(enumerate(value), allow_past_date).values())
    return value if declared_fields(cls) is None else revalidated(value, allow_past_date)


def field_error_of(error: ValidationError, data: Any) -> FieldError:
    """The first fault that Pydantic found, naming a few of the others."""
    faults: dict[tuple[Segment, ...], list[str]] = {}
    for detail in error.errors(include_url=False)[:50]:
        reasons = faults.setdefault(_path(detail, data), [])
        if (reason := _reason(detail)) not in reasons:
            reasons.append(reason)
    (path, reasons), *others = faults.items()
    more = "".join(f"; {spelled('', where).lstrip('.')}: {why[0]}" for where, why in others[:4])
    return FieldError(", or ".join(reasons[:3]) + more, path)


def _path(detail: ErrorDetails, data: Any) -> tuple[Segment, ...]:
    """Pydantic's location without the labels that it adds for the members of a union."""
    path: list[Segment] = []
    for position, segment in enumerate(detail["loc"], 1):
        if _has(data, segment):
            data = data[segment]
        elif not (detail["type"].startswith("missing") and position == len(detail["loc"])):
            continue
        path.append(segment)
    return tuple(path)


def _has(data: Any, segment: Segment) -> bool:
    if isinstance(data, list | tuple):
        return isinstance(segment, int) and segment < len(data)
    return isinstance(data, Mapping) and segment in data


def _reason(detail: ErrorDetails) -> str:
    kind, message = detail["type"], detail["msg"]
    if kind.startswith("missing"):
        return "is required"
    if kind in ("value_error", "assertion_error"):
        return re.sub(r"^(Value error|Assertion failed), ", "", message)
    subject, _, fault = kind.partition("_")
    if subject in _PLAIN_WORDS and fault in ("type", "parsing", "from_float"):
        message = f"expected {_PLAIN_WORDS[subject]}"
    elif kind == "model_type":
        message = f"expected an object with the fields of {detail['ctx']['class_name']}"
    message = re.sub(r"^Input should be ", "expected ", message)
    message = message if message[:2].isupper() else message[0].lower() + message[1:]
    return f"{message}, got {short_repr(detail['input'])}"


def require_entity(value: object) -> None:
    """Raise `Invalid` for an argument that is no entity."""
    if not isinstance(value, Entity):
        raise Invalid(f"Expected an entity, got {short_repr(value)}. Make its class inherit from Entity")


def short_repr(value: Any) -> str:
    """A short mention of a value for an error message. What a container holds stays out, as it may be secret."""
    if value is None or isinstance(value, str | bool | float) or (isinstance(value, int) and abs(value) < 10**40):
        text = json.dumps(value[:61] if isinstance(value, str) else value)
        return text if len(text) <= 62 else text[:58] + '..."'
    if isinstance(value, Mapping):
        return "an object"
    return f"a {type(value).__name__}" + (" object" if isinstance(value, BaseModel) else "")
