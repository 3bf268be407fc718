"""Arguments from Python as the JSON that a model would have given."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

from pydantic import BaseModel, RootModel, SecretBytes, SecretStr, TypeAdapter
from pydantic.fields import FieldInfo

from wakeline.entities.classes.annotations import adapter_of, alternatives, class_of, declared_fields, inside
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Encoder, FieldError, values_of
from wakeline.entities.codec.render import render
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node, map_children
from wakeline.entities.values.paths import Segment
from wakeline.limits import limits
from wakeline.records.text import plain_copy, well_formed
from wakeline.registry.registry import EntityRegistry
from wakeline.tools.define.tool import Tool


async def arguments_to_json(arguments: Mapping[str, Any], registry: EntityRegistry) -> Any:
    """JSON arguments, with each entity as a reference to its version. One with unsaved edits is committed first."""
    catalog = Catalog(open=True)
    entities: dict[str, Entity] = {}

    def stand_in(entity: Entity) -> Node:
        entities[str(id(entity))] = entity
        return Node("", str(id(entity)), {})

    try:
        encoded = Encoder(catalog, stand_in).fields(arguments)
    except FieldError as field_error:
        raise field_error.within("arguments") from None
    for entity in entities.values():
        await registry.register(entity)
    referring = map_children(encoded, lambda node: f"@{entities[node.lineage_id].ecs_id}")
    return well_formed({name: render(value, catalog) for name, value in referring.items()})


def models_to_fields(arguments: Mapping[str, Any], tool: Tool[..., Any] | None) -> dict[str, Any]:
    """Arguments with each plain model as the fields from which the tool will get an equal one.

    Raises `Invalid` for a value that would reach the tool changed.
    """
    takes = {each.name: each.annotation for each in tool._contract.signature.given} if tool else {}
    try:
        return {name: _part(name, value, alternatives(takes.get(name, Any)), 0) for name, value in arguments.items()}
    except FieldError as field_error:
        raise field_error.within("arguments") from None


def _part(segment: Segment, value: Any, options: list[Any], depth: int) -> Any:
    try:
        return _spelled(value, options, depth)
    except FieldError as field_error:
        raise field_error.at(segment) from None


def _spelled(value: Any, options: list[Any], depth: int) -> Any:
    def part(segment: Segment, item: Any) -> Any:
        return item if type(item) in (str, int, float) else _part(segment, item, inside(options, segment), depth + 1)

    if isinstance(value, SecretStr | SecretBytes):
        raise FieldError(
            'a secret cannot be an argument, since arguments are recorded. Give it with Context("key") or in an entity'
        )
    if isinstance(value, Entity) or depth > limits().max_nesting:  # The encoder refuses what is too deep.
        return value
    if isinstance(value, Mapping):
        return {key: part(key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [part(at, item) for at, item in enumerate(value)]
    if isinstance(value, set | frozenset):
        items = [part(at, item) for at, item in enumerate(value)]
        return value if all(map(operator.is_, items, value)) else items
    return value if declared_fields(type(value)) is None else _model(value, options, depth)


def _model(model: Any, options: list[Any], depth: int) -> Any:
    cls, values = type(model), values_of(model)
    classes = [each for each in map(class_of, options) if each and declared_fields(each) is not None]
    infos = cls.model_fields if isinstance(model, BaseModel) else {}
    left_out = {n for n, it in infos.items() if it.exclude or (it.exclude_if and it.exclude_if(values.get(n)))}
    if set(map(_origin, classes)).isdisjoint(cls.__mro__):  # The tool takes its JSON, which must hold no mask.
        _spelled({name: value for name, value in values.items() if name not in left_out}, [Any], depth)
        return model
    at_default = {name for name, info in infos.items() if values.get(name) == _default(info)}
    for name in sorted(left_out - at_default):
        raise FieldError("is excluded from JSON, and arguments are recorded. Pass a dict to have it shown", [name])
    if isinstance(model, RootModel):
        data = values["root"]
        spelled = _spelled(data, alternatives(infos["root"].annotation), depth + 1)
    else:
        # In a union, the defaults may be what tells the members apart.
        if isinstance(model, BaseModel) and len(classes) == 1:
            left_out |= at_default - model.model_fields_set
        data = {name: value for name, value in values.items() if name not in left_out}
        spelled = {_key(cls, name): value for name, value in _spelled(data, [cls], depth).items()}
    try:
        adapter: Any = adapter_of(classes[0]) if len(classes) == 1 else TypeAdapter(reduce(operator.or_, classes))
        again = adapter.validate_python(plain_copy(data), by_name=True, by_alias=False)
    except Exception:  # Its validators may read only what its serialisers write. If not, the call fails and says why.
        return model
    if _origin(type(again)) is not _origin(cls):
        raise FieldError(
            f"this {cls.__name__} would reach the tool as a {type(again).__name__}. Name it in the annotation"
        )
    if values_of(again) != values:
        raise FieldError(
            f"the validators of {cls.__name__} would change it by running again. Pass their input as a dict"
        )
    return spelled


def _key(cls: type, name: str) -> str:
    """What the input schema calls a field."""
    if not (
        issubclass(cls, BaseModel) and name in cls.model_fields and cls.model_config.get("validate_by_alias", True)
    ):
        return name
    alias = cls.model_fields[name].validation_alias
    return next((each for each in getattr(alias, "choices", [alias]) if isinstance(each, str)), name)


def _origin(cls: type) -> type:
    """A generic model without its arguments."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def _default(field: FieldInfo) -> Any:
    """What a field is whenever it is left out, or a value that equals no other."""
    return field.default_factory() if field.default_factory in (list, dict, set) else field.default
