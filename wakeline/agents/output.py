"""A final answer as a value of the agent's `output_type`."""

import json
import re
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from wakeline.agents.prompts import compact
from wakeline.entities.validation import misfit_of
from wakeline.errors import DefinitionError, Invalid
from wakeline.records.text import well_formed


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
    """The value in an answer. Raises `Invalid`."""
    try:
        try:
            data = json.loads(text)
        except ValueError:  # Models wrap JSON in prose and code fences.
            start = re.search(r"[{\[]", text)
            data = json.JSONDecoder().raw_decode(text, start.start() if start else 0)[0]
    except (ValueError, RecursionError):
        raise Invalid("The answer is not JSON") from None
    try:
        return adapter_for(output_type)[0].validate_json(compact(well_formed(data)))
    except ValidationError as error:
        raise misfit_of(error, data).within("answer") from None


def as_json(value: Any) -> Any:
    """Any value as a client may see it: secrets are masked, and what JSON cannot hold stands as its type's name."""
    return well_formed(
        to_jsonable_python(value, by_alias=False, bytes_mode="base64", fallback=lambda it: f"<{type(it).__name__}>")
    )
