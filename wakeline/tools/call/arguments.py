"""A call's JSON arguments as validated Python values, with references and entities resolved."""

import json
from collections.abc import Generator, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, ValidationError

from wakeline.entities.classes.annotations import alternatives, class_of, subclasses_among
from wakeline.entities.codec.codec import FieldError
from wakeline.entities.codec.json_scalars import as_input, options_at, options_of
from wakeline.entities.codec.validation import field_error_of, short_repr
from wakeline.entities.references import Reference, parse_reference, unescaped
from wakeline.entities.values.entity import Entity, Ref
from wakeline.entities.values.paths import Segment, spelled
from wakeline.errors import Invalid, NotFound
from wakeline.registry.edit.references import Handle, resolve_value
from wakeline.registry.edit.unit_of_work import Entities, UnitOfWork
from wakeline.tools.define.narrowing import with_lists
from wakeline.tools.define.schemas import arguments_model
from wakeline.tools.define.tool import Tool


class Bound(NamedTuple):
    """A call's arguments in Python."""

    values: dict[str, Any]
    """What the tool is called with."""
    resolved: dict[str, Any]
    """Those that were given, before they were validated."""


async def bind(tool: Tool[..., Any], arguments: Any, unit: UnitOfWork, handles: Mapping[str, Handle]) -> Bound:
    """The arguments for a tool. Raises `Invalid`, or `NotFound` for something that names nothing."""
    contract = tool._contract
    annotations = {parameter.name: parameter.annotation for parameter in contract.signature.given}
    takes = f"{tool.name} takes {', '.join(annotations) or 'no arguments'}"
    if not isinstance(arguments, dict):
        got = (
            f"text that is not valid JSON: {short_repr(arguments)}"
            if isinstance(arguments, str)
            else short_repr(arguments)
        )
        raise Invalid(f"The arguments must be a JSON object, but are {got}. {takes}")
    if contract.validate:
        annotations = dict.fromkeys(arguments, Any)
    for unknown in arguments.keys() - annotations.keys():
        raise Invalid(f"There is no argument {short_repr(unknown)}. {takes}", [unknown])
    binder = _Binder(unit, handles)
    try:
        given = {
            name: await binder.part(name, value, options_of(annotations[name])) for name, value in arguments.items()
        }
        if contract.validate:
            return Bound(contract.validate(given), given)
        try:
            values = _validated(tool, given)
        except ValidationError as error:
            raise field_error_of(error, given) from None
        is_lazy = Iterable in tool._taken or Generator in tool._taken
        return Bound(with_lists(values) if is_lazy else values, given)
    except FieldError as field_error:
        raise Invalid(
            f"{spelled('', field_error.path).removeprefix('.')}: {field_error.reason}", field_error.path
        ) from None


def _validated(tool: Tool[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    parameters, model = tool._contract.signature.given, tool._contract.arguments
    by_name = tool._takes_names or None
    try:
        return _values_of(model.model_validate(given, by_name=by_name))
    except ValidationError as error:
        faults = _faults(error)
        try:
            model.model_validate(given, by_name=by_name, strict=False)
        except ValidationError as lax:
            if _faults(lax) == faults:
                raise error from None
    # A strict type takes a date or a tuple in the form that JSON has for it, but only from JSON text.
    texts = {name: given[name] for name in given if any(at[0] == name for at, _ in faults) and _is_json(given[name])}
    from_text = arguments_model(tool.name, [each for each in parameters if each.name in texts], {})
    others = arguments_model(tool.name, [each for each in parameters if each.name not in texts], {})
    rest = {name: value for name, value in given.items() if name not in texts}
    values = _values_of(from_text.model_validate_json(json.dumps(texts), by_name=by_name))
    return values | _values_of(others.model_validate(rest, by_name=by_name))


def _values_of(arguments: BaseModel) -> dict[str, Any]:
    return {str(field.alias): arguments.__dict__[name] for name, field in type(arguments).model_fields.items()}


def _faults(error: ValidationError) -> set[tuple[tuple[Segment, ...], str]]:
    return {(each["loc"], each["type"]) for each in error.errors()}


def _is_json(value: Any) -> bool:
    with suppress(TypeError, ValueError):
        return bool(json.dumps(value))
    return False


class _Binder:
    def __init__(self, unit: UnitOfWork, handles: Mapping[str, Handle]) -> None:
        self.unit, self.handles = unit, handles

    async def part(self, segment: Segment, value: Any, options: list[Any], *, stored: bool = False) -> Any:
        try:
            return await self.value(value, options, stored)
        except FieldError as field_error:
            raise field_error.at(segment) from None

    async def value(self, value: Any, options: list[Any], stored: bool) -> Any:
        """A `stored` value came through a reference, and text in it is never taken for another."""
        if isinstance(value, str) and not stored:
            if reference := parse_reference(value, self.handles):
                return await self.value(await resolve_value(self.unit, reference, self.handles), options, True)
            value = unescaped(value, self.handles)
        if isinstance(value, str | int) and not stored:
            value = as_input(value, options)
        if type(value) is list:
            return [await self.part(at, item, options_at(options, at), stored=stored) for at, item in enumerate(value)]
        types = subclasses_among(options, Entity)
        others = [option for option in options if option not in types and option is not type(None)]
        if type(value) is dict:
            if types and not others:
                raise FieldError(f"expected the key, id or @reference of a stored {types[0].__name__}, got an object")
            return {
                key: await self.part(key, item, options_at(others, key), stored=stored) for key, item in value.items()
            }
        links = [option for option in others if class_of(option) is Ref]
        types += subclasses_among(alternatives(*(each for link in links for each in get_args(link))), Entity)
        if types and (type(value) in (str, int) or (isinstance(value, Ref) and not links)):
            try:
                return await self.entity(value, types)
            except NotFound:
                if type(value) not in others:
                    raise
        return value

    async def entity(self, name: Any, types: list[type[Entity]]) -> Entity:
        failures = []
        for cls in types:
            try:
                return await Entities(self.unit).get(cls, name)
            except NotFound as failure:
                failures.append(failure)
        if name in self.handles:  # Models drop the @ now and then.
            entity: Entity = await resolve_value(self.unit, Reference(name), self.handles)
            return entity
        raise failures[0]
