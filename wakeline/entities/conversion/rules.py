"""Reading a Pydantic core schema, to find the validators that can convert a value."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from pydantic import EncodedBytes, EncodedStr

from wakeline.entities.classes.annotations import adapter_of, per_class
from wakeline.entities.conversion.checks import closed_over, only_checks
from wakeline.entities.values.entity import Entity, Ref
from wakeline.entities.values.pydantic_internals import whole_model_functions

Schema = dict[str, Any]
MODELS = ("model", "dataclass")
KEYS: Any = object()
"""The segment that leads from a dict to its keys."""

_SAME_VALUE = ("schema", "choices", "steps", "lax_schema", "strict_schema", "python_schema")
"""The entries of a schema that hold other schemas for the same value."""
_PARTS = ("items_schema", "keys_schema", "values_schema", "extras_schema", "fields")
_NOT_CONSTRAINTS = ("ref", "metadata", "serialization", "missing")
INNER = (*_SAME_VALUE, *_PARTS, "definitions")
_IMMUTABLE = frozenset(
    {"str", "bytes", "int", "float", "decimal", "bool", "none", "enum", "literal", "uuid", "url"}
    | {"date", "time", "datetime", "timedelta"}
)


class InField(NamedTuple):
    """A step that says which field a value was validated for, since a validator may treat each field differently."""

    name: str


def function_of(schema: Schema) -> Callable[..., Any] | None:
    """Return the app's own function in a validator's schema. Pydantic's functions leave their own output alone."""
    if not schema["type"].startswith("function-"):
        return None
    function: Callable[..., Any] = schema["function"]["function"]
    named = function.func if isinstance(function, partial) else function
    module = getattr(named, "__module__", None) or ""
    if module.partition(".")[0] in ("pydantic", "pydantic_core") or module == Ref.__module__:
        return None
    return function


def decodes_text(schema: Schema) -> bool:
    """Return whether a schema is the step of `Json[...]` or of a `Base64` type that decodes its input."""
    if schema["type"] == "function-after":
        return isinstance(getattr(schema["function"]["function"], "__self__", None), EncodedBytes | EncodedStr)
    return bool(schema["type"] == "json")


def is_converter(schema: Schema) -> bool:
    """Return whether a schema is a validator that may give another value than it gets."""
    function = function_of(schema)
    if function is None:
        return decodes_text(schema)
    return schema["type"] == "function-wrap" or not only_checks(function, is_mutable=_is_mutable(schema))


def _is_mutable(schema: Schema) -> bool:
    """Return whether a value of a schema may be one that can be edited in place."""
    if schema["type"] in _IMMUTABLE:
        return False
    inner = list(_schemas_in(schema, _SAME_VALUE))
    return not inner or any(map(_is_mutable, inner))


def _step_of(schema: Schema) -> Any:
    """Return what one layer of a schema is known by: the app's function, or else its type and constraints."""
    if function := function_of(schema):
        return identity_of_function(function)
    if schema["type"] in _IMMUTABLE:
        return repr(sorted((key, each) for key, each in schema.items() if key not in _NOT_CONSTRAINTS))
    return None


def _schemas_in(schema: Schema, entries: Iterable[str]) -> Iterator[Schema]:
    """Yield the schemas that these entries of a schema hold."""
    for entry in entries:
        held = schema.get(entry)
        if isinstance(held, dict) and type(held.get("type")) is str:
            yield held
        elif held:
            for item in held.values() if isinstance(held, dict) else held:
                inner = item[0] if type(item) is tuple else item  # A union's member may come with a label.
                if isinstance(inner, dict):
                    yield inner


class Rules:
    """The validators of one class, and of the values inside it."""

    def __init__(self, cls: type, schema: Any) -> None:
        self.cls = cls
        self.schema: Schema = schema
        self._definitions: dict[str, Schema] = {}
        pending = [self.schema]
        for each in pending:  # The loop appends to `pending`.
            if "ref" in each:
                self._definitions[each["ref"]] = each
            pending += _schemas_in(each, INNER)
        self._all = pending

    def reach(self, start: Iterable[Schema], entries: Iterable[str], stop: type | None = None) -> list[Schema]:
        """Return the schemas that `entries` lead to from `start`, leaving out the models that inherit from `stop`."""
        found: dict[int, Schema] = {}
        pending = list(start)
        for schema in pending:  # The loop appends to `pending`.
            model = self.model_under(schema)
            if id(schema) in found or (stop and model and issubclass(model, stop)):
                continue
            found[id(schema)] = schema
            if schema["type"] == "definition-ref":
                pending.append(self._definitions[schema["schema_ref"]])
            pending += _schemas_in(schema, entries)
        return list(found.values())

    def model_under(self, schema: Schema) -> type | None:
        """Return the class of a model's schema, or of the schema of a validator that is declared on a whole model."""
        inner = schema
        while inner["type"] in ("function-after", "function-wrap"):
            inner = inner["schema"]
        if inner["type"] not in MODELS:
            return None
        cls: type = inner["cls"]
        if inner is schema or schema["function"]["function"] in whole_model_functions(cls):
            return cls
        return None

    def converts_in(self, schema: Schema) -> bool:
        """Return whether anything converts a value or a part of it, child entities aside."""
        inside = self.reach([schema], (*_SAME_VALUE, *_PARTS), stop=Entity)
        models = (each["cls"] for each in inside if each["type"] in MODELS)
        return any(map(is_converter, inside)) or any(map(whole_model_functions, models))

    @cached_property
    def top(self) -> "Place":
        """The place of the class's own objects."""
        return Place(self, [self.schema])

    @cached_property
    def has_whole_model_code(self) -> bool:
        """Whether the class has a model validator or a post-init method, either of which can set any field."""
        return bool(whole_model_functions(self.cls))

    @cached_property
    def whole_model_code(self) -> frozenset[CodeType]:
        """The code of the class's model validators and post-init methods, also inside their decorators."""
        functions = whole_model_functions(self.cls)
        for each in functions:  # The loop appends to `functions`.
            wrapped = [getattr(each, "__wrapped__", None), *closed_over(each)]
            functions += [inner for inner in wrapped if isinstance(inner, FunctionType) and inner not in functions]
        return frozenset(each.__code__ for each in functions if hasattr(each, "__code__"))

    @cached_property
    def needs_guards(self) -> bool:
        """Whether validating the class's settled values in the usual way could change them."""
        return any(map(is_converter, self._all)) or self.has_any_whole_model_code

    @cached_property
    def has_any_whole_model_code(self) -> bool:
        """Whether the class or a class inside it has a model validator or a post-init method."""
        return any(whole_model_functions(each["cls"]) for each in self._all if each["type"] in MODELS)

    @cached_property
    def converts_extras(self) -> bool:
        """Whether the class gives its extra fields a type that converts them."""
        layers = self.reach([self.schema], _SAME_VALUE)
        return any(self.converts_in(each["extras_schema"]) for each in layers if "extras_schema" in each)

    @cached_property
    def reads_json_text(self) -> bool:
        """Whether the class has a `Json[...]` type at any depth."""
        return any(each["type"] == "json" for each in self._all)

    @cached_property
    def converted_fields(self) -> frozenset[str]:
        """The fields that validation can convert, in themselves or in the plain models that they hold."""
        fields = self.top.fields
        if self.has_whole_model_code:
            return frozenset(fields)
        return frozenset(name for name, schemas in fields.items() if any(map(self.converts_in, schemas)))


class Place:
    """A position in a class's values, such as the items of one list, with the schemas that apply there."""

    def __init__(self, rules: Rules, schemas: list[Schema], field: str | None = None) -> None:
        self._rules = rules
        self._field = field
        self._layers = rules.reach(schemas, _SAME_VALUE)
        self._parts: dict[Any, Place] = {}
        self._positions = max(
            (len(each["items_schema"]) for each in self._layers if each["type"] == "tuple"), default=0
        )
        self.converters = frozenset(
            identity_of_function(each["function"]["function"])
            for each in self._layers
            if is_converter(each) and each["type"] != "json"
        )
        """The functions that convert a value in this place."""
        self.takes_info = any(each["function"]["type"] == "with-info" for each in self._layers if function_of(each))
        """Whether a validator in this place can see which field it is in."""
        self.defaults = [each["default"] for each in self._layers if "default" in each]

    @cached_property
    def steps(self) -> frozenset[Any]:
        """The validators and constraints that a value in this place has been through."""
        steps = {*self.converters, *map(_step_of, self._layers), self._field and InField(self._field)}
        return frozenset(steps - {None})

    @cached_property
    def fields(self) -> dict[Any, list[Schema]]:
        """The schemas of the fields that a value in this place can have, by name."""
        found: dict[Any, list[Schema]] = {}
        for layer in self._layers:
            fields = layer.get("fields")
            if layer.get("root_model"):
                found.setdefault("root", []).append(layer["schema"])
            elif isinstance(fields, dict):
                for name, field in fields.items():
                    found.setdefault(name, []).append(field)
            elif fields and layer["type"] != "dataclass":
                for field in fields:
                    found.setdefault(field["name"], []).append(field)
        return found

    @cached_property
    def converts(self) -> bool:
        """Whether anything converts a value in this place, or a part of that value."""
        return any(map(self._rules.converts_in, self._layers))

    def part(self, segment: Any) -> "Place":
        """Return the place of one field, key or position of the value in this place."""
        is_position = type(segment) is int and segment < self._positions
        if not (is_position or segment is KEYS or (type(segment) is str and segment in self.fields)):
            segment = None  # All the other items and entries share a place.
        if segment not in self._parts:
            field = segment if type(segment) is str else self._field
            self._parts[segment] = Place(self._rules, list(self._schemas_at(segment)), field)
        return self._parts[segment]

    def _schemas_at(self, segment: Any) -> Iterator[Schema]:
        yield from self.fields.get(segment, ())
        for layer in self._layers:
            if segment is KEYS:
                yield from _schemas_in(layer, ["keys_schema"])
            elif layer["type"] == "tuple":
                items = layer["items_schema"]
                yield from items[segment : segment + 1] if type(segment) is int else items[-1:]
            else:
                yield from _schemas_in(layer, ["items_schema", "values_schema"])


def identity_of_function(function: Any) -> Any:
    """Return what a validator is known by. A class method is the same validator in each subclass."""
    if isinstance(getattr(function, "__self__", None), type):
        function = getattr(function, "__func__", function)
    if type(function).__hash__ is None:
        return id(function)
    return function


@per_class
def rules_of(cls: type) -> Rules:
    """Return the rules of a model, dataclass or named tuple."""
    return Rules(cls, adapter_of(cls).core_schema)
