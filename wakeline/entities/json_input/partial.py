"""Applying typed input, as the generated GraphQL mutations take it, to a stored entity.

Unlike plain JSON, typed input names the class of each object, and may leave out the fields that do not change.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from wakeline.entities.classes.catalog import stored_name
from wakeline.entities.codec.field_errors import FieldError, short_repr, too_deep
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.json_input.build import from_matched
from wakeline.entities.json_input.matching import MatchedJson, StoredValue
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node
from wakeline.entities.values.paths import Segment


class TypedInput(dict[str, Any]):
    """The fields that a client gave for one model, as JSON, with the model's class and an optional lineage id."""

    def __init__(self, cls: type, fields: Mapping[str, Any], implied: Mapping[str, Any], lineage_id: str | None):
        super().__init__(fields)
        self.cls = cls
        self.lineage_id = lineage_id
        self.implied = implied
        """The values of the fields that can have only one value, so that a client need not give them."""


def from_partial(given: TypedInput, node: Node | None, visibility: Visibility) -> Entity:
    """Return the stored entity `node` with the given fields replaced, or a new entity if `node` is None.

    Raise `Invalid` if the result does not pass validation.
    """
    try:
        if node and given.lineage_id not in (None, node.lineage_id):
            raise FieldError("this is not the entity that is being updated. Leave it out", ["lineage_id"])
        lineage_id = node.lineage_id if node else None
        matched = _Matcher(node, visibility).model(MatchedJson(given), given, lineage_id, certain=True)
    except FieldError as field_error:
        raise field_error.within(given.cls.__name__) from None
    except RecursionError:
        raise too_deep().within(given.cls.__name__) from None
    assert matched.cls is not None
    return from_matched(matched.cls, matched, visibility.catalog, node)


def as_plain_json(data: Any) -> Any:
    """Return typed input as JSON that also tells each object's class and lineage id, so that inputs can be compared."""
    if isinstance(data, list):
        return [as_plain_json(item) for item in data]
    if not isinstance(data, dict):
        return data
    fields = {str(name): as_plain_json(item) for name, item in data.items()}
    if isinstance(data, TypedInput):
        return fields | {"__class__": stored_name(data.cls), "__lineage__": data.lineage_id}
    return fields


def _holds_given(data: Any) -> bool:
    """Return whether some input is a typed object, or has a typed object inside its lists and dicts."""
    if type(data) is dict:
        return any(map(_holds_given, data.values()))
    if type(data) is list:
        return any(map(_holds_given, data))
    return type(data) is TypedInput


class _Matcher:
    """A matcher of typed input with a stored tree, which fills in the fields that the input leaves out.

    A match is `certain` unless its path goes through a list. In a list, only a lineage id says which item is meant.
    """

    def __init__(self, node: Node | None, visibility: Visibility) -> None:
        self._node = node
        self._visibility = visibility

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        if self._node is None:
            return {}
        hidden = self._visibility.hidden_lineages([self._node])
        return {node.lineage_id: node for node in self._node.walk() if node.lineage_id not in hidden}

    def model(self, matched: MatchedJson, given: TypedInput, lineage_id: str | None, *, certain: bool) -> MatchedJson:
        """Match one typed object. If the match is certain, fields that are left out keep their stored values."""
        cls = None if issubclass(given.cls, dict) else given.cls  # A typed dict is stored without a class.
        if cls and matched.stored and matched.stored.is_shown_as(cls):
            cls = matched.stored.content.cls  # The client cannot know of the subclass, whose fields must survive.
        if lineage_id is not None:
            node = self._nodes.get(lineage_id)
            cls = self._visibility.catalog.named(node.type) if node else None
            if cls is None or not issubclass(cls, given.cls):
                missing = f"there is no {stored_name(given.cls)} {short_repr(lineage_id)} in the entity being updated"
                raise FieldError(f"{missing}. Leave the id out to add a new one", ["lineage_id"])
            matched = MatchedJson(given, StoredValue.of(node, self._visibility))
            certain = True
        elif (matched.stored and matched.stored.content.cls is not cls) or (
            issubclass(given.cls, Entity) and not certain
        ):
            matched = MatchedJson(given)  # The input is a new object, not an edit of the stored value.
        parts = {name: MatchedJson(value) for name, value in given.implied.items()}
        if certain and matched.stored:
            parts |= {name: MatchedJson(old.shown, old) for name, old in matched.stored.fields.items()}
        parts |= {name: self._part(name, matched.part(name, data), certain=certain) for name, data in given.items()}
        matched.cls = cls
        matched.opened = parts
        return matched

    def _part(self, segment: Segment, matched: MatchedJson, *, certain: bool) -> MatchedJson:
        """Match the typed objects inside one field or item, and return that field or item."""
        try:
            if type(matched.data) is TypedInput:
                return self.model(matched, matched.data, matched.data.lineage_id, certain=certain)
            parts = matched.parts() if _holds_given(matched.data) else None
            if isinstance(parts, dict):
                matched.opened = {key: self._part(key, part, certain=certain) for key, part in parts.items()}
            elif parts:
                matched.opened = [self._part(at, part, certain=False) for at, part in enumerate(parts)]
            return matched
        except FieldError as field_error:
            raise field_error.at(segment) from None
