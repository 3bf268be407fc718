"""Converting between a model's final answer and a value of the agent's `output_type`."""

from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from wakeline.agents.define.json_in_prose import FoundJson, find_json, stated_values
from wakeline.entities.codec.field_errors import field_error_of
from wakeline.errors import DefinitionError, Invalid
from wakeline.records.text import compact, well_formed


class AnswerFormat(NamedTuple):
    """The validator for an output type, with the instructions that ask a model to answer in that type."""

    adapter: TypeAdapter[Any]
    instructions: str
    schema: dict[str, Any]


@lru_cache(maxsize=256)
def answer_format(output_type: Any) -> AnswerFormat:
    """Return the validator and instructions for an output type. Raise `DefinitionError` if it has no JSON Schema."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(output_type)
        schema = adapter.json_schema()
    except PydanticUserError:
        raise DefinitionError(f"output_type={output_type!r} cannot be given as JSON. Use a Pydantic model") from None
    instructions = f"Give your final answer as JSON and nothing else. It must fit this JSON Schema:\n{compact(schema)}"
    return AnswerFormat(adapter, instructions, schema)


def parse_answer(output_type: Any, text: str) -> Any:
    """Return the one JSON value in a model's answer that fits the output type, validated as that type.

    Raise `Invalid` if several values fit, or if none does. The error is then that of the longest value, which is most
    likely the intended answer.
    """
    fitting: list[tuple[FoundJson, Any]] = []
    error_to_report = Invalid("The answer is not JSON")
    longest = 0
    for found in stated_values(text):
        try:
            fitting.append((found, _validated(output_type, found)))
        except ValidationError as error:
            field_error = field_error_of(error, found.value).within("answer")
            if fitting and type(found.value) is type(fitting[0][0].value):  # The value that fits may be a draft.
                raise field_error from None
            if found.length > longest:
                longest = found.length
                error_to_report = field_error
    if not fitting:
        raise error_to_report
    first, answer = fitting[0]
    if any(found.value != first.value for found, _ in fitting):
        raise Invalid("The answer has several JSON values that fit, and must have only one")
    return answer


def parse_accepted_answer(output_type: Any, text: str) -> Any:
    """Return the value of an answer that a thread has on record. Format 1 accepted the first value that fitted."""
    try:
        return parse_answer(output_type, text)
    except Invalid:
        for found in find_json(text):
            with suppress(ValidationError):
                return _validated(output_type, found)
        raise


def _validated(output_type: Any, found: FoundJson) -> Any:
    return answer_format(output_type).adapter.validate_json(compact(well_formed(found.value)))


def as_json(value: Any) -> Any:
    """Return any value as JSON for a client. Secrets are masked, and an object with no JSON form becomes `<Type>`."""
    return well_formed(to_jsonable_python(value, by_alias=False, bytes_mode="base64", fallback=_type_name))


def _type_name(value: object) -> str:
    return f"<{type(value).__name__}>"
