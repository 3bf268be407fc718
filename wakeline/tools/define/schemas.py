"""Builds the JSON Schemas that describe a tool to models and clients, from its annotations and docstring."""

import inspect
import re
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from wakeline.entities.classes.catalog import special_fields
from wakeline.entities.values.entity import Entity
from wakeline.tools.injection import Parameter

_STYLES = {
    "google": re.compile(r"^(Args|Arguments|Parameters):$", re.MULTILINE),
    "sphinx": re.compile(r"^:param ", re.MULTILINE),
    "numpy": re.compile(r"^Parameters\n-+$", re.MULTILINE),
}
_REFERENCE = {"type": "string", "pattern": "^@.+$"}


def split_docstring(docstring: str | None) -> tuple[str | None, dict[str, str]]:
    """Split a Google, Sphinx or NumPy docstring into the tool's description and each parameter's description."""
    text = inspect.cleandoc(docstring or "")
    styles: list[Any] = [style for style, pattern in _STYLES.items() if pattern.search(text)]
    if not styles:
        return text or None, {}
    import griffe  # Slow to import, and most docstrings do without.

    paragraphs = []
    descriptions = {}
    for section in griffe.Docstring(text).parse(styles[0], warnings=False):
        if section.kind == "text":
            paragraphs.append(section.value)
        elif section.kind == "parameters":
            for parameter in section.value:
                descriptions[parameter.name] = parameter.description
    return "\n\n".join(paragraphs) or None, descriptions


def arguments_model(name: str, parameters: list[Parameter], descriptions: dict[str, str]) -> type[BaseModel]:
    """Return a Pydantic model that validates a tool's arguments.

    Each parameter's name is only the alias of its field, so that `json` or `copy` does not clash with `BaseModel`.
    """
    fields: dict[str, Any] = {}
    for number, parameter in enumerate(parameters):
        settings: dict[str, Any] = {"alias": parameter.name}
        if parameter.name in descriptions:
            settings["description"] = descriptions[parameter.name]
        annotation = parameter.annotation
        annotated = Annotated[annotation, Field(**settings)]  # type: ignore[valid-type]
        default = parameter.default if parameter.has_default else ...
        fields[f"argument_{number}"] = annotated, default
    return create_model(name, __config__=ConfigDict(extra="forbid"), **fields)


class _UntitledSchema(GenerateJsonSchema):
    """A JSON Schema generator that gives fields no titles, which would only repeat their names and cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _ArgumentsSchema(_UntitledSchema):
    """A JSON Schema generator that describes an entity as the string that names it: a key, an id or an @reference."""

    _entities: dict[str, type[Entity]] = {}
    """The entity classes among Pydantic's shared definitions, by the `ref` that points to each."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        cls = self._entities.get(schema.get("schema_ref")) or _entity_class(schema)
        if cls is None:
            return super().generate_inner(schema)
        key = special_fields(cls).key
        ways = f"its {key}, its id" if key else "its id"
        return {"type": "string", "description": f"{cls.__name__}: {ways} or an @reference"}

    def definitions_schema(self, schema: core_schema.DefinitionsSchema) -> JsonSchemaValue:
        definitions: list[Any] = schema["definitions"]
        self._entities = {}
        for definition in definitions:
            if cls := _entity_class(definition):
                self._entities[definition["ref"]] = cls
        return super().definitions_schema(schema)


def _entity_class(schema: Any) -> type[Entity] | None:
    """Return the entity class that a Pydantic core schema validates, or None if it validates anything else."""
    while schema.get("type") in ("function-after", "function-before", "function-wrap"):  # Model validators wrap it.
        schema = schema["schema"]
    if schema.get("type") != "model":
        return None
    cls: type = schema["cls"]
    return cls if issubclass(cls, Entity) else None


def input_schema(model: type[BaseModel]) -> dict[str, Any]:
    """Return the JSON Schema of a tool's arguments. An entity appears in it as a string that names the entity."""
    schema = model.model_json_schema(schema_generator=_ArgumentsSchema)
    return {key: value for key, value in schema.items() if key != "title"}


def output_schema(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    """Return the JSON Schema of a tool's result."""
    return adapter.json_schema(mode="serialization", by_alias=False, schema_generator=_UntitledSchema)


def allow_references(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of an input schema in which any value may also be an @reference string.

    Some providers force a model's output to fit the schema, and would otherwise forbid a reference to a number or list.
    """
    return dict(_allow_references_inside(schema))


def _allow_references_inside(schema: Any) -> Any:
    """Return a copy of a JSON Schema whose properties and items may be references, though the value itself may not."""
    if not isinstance(schema, dict):
        return schema
    changed = dict(schema)
    for key in ("items", "additionalProperties"):
        if key in schema:
            changed[key] = _allow_reference(schema[key])
    for key in ("anyOf", "oneOf"):
        if key in schema:
            changed[key] = [_allow_references_inside(option) for option in schema[key]]
    if "properties" in schema:
        changed["properties"] = {name: _allow_reference(part) for name, part in schema["properties"].items()}
    if "$defs" in schema:
        changed["$defs"] = {name: _allow_references_inside(part) for name, part in schema["$defs"].items()}
    return changed


def _allow_reference(schema: Any) -> Any:
    """Return a copy of a JSON Schema that accepts a reference in place of the value, or of any part of the value."""
    if not isinstance(schema, dict):
        return schema
    notes = {key: schema[key] for key in ("description", "default") if key in schema}
    rules = _allow_references_inside({key: part for key, part in schema.items() if key not in notes})
    options = rules["anyOf"] if rules.keys() == {"anyOf"} else [rules]
    if not rules or {"type": "string"} in options:  # Any string fits already.
        return rules | notes
    return {"anyOf": [*options, _REFERENCE]} | notes
