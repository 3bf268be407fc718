"""Validation in which a `FutureDate` may have passed. Otherwise time alone would make stored data invalid."""

from threading import Lock
from typing import Any

from pydantic_core import SchemaValidator

from wakeline.entities.annotations import adapter_of, per_class

PASSED = frozenset({"date_future", "datetime_future"})
"""Pydantic's errors for such a date."""
_building = Lock()


@per_class
def timeless_validator(cls: type) -> SchemaValidator:
    """The validator of a class, with every rule but that one."""
    models: set[Any] = set()

    def lifted(schema: Any) -> Any:
        if type(schema) is list:
            return [*map(lifted, schema)]
        if type(schema) is not dict:
            return schema
        if schema.get("type") in ("date", "datetime") and schema.get("now_op") == "future":
            return {key: item for key, item in schema.items() if key != "now_op"}
        if schema.get("type") in ("model", "dataclass") and isinstance(schema.get("cls"), type):
            models.add(schema["cls"])
        return {key: item if key == "default" else lifted(item) for key, item in schema.items()}

    schema = lifted(adapter_of(cls).core_schema)
    with _building:
        # For a class that is complete, pydantic-core passes over the schema and takes the validator that it has.
        complete = [model for model in models if vars(model).get("__pydantic_complete__")]
        try:
            for model in complete:
                model.__pydantic_complete__ = False
            return SchemaValidator(schema)
        finally:
            for model in complete:
                model.__pydantic_complete__ = True
