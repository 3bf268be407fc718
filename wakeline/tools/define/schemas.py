"""What a model and a client are told about a tool, from its annotations and docstring."""

import inspect
import re
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from wakeline.entities.classes.catalog import plan_of
from wakeline.entities.values.entity import Entity
from wakeline.tools.injection import Parameter

_STYLES = {
    "google": re.compile(r"^(Args|Arguments|Parameters):$", re.MULTILINE),
    "sphinx": re.compile(r"^:param ", re.MULTILINE),
    "numpy": re.compile(r"^Parameters\n-+$", re.MULTILINE),
}
_REFERENCE = {"type": "string", "pattern": "^@.+$"}


def split_docstring(docstring: str | None) -> tuple[str | None, dict[str, str]]:
    """A tool's description, and those of its parameters in Google, Sphinx or NumPy style."""
    text = inspect.cleandoc(docstring or "")
    style: Any = next((name for name, sign in _STYLES.items() if sign.search(text)), None)
    if style is None:
        return text or None, {}
    import griffe  # Slow to import, and most docstrings do without.

    sections = griffe.Docstring(text).parse(style, warnings=False)
    prose = "\n\n".join(section.value for section in sections if section.kind == "text")
    listed = (each for section in sections if section.kind == "parameters" for each in section.value)
    return prose or None, {each.name: each.description for each in listed}


def arguments_model(name: str, parameters: list[Parameter], descriptions: dict[str, str]) -> type[BaseModel]:
    """A model of a tool's arguments. They go by alias, so that one may be called `json` or `copy`."""
    fields: dict[str, Any] = {}
    for number, (parameter, annotation, default) in enumerate(parameters):
        described: dict[str, Any] = {"description": descriptions[parameter]} if parameter in descriptions else {}
        annotated = Annotated[annotation, Field(alias=parameter, **described)]  # type: ignore[valid-type]
        fields[f"argument_{number}"] = annotated, ... if default is inspect.Parameter.empty else default
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # A title only repeats the name, at a cost in tokens.


class _Arguments(_Untitled):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        target = self._entities.get(schema.get("schema_ref")) or _entity_class(schema)
        if target is None:
            return super().generate_inner(schema)
        key = plan_of(target).key
        ways = f"its {key}, its id" if key else "its id"
        return {"type": "string", "description": f"{target.__name__}: {ways} or an @reference"}

    def definitions_schema(self, schema: core_schema.DefinitionsSchema) -> JsonSchemaValue:
        definitions: list[Any] = schema["definitions"]
        self._entities = {each["ref"]: cls for each in definitions if (cls := _entity_class(each))}
        return super().definitions_schema(schema)

    _entities: dict[str, type[Entity]] = {}


def _entity_class(schema: Any) -> type[Entity] | None:
    while schema.get("type") in ("function-after", "function-before", "function-wrap"):  # Its model validators.
        schema = schema["schema"]
    cls = schema.get("cls") if schema.get("type") == "model" else None
    return cls if cls and issubclass(cls, Entity) else None


def input_schema(model: type[BaseModel]) -> dict[str, Any]:
    """The JSON Schema of a tool's arguments, in which an entity is the string that names it."""
    schema = model.model_json_schema(schema_generator=_Arguments)
    return {key: value for key, value in schema.items() if key != "title"}


def output_schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    """The JSON Schema of a tool's result."""
    return adapter.json_schema(mode="serialization", by_alias=False, schema_generator=_Untitled)


def admitting_references(schema: dict[str, Any]) -> dict[str, Any]:
    """An input schema in which any value may be a reference, for providers that hold a model to the schema."""

    def inner(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        changed = {key: value(schema[key]) for key in ("items", "additionalProperties") if key in schema}
        changed |= {key: [*map(inner, schema[key])] for key in ("anyOf", "oneOf") if key in schema}
        for key, each in (("properties", value), ("$defs", inner)):
            changed |= {key: {name: each(part) for name, part in schema[key].items()}} if key in schema else {}
        return schema | changed

    def value(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        notes = {key: schema[key] for key in ("description", "default") if key in schema}
        rest = inner({key: part for key, part in schema.items() if key not in notes})
        options = rest["anyOf"] if rest.keys() == {"anyOf"} else [rest]
        return (rest if not rest or {"type": "string"} in options else {"anyOf": [*options, _REFERENCE]}) | notes

    return dict(inner(schema))
