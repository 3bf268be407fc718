"""Turns a call's JSON arguments into validated Python values, loading the entities and references that they name."""

import inspect
import json
from collections.abc import Generator, Iterable, Mapping
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, ValidationError

from wakeline.entities.classes.annotations import alternatives, class_of, subclasses_among
from wakeline.entities.codec.field_errors import FieldError, field_error_of, short_repr
from wakeline.entities.codec.json_keys import with_typed_keys
from wakeline.entities.codec.json_scalars import as_input, options_at, options_of
from wakeline.entities.conversion.outputs import is_shared, note_outputs, scalars_in, small_outputs
from wakeline.entities.conversion.schemas import validate_input
from wakeline.entities.conversion.small_values import literals_in
from wakeline.entities.conversion.values import fingerprint
from wakeline.entities.references import Reference, parse_reference, unescaped
from wakeline.entities.values.entity import Entity, Ref
from wakeline.entities.values.paths import Segment, python_path
from wakeline.entities.values.scalars import MASK
from wakeline.errors import Invalid, NotFound
from wakeline.registry.edit.entities import Entities
from wakeline.registry.edit.references import Handle, resolve_value
from wakeline.registry.edit.unit_of_work import UnitOfWork
from wakeline.tools.call.iterators import with_lists
from wakeline.tools.define.schemas import arguments_model
from wakeline.tools.define.tool import Tool


class BoundArguments(NamedTuple):
    """A call's arguments as Python values, both after and before validation."""

    values: dict[str, Any]
    """The validated arguments, with defaults filled in, that the tool is called with."""
    resolved: dict[str, Any]
    """The arguments that the caller gave, with entities and references resolved but not yet validated."""


async def bind(tool: Tool[..., Any], arguments: Any, unit: UnitOfWork, handles: Mapping[str, Handle]) -> BoundArguments:
    """Resolve and validate a call's JSON arguments, loading the entities that they name into `unit`.

    Raise `Invalid` for a bad argument, and `NotFound` for a key, id or reference that names nothing.
    """
    contract = tool._contract
    annotations = {parameter.name: parameter.annotation for parameter in contract.signature.given}
    usage = f"{tool.name} takes {', '.join(annotations) or 'no arguments'}"
    if not isinstance(arguments, dict):
        got = MASK if tool._secret_parameters else short_repr(arguments)
        if isinstance(arguments, str):
            got = f"text that is not valid JSON: {got}"
        raise Invalid(f"The arguments must be a JSON object, but are {got}. {usage}")
    if contract.validate:
        annotations = dict.fromkeys(arguments, Any)
    for name in arguments:
        if name not in annotations:
            raise Invalid(f"There is no argument {short_repr(name)}. {usage}", [name])
    resolver = _Resolver(unit, handles)
    try:
        resolved = {}
        for name, value in arguments.items():
            resolved[name] = await resolver.part(name, value, options_of(annotations[name]))
        if contract.validate:
            return BoundArguments(contract.validate(resolved, unit.view.visibility), resolved)
        met = unit.small_values
        met.raw = _small_among(arguments) if met.given else frozenset()
        try:
            with met.in_use():
                values = _validate(tool, resolved)
        except ValidationError as error:
            raise field_error_of(error, resolved, contract.arguments) from None
        if Iterable in tool._argument_classes or Generator in tool._argument_classes:
            values = with_lists(values)
        if contract.argument_rules.needs_guards:  # A field with the same validator takes these as they are.
            for name, field in contract.arguments.model_fields.items():
                if field.alias in resolved:
                    value, place = values[str(field.alias)], contract.argument_rules.top.part(name)
                    note_outputs(value, place)
                    met.add_given(small_outputs(value, place))
        if met.given:  # What an annotation has converted is no longer there as it was sent.
            fields = contract.arguments.model_fields.items()
            converted = {each.alias for name, each in fields if contract.argument_rules.top.part(name).converters}
            sent = [value for name, value in arguments.items() if name not in converted]
            defaults = [value for name, value in values.items() if name not in arguments]
            met.raw = _small_among([sent, defaults, literals_in(inspect.unwrap(tool.function))])
        references = {name: parse_reference(text, handles) for name, text in arguments.items() if isinstance(text, str)}
        unit.sources.passed_to(tool.function, values, references)
        return BoundArguments(values, resolved)
    except FieldError as field_error:
        where = python_path("", field_error.path).removeprefix(".")
        raise Invalid(f"{where}: {field_error.reason}", field_error.path) from None


def _small_among(values: Any) -> frozenset[Any]:
    return frozenset(fingerprint(each) for each in scalars_in(values) if is_shared(each))


def _validate(tool: Tool[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments as Pydantic validates them against the tool's annotations. Raise `ValidationError`."""
    model = tool._contract.arguments
    by_name = tool._accepts_field_names or None  # None leaves the choice to each model's own config.
    try:
        return _values_of(_validated(tool, given, by_name))
    except ValidationError as error:
        faults = _faults(error)
        try:
            model.model_validate(given, by_name=by_name, strict=False)
        except ValidationError as lax_error:
            if _faults(lax_error) == faults:  # Strictness was not the cause.
                raise error from None
    # A strict type accepts the JSON form of a date or a tuple only when it parses JSON text. So the arguments that
    # failed are validated again from text, and the others, which may hold entities, as they are.
    failed = {
        name: value for name, value in given.items() if any(path[0] == name for path, _ in faults) and _is_json(value)
    }
    others = {name: value for name, value in given.items() if name not in failed}
    parameters = tool._contract.signature.given
    failed_model = arguments_model(tool.name, [each for each in parameters if each.name in failed], {})
    others_model = arguments_model(tool.name, [each for each in parameters if each.name not in failed], {})
    values = _values_of(failed_model.model_validate_json(json.dumps(failed), by_name=by_name))
    return values | _values_of(others_model.model_validate(others, by_name=by_name))


def _validated(tool: Tool[..., Any], given: dict[str, Any], by_name: bool | None) -> BaseModel:
    """Validate arguments without converting again the entities and the referenced values among them."""
    contract = tool._contract
    if not contract.argument_rules.needs_guards:
        return contract.arguments.model_validate(given, by_name=by_name)
    arguments: BaseModel = validate_input(contract.argument_rules, given, by_name=by_name)
    return arguments


def _values_of(arguments: BaseModel) -> dict[str, Any]:
    """Return the values in a validated arguments model, keyed by the names of the tool's parameters."""
    return {str(field.alias): arguments.__dict__[name] for name, field in type(arguments).model_fields.items()}


def _faults(error: ValidationError) -> set[tuple[tuple[Segment, ...], str]]:
    """Return the path and the error type of each problem in a validation error."""
    return {(each["loc"], each["type"]) for each in error.errors()}


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True


class _Resolver:
    """A walker over JSON arguments that replaces each @reference, and each key or id of an entity, with its target."""

    def __init__(self, unit: UnitOfWork, handles: Mapping[str, Handle]) -> None:
        self.unit = unit
        self.handles = handles

    async def part(self, segment: Segment, value: Any, options: list[Any], *, stored: bool = False) -> Any:
        """Resolve the value at one key or index, adding that segment to the path of any error."""
        try:
            return await self.value(value, options, stored)
        except FieldError as field_error:
            raise field_error.at(segment) from None

    async def value(self, value: Any, options: list[Any], stored: bool) -> Any:
        """Resolve a value for which the annotation allows the types in `options`.

        `stored` says that the value came from stored data, through a reference. Its text is never read as a reference.
        """
        if isinstance(value, str) and not stored:
            if reference := parse_reference(value, self.handles):
                target = await resolve_value(self.unit, reference, self.handles)
                return await self.value(target, options, stored=True)
            value = unescaped(value, self.handles)
        if isinstance(value, str | int) and not stored:
            value = as_input(value, options)
        if type(value) is list:
            return [
                await self.part(index, item, options_at(options, index), stored=stored)
                for index, item in enumerate(value)
            ]
        entity_types = subclasses_among(options, Entity)
        others = [option for option in options if option not in entity_types and option is not type(None)]
        if type(value) is dict:
            if entity_types and not others:
                expected = entity_types[0].__name__
                raise FieldError(f"expected the key, id or @reference of a stored {expected}, got an object")
            fields = {
                key: await self.part(key, item, options_at(others, key), stored=stored) for key, item in value.items()
            }
            return fields if stored else with_typed_keys(fields, others)
        ref_types = [option for option in others if class_of(option) is Ref]
        targets = [target for ref_type in ref_types for target in get_args(ref_type)]
        entity_types += subclasses_among(alternatives(*targets), Entity)
        if entity_types and (type(value) in (str, int) or (isinstance(value, Ref) and not ref_types)):
            try:
                return await self.entity(value, entity_types)
            except NotFound:
                if type(value) not in others:  # For `Trip | str`, text that names no trip is just text.
                    raise
        return value

    async def entity(self, name: Any, types: list[type[Entity]]) -> Entity:
        """Load the entity that a key, id, `Ref` or bare handle names, trying each type in turn. Raise `NotFound`."""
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
