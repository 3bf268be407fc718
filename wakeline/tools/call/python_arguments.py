"""Turns the arguments of a call made from Python into the JSON that a model would have given."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

from pydantic import BaseModel, RootModel, SecretBytes, SecretStr, TypeAdapter
from pydantic.fields import FieldInfo

from wakeline.entities.classes.annotations import adapter_of, alternatives, class_of, declared_fields, inside
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.classes.secret_fields import is_secret
from wakeline.entities.codec.codec import Encoder, values_of
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.codec.render import render
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node, map_children
from wakeline.entities.values.paths import Segment
from wakeline.entities.values.pydantic_internals import generic_origin
from wakeline.limits import limits
from wakeline.records.text import plain_copy, well_formed
from wakeline.registry.registry import EntityRegistry
from wakeline.tools.call.secret_arguments import secret_as_json
from wakeline.tools.define.tool import Tool


async def arguments_to_json(arguments: Mapping[str, Any], registry: EntityRegistry) -> Any:
    """Return Python arguments as JSON, in which each entity is a reference to its version.

    An entity that is new or has unsaved edits is committed first.
    """
    catalog = Catalog(open=True)
    entities: dict[str, Entity] = {}

    def placeholder(entity: Entity) -> Node:
        # The entity's version is not known until it is committed, so its address stands for it until then.
        address = str(id(entity))
        entities[address] = entity
        return Node("", address, {})

    try:
        encoded = Encoder(catalog, placeholder).fields(arguments)
    except FieldError as field_error:
        raise field_error.within("arguments") from None
    for entity in entities.values():
        await registry.register(entity)
    with_references = map_children(encoded, lambda node: f"@{entities[node.lineage_id].ecs_id}")
    return well_formed({name: render(value, Visibility.of_code(catalog)) for name, value in with_references.items()})


def models_to_fields(arguments: Mapping[str, Any], tool: Tool[..., Any] | None) -> dict[str, Any]:
    """Replace each plain model in the arguments with the fields from which the tool will rebuild an equal model.

    A plain model is a model that is not an entity. Raise `Invalid` for a value that would reach the tool changed.
    """
    annotations = {}
    if tool:
        annotations = {parameter.name: parameter.annotation for parameter in tool._contract.signature.given}
    try:
        return {
            name: _convert_part(name, value, alternatives(annotations.get(name, Any)), 0)
            for name, value in arguments.items()
        }
    except FieldError as field_error:
        raise field_error.within("arguments") from None


def _convert_part(segment: Segment, value: Any, options: list[Any], depth: int) -> Any:
    """Convert the value at one key or index, adding that segment to the path of any error."""
    try:
        return _convert(value, options, depth)
    except FieldError as field_error:
        raise field_error.at(segment) from None


def _convert(value: Any, options: list[Any], depth: int) -> Any:
    """Replace the plain models in a value with their fields. `options` are the types that the tool allows for it."""

    def part(segment: Segment, item: Any) -> Any:
        if type(item) in (str, int, float):
            return item
        return _convert_part(segment, item, inside(options, segment), depth + 1)

    if isinstance(value, SecretStr | SecretBytes):
        if is_secret(options):
            return secret_as_json(value)
        raise FieldError(f"a secret cannot be an argument of another type. Annotate it as {type(value).__name__}")
    if isinstance(value, Entity) or depth > limits().max_nesting:  # The encoder refuses a value that is too deep.
        return value
    if isinstance(value, Mapping):
        return {key: part(key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [part(index, item) for index, item in enumerate(value)]
    if isinstance(value, set | frozenset):
        items = [part(index, item) for index, item in enumerate(value)]
        unchanged = all(map(operator.is_, items, value))
        return value if unchanged else items  # A set cannot hold the dicts that models become.
    if declared_fields(type(value)) is None:
        return value
    return _convert_model(value, options, depth)


def _convert_model(model: Any, options: list[Any], depth: int) -> Any:
    """Return the input from which validation rebuilds a plain model, or the model itself if its JSON is to be sent.

    Raise `FieldError` if the tool would receive another class or other values.
    """
    cls = type(model)
    values = values_of(model)
    annotated = [each for each in map(class_of, options) if each and declared_fields(each) is not None]
    fields = cls.model_fields if isinstance(model, BaseModel) else {}
    left_out = {name for name, field in fields.items() if _is_excluded(field, values.get(name))}
    if set(map(_generic_origin, annotated)).isdisjoint(cls.__mro__):
        # The tool does not ask for this class, so it gets the model's JSON. Refuse secrets, which JSON would mask.
        _convert({name: value for name, value in values.items() if name not in left_out}, [Any], depth)
        return model
    at_default = {name for name, field in fields.items() if values.get(name) == _constant_default(field)}
    if lost := left_out - at_default:
        raise FieldError("is excluded from JSON, and arguments are recorded. Pass a dict to have it shown", [min(lost)])
    if isinstance(model, RootModel):
        data = values["root"]
        converted = _convert(data, alternatives(fields["root"].annotation), depth + 1)
    else:
        # Unset defaults are left out, except in a union, where they may be all that tells the members apart.
        if isinstance(model, BaseModel) and len(annotated) == 1:
            left_out |= at_default - model.model_fields_set
        data = {name: value for name, value in values.items() if name not in left_out}
        converted = {_input_name(cls, name): value for name, value in _convert(data, [cls], depth).items()}
    try:
        rebuilt = _adapter_for(annotated).validate_python(plain_copy(data), by_name=True, by_alias=False)
    except Exception:
        # The model's validators may accept only the output of its serialisers. If not, the call fails and says why.
        return model
    if _generic_origin(type(rebuilt)) is not _generic_origin(cls):
        raise FieldError(
            f"this {cls.__name__} would reach the tool as a {type(rebuilt).__name__}. Name it in the annotation"
        )
    if values_of(rebuilt) != values:
        raise FieldError(
            f"the validators of {cls.__name__} would change it by running again. Pass their input as a dict"
        )
    return converted


def _adapter_for(classes: list[Any]) -> TypeAdapter[Any]:
    """Return a Pydantic adapter that validates the union of some classes."""
    if len(classes) == 1:
        return adapter_of(classes[0])
    return TypeAdapter(reduce(operator.or_, classes))


def _is_excluded(field: FieldInfo, value: Any) -> bool:
    """Return whether Pydantic leaves a field out of JSON when the field has this value."""
    return bool(field.exclude or (field.exclude_if and field.exclude_if(value)))


def _input_name(cls: type, name: str) -> str:
    """Return the name that a field has in the input schema: its first plain validation alias, or else its own name."""
    if not issubclass(cls, BaseModel) or name not in cls.model_fields:
        return name
    if not cls.model_config.get("validate_by_alias", True):
        return name
    alias = cls.model_fields[name].validation_alias
    for choice in getattr(alias, "choices", [alias]):
        if isinstance(choice, str):
            return choice
    return name


def _generic_origin(cls: type) -> type:
    """Return a generic model without its type arguments, as `Page` for `Page[int]`. Return other classes as given."""
    return generic_origin(cls) or cls


def _constant_default(field: FieldInfo) -> Any:
    """Return a field's default if that is always the same, and otherwise a marker that equals no real value."""
    if field.default_factory in (list, dict, set):
        return field.default_factory()
    return field.default
