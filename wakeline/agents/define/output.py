"""A final answer as a value of the agent's `output_type`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from wakeline.entities.codec.validation import field_error_of
from wakeline.errors import DefinitionError, Invalid
from wakeline.records.text import compact, well_formed

_OPENING = re.compile(r'\{\s*["}]|\[\s*(?:[]["{\d-]|true|false|null)')


@lru_cache(maxsize=256)
def adapter_for(output_type: Any) -> tuple[TypeAdapter[Any], str]:
    """What validates an answer, and the instructions that ask for one. Raises `DefinitionError`."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(output_type)
        schema = compact(adapter.json_schema())
    except PydanticUserError:
        raise DefinitionError(f"output_type={output_type!r} cannot be given as JSON. Use a Pydantic model") from None
    return adapter, f"Give your final answer as JSON and nothing else. It must fit this JSON Schema:\n{schema}"


def parsed(output_type: Any, text: str) -> Any:
    """The value in an answer: the first JSON in it that fits. Raises `Invalid`."""
    field_errors = []
    for size, data in _json_in(text):
        try:
            return adapter_for(output_type)[0].validate_json(compact(well_formed(data)))
        except ValidationError as error:
            field_errors.append((size, field_error_of(error, data).within("answer")))
    raise (
        max(field_errors, key=lambda field_error: field_error[0])[1]
        if field_errors
        else Invalid("The answer is not JSON")
    )


def _json_in(text: str) -> Iterator[tuple[int, Any]]:
    """The outermost JSON values with their lengths. Models wrap them in prose and code fences."""
    with suppress(ValueError, RecursionError):
        yield len(text), json.loads(text)
        return
    end = 0
    with suppress(ValueError, RecursionError):  # What lies inside broken JSON is not the answer.
        while opening := _OPENING.search(text, end):
            data, end = json.JSONDecoder().raw_decode(text, opening.start())
            yield end - opening.start(), data


def as_json(value: Any) -> Any:
    """Any value as a client may see it: secrets are masked, and what JSON cannot hold stands as its type's name."""
    return well_formed(
        to_jsonable_python(value, by_alias=False, bytes_mode="base64", fallback=lambda it: f"<{type(it).__name__}>")
    )
