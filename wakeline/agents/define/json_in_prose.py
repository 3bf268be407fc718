"""Finding JSON in a model's text, which often wraps it in prose or code fences."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_OPENING = re.compile(r'\{\s*["}]|\[\s*(?:[]["{\d-]|true|false|null)')
"""The start of a JSON object or array. It does not match brackets in prose, such as `{this}` or `[sic]`."""


class FoundJson(NamedTuple):
    """A JSON value that was found in a text, with the number of characters that it took up."""

    value: Any
    length: int


def find_json(text: str, *, start: int | None = None) -> Iterator[FoundJson]:
    """Yield the whole text's value if it is JSON, and otherwise each outermost object or array in the text.

    With `start`, the first value must begin at exactly that index. The search ends at the first broken value, so that
    a fragment from inside it is never mistaken for an answer.
    """
    if start is None:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            start = _next_opening(text, 0)
        else:
            yield FoundJson(value, len(text))
            return
    while start is not None:
        try:
            value, end = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            return
        yield FoundJson(value, end - start)
        start = _next_opening(text, end)


def _next_opening(text: str, position: int) -> int | None:
    opening = _OPENING.search(text, position)
    return opening.start() if opening else None
