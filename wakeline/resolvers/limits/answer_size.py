"""Stopping an answer that grows past the size limits while it is being built."""

from typing import Any

import pydantic_core
from pydantic_core import PydanticSerializationError
from strawberry.schema.schema import StrawberryGraphQLCoreExecutionContext

from wakeline.limits import limits, require_within


class CountingExecutor(StrawberryGraphQLCoreExecutionContext):
    """A GraphQL executor that counts an answer's objects and bytes, and raises `LimitExceeded` past the limits.

    Each event of a subscription is counted afresh.
    """

    _objects = _bytes = 0

    def complete_object_value(self, *arguments: Any, **options: Any) -> Any:
        self._objects += 1
        if self._objects > limits().max_answer_objects or self._bytes > limits().max_answer_bytes:
            self._refuse()
        return super().complete_object_value(*arguments, **options)

    def complete_leaf_value(self, return_type: Any, result: Any) -> Any:  # type: ignore[override]
        value = super().complete_leaf_value(return_type, result)
        if isinstance(value, str | list | dict):  # Other values are small, so the limit on objects bounds them.
            self._bytes += _size(value)
            if self._bytes > limits().max_answer_bytes:
                self._refuse()
        return value

    def _refuse(self) -> None:
        require_within("max_answer_objects", self._objects, "The answer has reached {} objects", "Ask for less")
        require_within("max_answer_bytes", self._bytes, "The answer has reached {} bytes", "Ask for smaller pages")


def _size(value: Any) -> int:
    """Return about how many bytes a value takes as JSON."""
    if isinstance(value, str) and value.isascii():
        return len(value)
    try:
        return len(pydantic_core.to_json(value))
    except PydanticSerializationError:  # The value holds half of a surrogate pair.
        return len(repr(value))
