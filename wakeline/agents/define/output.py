"""Converting between a model's final answer and a value of the agent's `output_type`."""

from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from wakeline.agents.define.json_in_prose import find_json
from wakeline.entities.codec.field_errors import field_error_of
from wakeline.errors import DefinitionError, Invalid
from wakeline.records.text import compact, well_formed


class AnswerFormat(NamedTuple):
    """The validator for an output type, with the instructions that ask a model to answer in that type."""

    adapter: TypeAdapter[Any]
    instructions: str


@lru_cache(maxsize=256)
def answer_format(output_type: Any) -> AnswerFormat:
    """Return the validator and instructions for an output type. Raise `DefinitionError` if it has no JSON Schema."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(output_type)
        schema = compact(adapter.json_schema())
    except PydanticUserError:
        raise DefinitionError(f"output_type={output_type!r} cannot be given as JSON. Use a Pydantic model") from None
    instructions = f"Give your final answer as JSON and nothing else. It must fit this JSON Schema:\n{schema}"
    return AnswerFormat(adapter, instructions)


def parse_answer(output_type: Any, text: str) -> Any:
    """Return the first JSON value in a model's answer that fits the output type, validated as that type.

    If no value fits, raise `Invalid` with the error of the longest value, which is most likely the intended answer.
    """
    error_to_report = Invalid("The answer is not JSON")
    longest = 0
    for found in find_json(text):
        try:
            return answer_format(output_type).adapter.validate_json(compact(well_formed(found.value)))
        except ValidationError as error:
            if found.length > longest:
                longest = found.length
                error_to_report = field_error_of(error, found.value).within("answer")
    raise error_to_report


def as_json(value: Any) -> Any:
    """Return any value as JSON for a client. Secrets are masked, and an object with no JSON form becomes `<Type>`."""
    return well_formed(to_jsonable_python(value, by_alias=False, bytes_mode="base64", fallback=_type_name))


def _type_name(value: object) -> str:
    return f"<{type(value).__name__}>"
