"""Finding JSON in a model's text, which often wraps it in prose or code fences."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_OPENING = re.compile(r'\{\s*["}]|\[\s*(?:[]["{\d-]|true|false|null)')
"""The start of a JSON object or array. It does not match brackets in prose, such as `{this}` or `[sic]`."""
_TAGS = "think|thinking|thought|reasoning"
_OPENING_TAG = re.compile(rf"<({_TAGS})>|\[THINK\]")
_CLOSING_TAG = re.compile(rf"</({_TAGS})>|\[/THINK\]")
_TAG_OR_OPENING = re.compile(
    rf"(?P<opening>{_OPENING_TAG.pattern})|(?P<closing>{_CLOSING_TAG.pattern})|\{{(?=\s*\")|\[(?=\s*\")"
)
"""The start or end of reasoning, or the start of JSON whose strings may hold such a tag."""
_CITATION = re.compile(r"\[[\d\s,-]*\]")
"""A mark such as `[1]`, `[2, 3]`, `[4-6]` or the `[ ]` of a check list."""
_NEARBY = 200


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


def without_reasoning(text: str) -> str:
    """Return a model's text without the reasoning that it wrote between tags. The opening tag is often missing."""
    if _CLOSING_TAG.search(text) and not _is_json(text):  # In JSON, the tag is a part of a string.
        text = _without_closed_reasoning(text)
    return "" if _OPENING_TAG.match(text.lstrip()) else text


def _without_closed_reasoning(text: str) -> str:
    """Leave out what stands between two tags, and all that comes before a closing tag that nothing opened."""
    kept: list[str] = []
    opened_at = None
    position = start = 0
    while mark := _TAG_OR_OPENING.search(text, position):
        position = mark.end()
        if mark["opening"]:
            opened_at = mark.start() if opened_at is None else opened_at
        elif mark["closing"]:
            if opened_at is None:
                kept.clear()
            else:
                kept.append(text[start:opened_at])
            start, opened_at = position, None
        elif found := next(find_json(text, start=mark.start()), None):
            position = mark.start() + found.length
    return "".join([*kept, text[start:]])


def stated_values(text: str) -> list[FoundJson]:
    """Return the JSON values that a model's text may be giving as its answer, which leaves out drafts and citations.

    A text that has a broken value gives nothing, since the broken value may have been the answer.
    """
    text = without_reasoning(text)
    if _is_json(text):
        return list(find_json(text))
    values = []
    open_braces = prose_start = 0
    start = _next_opening(text, 0)
    while start is not None:
        mark = _CITATION.match(text, start)
        if mark and not _is_set_apart(text, start, mark.end()):
            start = _next_opening(text, mark.end())
            continue
        found = next(find_json(text, start=start), None)
        prose = text[prose_start:start]
        open_braces = max(0, open_braces + prose.count("{") - prose.count("}"))
        if found is None or open_braces:  # After an open brace, a value is a part of something that is not quite JSON.
            return []
        values.append(found)
        prose_start = start + found.length
        start = _next_opening(text, prose_start)
    return values


def _is_set_apart(text: str, start: int, end: int) -> bool:
    """Return whether a list of numbers has a line to itself, or has several and ends the text after a colon."""
    before = text[max(0, start - _NEARBY) : start].rpartition("\n")[2].strip("` \t")
    after = text[end : end + _NEARBY]
    if before in ("", "json"):
        return not after.partition("\n")[0].strip("` \t\r")
    return before.endswith(":") and "," in text[start:end] and not after.strip("`. \r\n")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
