"""Building a validator from a class's schema in which each value meets its baseline, and each converter a `Guard`."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import ValidationError
from pydantic_core import SchemaValidator, core_schema

from wakeline.entities.classes.annotations import per_class
from wakeline.entities.conversion.guard import Guard, Step, failure_of
from wakeline.entities.conversion.rules import (
    INNER,
    MODELS,
    Place,
    Rules,
    Schema,
    decodes_text,
    function_of,
    is_converter,
    rules_of,
)
from wakeline.entities.conversion.runs import Origin, current_run, running
from wakeline.entities.conversion.values import (
    COLLECTIONS,
    Mark,
    fingerprint,
    item_baselines,
    part_baselines,
    part_of,
    parts_in,
    same,
)
from wakeline.entities.values.pydantic_internals import validator_from_schema

_FIELDS = ("model-field", "typed-dict-field", "dataclass-field", "named-tuple-field")
_MEMBERS = ("items_schema", "keys_schema", "values_schema")
_INPUT_VALIDATORS: WeakKeyDictionary[Rules, SchemaValidator] = WeakKeyDictionary()


@per_class
def guarded_validator(cls: type) -> SchemaValidator:
    """Return a class's validator for use inside `running`."""
    return validator_from_schema(guarded_schema(rules_of(cls)))


def validate_input(rules: Rules, value: Any, **settings: Any) -> Any:
    """Validate a tool's arguments or result, leaving alone the finished models and the settled values in it."""
    if rules not in _INPUT_VALIDATORS:
        _INPUT_VALIDATORS[rules] = validator_from_schema(guarded_schema(rules))
    with running(Origin.JSON, None, of_arguments=True):
        return _INPUT_VALIDATORS[rules].validate_python(value, **settings)


def guarded_schema(rules: Rules, *, whole_models: bool = True) -> Any:
    """Return a class's schema with guards. Without `whole_models`, model validators and post-init are left out."""
    return _Rewriter(rules, whole_models).schema(rules.schema, guarding=False)


def _wrapped(function: Any, schema: Any) -> Any:
    return core_schema.no_info_wrap_validator_function(function, schema)


class _Rewriter:
    """A copier of one class's schema. `guarding` says that a converter further out has changed settled values."""

    def __init__(self, rules: Rules, whole_models: bool) -> None:
        self._rules = rules
        self._whole_models = whole_models

    def schema(self, schema: Schema, guarding: bool, name: Any = None) -> Any:
        """Return the guarded form of a schema. `name` is the key under which its parent holds it."""
        kind = schema["type"]
        model = self._rules.model_under(schema)
        is_guarded = bool(function_of(schema)) and self._needs_guard(schema, guarding)
        guarding = (guarding or is_converter(schema)) and not model and not _reads_fields(schema)
        copy = {key: self._inner(item, guarding) if key in INNER else item for key, item in schema.items()}
        reference = copy.pop("ref", None)
        if kind in MODELS:
            self._adjust_model(copy, schema)
        elif model:
            copy = self._around_model(copy, model)
        elif _reads_fields(schema):
            copy = copy if self._whole_models else copy["schema"]
        elif decodes_text(schema):
            copy = _decoding(copy)
        elif is_guarded:
            copy = _with_info(Guard(schema, Place(self._rules, [schema["schema"]] if "schema" in schema else [])), copy)
        elif kind in _FIELDS:
            self._adjust_field(copy, schema, schema.get("name", name))
        elif any(key in schema for key in _MEMBERS) and self._rules.converts_in(schema):
            copy = _container(copy)
        elif "extras_schema" in schema:
            copy["extras_schema"] = _wrapped(_as_extra, copy["extras_schema"])
        return copy if reference is None else copy | {"ref": reference}

    def _needs_guard(self, schema: Schema, guarding: bool) -> bool:
        """Return whether a validator converts, or checks values in a form that they have only before conversion."""
        return (
            guarding
            or is_converter(schema)
            or (schema["type"] == "function-before" and self._rules.converts_in(schema))
        )

    def _inner(self, held: Any, guarding: bool, name: Any = None) -> Any:
        if isinstance(held, dict):
            if type(held.get("type")) is str:
                return self.schema(held, guarding, name)
            return {key: self._inner(item, guarding, key) for key, item in held.items()}
        if isinstance(held, list | tuple):
            return type(held)(self._inner(item, guarding) for item in held)
        return held

    def _adjust_model(self, copy: Schema, schema: Schema) -> None:
        copy["revalidate_instances"] = "never"  # Each object is validated against its own baselines.
        if schema["cls"] is self._rules.cls and self._rules.converted_fields:
            copy.pop("custom_init", None)  # `__init__` would call the validator that has no guards.
        if not self._whole_models:
            copy.pop("post_init", None)
        if schema.get("root_model"):
            self._adjust_field(copy, schema, "root")

    def _around_model(self, copy: Schema, model: type) -> Any:
        """Return a model validator that skips finished objects, on which Pydantic would run it once more."""
        if not self._whole_models:
            return copy["schema"]

        def unless_built(value: Any, inner: Step) -> Any:
            if model in type(value).__mro__ and value is not current_run().assigned_to:
                return value
            return inner(value)

        return _wrapped(unless_built, copy)

    def _adjust_field(self, copy: Schema, schema: Schema, name: str) -> None:
        if not self._rules.converts_in(schema["schema"]):
            return
        holder = copy["schema"] if copy["schema"]["type"] == "default" else copy
        holder["schema"] = _wrapped(partial(_as_field, name), holder["schema"])


def _reads_fields(schema: Schema) -> bool:
    """Return whether a schema is a model validator that runs before the fields are validated."""
    while schema["type"] == "function-before":
        schema = schema["schema"]
        if schema["type"] in ("model-fields", "dataclass-args"):
            return True
    return False


def _with_info(guard: Any, schema: Schema) -> Any:
    inner = schema.get("schema") or core_schema.any_schema()
    return core_schema.with_info_wrap_validator_function(guard, inner)


def _as_field(name: str, value: Any, inner: Step) -> Any:
    run = current_run()
    outer, run.model_baseline = run.model_baseline, run.baseline
    try:
        return run.against(part_of(run.baseline, name), inner, value)
    finally:
        run.model_baseline = outer


def _as_extra(value: Any, inner: Step) -> Any:
    run = current_run()
    equal = (old for _, old in parts_in(run.baseline) if same(value, old))
    return run.against(next(equal, Mark.NONE), inner, value)


def _container(schema: Schema) -> Any:
    """Return a container's schema in which each member is given its baseline. Pydantic takes the members in order."""
    for key in schema.keys() & _MEMBERS:
        give = partial(_as_member, key)
        held = schema[key]
        schema[key] = [_wrapped(give, item) for item in held] if isinstance(held, list) else _wrapped(give, held)
    return _wrapped(_as_container, schema)


def _as_container(value: Any, inner: Step) -> Any:
    run = current_run()
    outer, run.members = run.members, {}
    if isinstance(value, Mapping):
        old_keys = list(run.baseline) if isinstance(run.baseline, Mapping) else Mark.NONE
        run.members["keys_schema"] = iter(item_baselines(list(value), old_keys))
        run.members["values_schema"] = iter(_value_baselines(value, run.baseline))
    elif isinstance(value, COLLECTIONS):
        run.members["items_schema"] = iter(part_baselines(value, run.baseline))
    try:
        return inner(value)
    finally:
        run.members = outer


def _value_baselines(value: Mapping[Any, Any], baseline: Any) -> list[Any]:
    """Return the baseline of each value of a dict. A value that has only moved to another key keeps its own."""
    found = part_baselines(value, baseline)
    if isinstance(baseline, Mapping):
        gone = {fingerprint(old): old for key, old in baseline.items() if key not in value}
        for at, item in enumerate(value.values() if gone else ()):
            if found[at] is Mark.NONE:
                found[at] = gone.pop(fingerprint(item), Mark.NONE)
    return found


def _as_member(key: str, value: Any, inner: Step) -> Any:
    run = current_run()
    return run.against(next(run.members.get(key, iter(())), Mark.NONE), inner, value)


def _decoding(schema: Schema) -> Any:
    """Return the schema of `Json[...]` or of a `Base64` type that also takes the decoded value."""

    def base64(value: Any, inner: Step, info: Any) -> Any:
        run = current_run()
        if run.origin is Origin.JSON and not same(value, run.baseline) and type(value) is str:
            return schema["function"]["function"](inner(value), info)
        return inner(value)

    def json(value: Any, inner: Step, info: Any) -> Any:
        run = current_run()
        is_new = run.origin in (Origin.JSON, Origin.PYTHON) and not same(value, run.baseline)
        if not (is_new and isinstance(value, str | bytes)):
            return inner(value)
        if run.origin is Origin.PYTHON and not failure_of(inner, value):
            return inner(value)
        try:
            return inner(_JSON_TEXT.validate_python(value))
        except ValidationError:
            if failure_of(inner, value):
                raise
        return inner(value)

    return _with_info(json if schema["type"] == "json" else base64, schema)


_JSON_TEXT = SchemaValidator(core_schema.json_schema())
