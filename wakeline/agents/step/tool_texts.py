"""The definition of a tool as the model is offered it, and as the text in which that is stored."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from wakeline.agents.model.language_model import ToolSpec
from wakeline.records.requests import digest_of
from wakeline.records.text import compact, well_formed
from wakeline.tools.define.schemas import allow_references
from wakeline.tools.define.tool import Tool


class SpecWithReferences:
    """A tool's spec whose schema also accepts `@handle` references as arguments."""

    def __init__(self, original: ToolSpec) -> None:
        self.original = original
        self.name = original.name
        self.description = original.description
        self.input_schema = allow_references(original.input_schema)


class ToolText(NamedTuple):
    """A tool's definition as one line of JSON, with the digest of that line."""

    digest: str
    text: str


_texts: WeakKeyDictionary[Tool[..., Any], dict[object, ToolText]] = WeakKeyDictionary()


def original_of(spec: ToolSpec) -> ToolSpec:
    """Return the tool that a spec was made from, or else the spec itself."""
    return spec.original if isinstance(spec, SpecWithReferences) else spec


def tool_text(spec: ToolSpec) -> ToolText:
    """Return a tool's definition as text. It is worked out only once for a `Tool`, whose schema never changes."""
    tool = original_of(spec)
    known = _texts.setdefault(tool, {}) if isinstance(tool, Tool) else {}
    key = (spec is tool, spec.name, spec.description)
    if key not in known:
        definition = {"name": spec.name, "description": spec.description, "arguments": spec.input_schema}
        text = well_formed(compact(definition))
        known[key] = ToolText(digest_of(text), text)
    return known[key]
