"""Validation in which a `FutureDate` may have passed. Otherwise time alone would make stored data invalid."""

from typing import Any

from pydantic_core import SchemaValidator

from wakeline.entities.classes.annotations import adapter_of, per_class

PASSED = frozenset({"date_future", "datetime_future"})
"""Pydantic's errors for such a date."""


@per_class
def timeless_validator(cls: type) -> SchemaValidator:
    """The validator of a class, with every rule but that one."""

    def lifted(schema: Any) -> Any:
        if type(schema) is list:
            return [*map(lifted, schema)]
        if type(schema) is not dict:
            return schema
        if schema.get("type") in ("date", "datetime") and schema.get("now_op") == "future":
            return {key: item for key, item in schema.items() if key != "now_op"}
        return {key: item if key == "default" else lifted(item) for key, item in schema.items()}

    # Otherwise pydantic-core passes over the schema of a model, and takes the validator that its class has.
    return SchemaValidator(lifted(adapter_of(cls).core_schema), _use_prebuilt=False)
