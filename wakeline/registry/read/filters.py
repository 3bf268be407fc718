"""Filters select roots by their own values, which excludes the values of their child entities.

The store only narrows a search, using approximations of the values that are kept on each head. `Filter.matches` then
tests the entity itself, so a filter is exact for every type of value and sees edits that are not stored yet.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, Flag
from functools import cached_property
from itertools import accumulate
from typing import Any, Union, get_args, get_origin
from uuid import UUID

import pydantic
from pydantic import BaseModel, PydanticUserError, SecretBytes, SecretStr, TypeAdapter, ValidationError

from wakeline.entities.classes.annotations import alternatives, class_of, declared_fields, inside, subclasses_among
from wakeline.entities.codec.codec import values_of
from wakeline.entities.codec.declared import holds_hidden, is_excluded
from wakeline.entities.codec.field_errors import field_error_of, short_repr
from wakeline.entities.values.entity import Entity, Ref
from wakeline.entities.values.node import ABSENT, COLLECTIONS, Fields, Value, tag_of
from wakeline.entities.values.paths import Path
from wakeline.entities.values.scalars import BY_TAG
from wakeline.errors import Invalid
from wakeline.storage.store import AnyOf, Condition, Where

UNKNOWN = "\0"
"""Stands in `Head.values` for a value that has no approximation. The store's conditions always let it pass."""
_LEFT_OUT = Entity, SecretStr, SecretBytes
_NUMBERS = int, float, Decimal
_CONSTRAINED: dict[Any, type] = {
    pydantic.FutureDate: date,
    pydantic.PastDate: date,
    pydantic.FutureDatetime: datetime,
    pydantic.PastDatetime: datetime,
    pydantic.EmailStr: str,
}
"""The plain type behind each of Pydantic's constrained types.

`AwareDatetime` and `NaiveDatetime` keep their constraint, because an operand of the other kind could not be compared.
"""
LONGEST_TEXT = 256
_LONGEST_LIST = 32
_MOST_TEXT = 2048
"""The characters of text that a head holds. Every edit writes the head, so the longest texts beyond this stay out."""
_ALWAYS_KEPT = 64
_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "one_of": lambda value, options: value in options,
    "contains": operator.contains,
}


def value_key(path: Path) -> str:
    """Return the key under which `Head.values` holds the value at a path."""
    return "/".join(map(str, path))


def head_values(fields: Fields, within: Path = ()) -> dict[str, Any]:
    """Build `Head.values` for a root: an approximation of each field, including the fields of nested plain models."""
    values: dict[str, Any] = {}
    for name, value in fields.items():
        if not name.isidentifier():
            continue
        path = (*within, name)
        tag = tag_of(value)
        if tag not in COLLECTIONS:
            values[value_key(path)] = _approximate_encoded(value)
        elif len(value[1]) <= _LONGEST_LIST:
            values[value_key(path)] = list(map(_approximate_encoded, value[1]))
        else:
            values[value_key(path)] = UNKNOWN
        if tag == "model":
            values |= head_values(value[2], path)
    return values


def without_bulk(values: dict[str, Any]) -> dict[str, Any]:
    """Return `Head.values` with its longest texts replaced by `UNKNOWN`, if it holds too much text altogether."""
    items = [item for value in values.values() for item in (value if type(value) is list else [value])]
    lengths = sorted(len(item) for item in items if type(item) is str and len(item) > _ALWAYS_KEPT)
    too_long = next(
        (length for length, total in zip(lengths, accumulate(lengths), strict=True) if total > _MOST_TEXT), 0
    )
    if not too_long:
        return values

    def kept(value: Any) -> Any:
        if type(value) is list:
            return list(map(kept, value))
        return UNKNOWN if type(value) is str and len(value) >= too_long else value

    return {key: kept(value) for key, value in values.items()}


def _approximate_encoded(value: Value) -> Any:
    tag = tag_of(value)
    if tag == "enum":
        return _approximate_encoded(value[2])
    if tag in BY_TAG:
        return _approximate(BY_TAG[tag].decode(value[1]))
    return _approximate(value)


def _approximate(value: Any) -> Any:
    """Reduce a value to None, a float or a short string that the store can compare, or else to `UNKNOWN`.

    Equal values get equal approximations, and a greater value never gets a lesser approximation.
    """
    match value:
        case None:
            return None
        case Enum():
            return _approximate(value.value)
        case str():
            if len(value) <= LONGEST_TEXT and value.isprintable():
                return str(value)
            return UNKNOWN
        case int() | float() | Decimal():
            try:
                return UNKNOWN if math.isnan(value) else float(value)
            except (OverflowError, ValueError):
                return UNKNOWN
        case datetime():
            return (value.replace(tzinfo=value.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)).total_seconds()
        case date():
            return float(value.toordinal())
        case timedelta():
            return value.total_seconds()
        case UUID():
            return str(value)
        case Ref():
            return value.lineage_id
    return UNKNOWN


def _enum_value(operand: Any) -> Any:
    return operand.value if isinstance(operand, Enum) else operand


@dataclass(frozen=True)
class _Test:
    """One condition of a filter, which compares the value at a path with an operand."""

    path: tuple[str, ...]
    op: str
    operand: Any
    on_heads: bool
    """Whether `Head.values` has the value, which is so if the path leads through plain models alone."""

    def matches(self, value: Any) -> bool:
        for name in self.path:
            if not isinstance(value, Mapping):
                if is_excluded(type(value), name):  # A subclass excludes it, or the annotation names no class.
                    return False
                value = values_of(value)
            value = value.get(name, ABSENT)
        return value is not ABSENT and any(self._holds(value, operand) for operand in self._operands)

    @cached_property
    def _operands(self) -> list[Any]:
        """The forms of the operand to try. A model with `use_enum_values` holds a member's value, not the member."""
        if self.op == "one_of":
            if any(isinstance(option, Enum) for option in self.operand):
                return [self.operand, list(map(_enum_value, self.operand))]
        elif isinstance(self.operand, Enum):
            return [self.operand, self.operand.value]
        return [self.operand]

    def _holds(self, value: Any, operand: Any) -> bool:
        try:
            return bool(_TESTS[self.op](value, operand))
        except (TypeError, ArithmeticError):
            return False

    def narrowing(self) -> Iterator[Condition]:
        """Yield a condition that the head of every matching root meets, unless the store cannot help with this test."""
        field = f"values.{value_key(self.path)}"
        given = self.operand if self.op == "one_of" else [self.operand]
        operands = list(map(_approximate, given))
        if not self.on_heads or UNKNOWN in operands or (self.op == "contains" and isinstance(self.operand, Flag)):
            return
        if self.op == "contains" and isinstance(operands[0], str):
            yield AnyOf([[Where(field, "text", operands[0])], [Where(field, "eq", UNKNOWN)]])
        elif self.op in ("eq", "one_of", "contains"):
            yield Where(field, "in", [*operands, UNKNOWN])
        elif self.op in ("gt", "gte"):  # The bound is included, because different values can share an approximation.
            yield AnyOf([[Where(field, "gte", operands[0])], [Where(field, "eq", UNKNOWN)]])
        else:
            yield AnyOf([[Where(field, "lte", operands[0])], [Where(field, "eq", UNKNOWN)]])


class Filter:
    """A set of conditions on the values of a root.

    `where` maps each dotted path to the value that it must equal, or to a dict of the operators `gt`, `gte`, `lt`,
    `lte`, `one_of` and `contains`.
    """

    def __init__(self, cls: type[Entity], where: Mapping[str, Any] | None) -> None:
        if not isinstance(where, Mapping | None):
            raise Invalid(f'A filter is a dict like {{"address.zip": "19122"}}, not {short_repr(where)}')
        self._tests = [test for path, wanted in (where or {}).items() for test in _tests(cls, path, wanted)]

    @property
    def where(self) -> dict[str, Any]:
        """The conditions, in a form from which an equal filter can be made."""
        where: dict[str, Any] = {}
        for test in self._tests:
            where.setdefault(".".join(test.path), {})[test.op] = test.operand
        return where

    def matches(self, entity: Entity) -> bool:
        """Return whether an entity meets every condition."""
        return all(test.matches(entity) for test in self._tests)

    def narrowing(self) -> list[Condition]:
        """Return query conditions that the head of every matching root meets. Other heads may meet them too."""
        return [condition for test in self._tests for condition in test.narrowing()]


def _tests(cls: type[Entity], dotted: str, wanted: Any) -> Iterator[_Test]:
    """Yield the tests for one entry of a filter. Raise `Invalid` if its path or an operand does not fit the class."""
    path = tuple(str(dotted).split("."))
    on_heads = True
    options: list[Any] = [cls]

    def refused(reason: str) -> Invalid:
        return Invalid(f"Cannot filter {cls.__name__} on {dotted}: {reason}", path)

    for name in path:
        classes = [class_of(option) for option in options if option is not type(None)]
        models = subclasses_among(options, BaseModel)
        on_heads = on_heads and len(models) == len(classes)
        known = [field for each in classes if each for field in declared_fields(each) or ()]
        if name not in known and not (None in classes or subclasses_among(options, Mapping)):
            if known:
                raise refused(f"there is no {name!r}. The fields there are: {', '.join(known)}")
            raise refused(f"there is no {name!r}. The value before it has no fields")
        if any(is_excluded(model, name) for model in models):
            raise refused("filters leave out excluded fields")
        options = inside(options, name)
        if any(map(_is_left_out, options)):
            raise refused("filters leave out child entities and secrets")
    if holds_hidden(*options) and wanted not in (None, {"eq": None}):
        raise refused("it holds a secret or an excluded field. Filter on its other fields")
    if not (isinstance(wanted, Mapping) and wanted and wanted.keys() <= _TESTS.keys()):
        wanted = {"eq": wanted}
    for op, operand in wanted.items():
        if op == "one_of" and not isinstance(operand, list | tuple | set | frozenset):
            raise refused("one_of takes a list")
        try:
            if op == "one_of":
                operand = [_converted(each, options) for each in operand]
            elif op == "contains":
                operand = _converted(operand, _members(options))
            else:
                operand = _converted(operand, options)
        except ValidationError as error:
            reason = field_error_of(error, operand).reason
            if isinstance(operand, Mapping):
                reason += f". The operators are: {', '.join(list(_TESTS)[1:])}"
            raise refused(reason) from None
        yield _Test(path, op, operand, on_heads)


def _is_left_out(annotation: Any) -> bool:
    """Return whether a field of this type can hold a child entity or a secret, which filters may not test."""
    for option in alternatives(annotation):
        cls = class_of(option)
        if cls and cls is not Ref and (issubclass(cls, _LEFT_OUT) or any(map(_is_left_out, get_args(option)))):
            return True
    return False


def _members(options: list[Any]) -> list[Any]:
    """Return the types that `in` can look for in these types: dict keys, collection items, or the type itself."""
    found: list[Any] = []
    for option in options:
        if subclasses_among([option], Mapping):
            found += alternatives(*get_args(option)[:1] or [Any])
        else:
            found += inside([option], 0) or [option]
    return found


def _converted(operand: Any, options: list[Any]) -> Any:
    """Convert an operand to one of the field's types where possible, so that a date can be given as text."""
    if operand is None or type(operand) in options:
        return operand
    try:
        return TypeAdapter(_union(options)).validate_python(operand)
    except PydanticUserError:
        return operand
    except ValidationError:
        if isinstance(operand, _NUMBERS) and any(option in _NUMBERS for option in options):
            return operand  # An integer can be greater than 2.5.
    return TypeAdapter(_union(_unconstrained(*options))).validate_python(operand)


def _unconstrained(*annotations: Any, depth: int = 8) -> list[Any]:
    """Return the alternatives of these types without their constraints, which a filter's bound need not meet."""
    found: list[Any] = []
    for option in alternatives(*annotations):
        origin, arguments = get_origin(option), get_args(option)
        if origin in (list, set, frozenset, tuple, dict) and arguments and depth:  # An alias may be recursive.
            option = origin[tuple(_union(_unconstrained(each, depth=depth - 1)) for each in arguments)]
        found.append(_CONSTRAINED.get(class_of(option), option))
    return found


def _union(options: list[Any]) -> Any:
    if len(options) == 1:
        return options[0]
    return Union[tuple(options)]  # noqa: UP007
