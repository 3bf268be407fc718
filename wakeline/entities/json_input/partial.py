"""Typed input laid over a stored entity. Unlike plain JSON it names each object's class, and may leave fields out."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from wakeline.entities.classes.catalog import Catalog, stored_name
from wakeline.entities.codec.codec import FieldError, too_deep
from wakeline.entities.codec.validation import short_repr
from wakeline.entities.json_input.build import grafted
from wakeline.entities.json_input.matching import Paired, Stored
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node
from wakeline.entities.values.paths import Segment


class Given(dict[str, Any]):
    """Some fields of a model, as JSON."""

    def __init__(self, cls: type, fields: Mapping[str, Any], implied: Mapping[str, Any], lineage_id: str | None):
        super().__init__(fields)
        self.cls, self.lineage_id = cls, lineage_id
        self.implied = implied
        """The fields that can have only one value, which a client need not give."""


def overlaid(given: Given, node: Node | None, catalog: Catalog) -> Entity:
    """A validated entity: a new one, or a stored one with the given fields replaced. Raises `Invalid`."""
    try:
        if node and given.lineage_id not in (None, node.lineage_id):
            raise FieldError("this is not the entity that is being updated. Leave it out", ["lineage_id"])
        paired = _Overlay(node, catalog).model(Paired(given), given, node.lineage_id if node else None, sure=True)
    except FieldError as field_error:
        raise field_error.within(given.cls.__name__) from None
    except RecursionError:
        raise too_deep().within(given.cls.__name__) from None
    assert paired.cls is not None
    return grafted(paired.cls, paired, catalog, node)


def _holds_given(data: Any) -> bool:
    if type(data) in (dict, list):
        return any(map(_holds_given, data.values() if type(data) is dict else data))
    return type(data) is Given


class _Overlay:
    """A pairing is `sure` unless it goes through a list, where only a lineage says which item is meant."""

    def __init__(self, node: Node | None, catalog: Catalog) -> None:
        self._node, self._catalog = node, catalog

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        return {each.lineage_id: each for each in self._node.walk()} if self._node else {}

    def model(self, paired: Paired, given: Given, lineage_id: str | None, *, sure: bool) -> Paired:
        cls = None if issubclass(given.cls, dict) else given.cls
        if lineage_id is not None:
            node = self._nodes.get(lineage_id)
            cls = self._catalog.named(node.type) if node else None
            if cls is None or not issubclass(cls, given.cls):
                missing = f"there is no {stored_name(given.cls)} {short_repr(lineage_id)} in the entity being updated"
                raise FieldError(f"{missing}. Leave the id out to add a new one", ["lineage_id"])
            paired, sure = Paired(given, Stored.of(node, self._catalog)), True
        elif (paired.stored and paired.stored.content.cls is not cls) or (issubclass(given.cls, Entity) and not sure):
            paired = Paired(given)
        parts = {name: Paired(value) for name, value in given.implied.items()}
        if sure and paired.stored:
            parts |= {name: Paired(old.shown, old) for name, old in paired.stored.fields.items()}
        parts |= {name: self._part(name, paired.part(name, data), sure=sure) for name, data in given.items()}
        paired.cls, paired.opened = cls, parts
        return paired

    def _part(self, segment: Segment, paired: Paired, *, sure: bool) -> Paired:
        try:
            if type(paired.data) is Given:
                return self.model(paired, paired.data, paired.data.lineage_id, sure=sure)
            parts = paired.parts() if _holds_given(paired.data) else None
            if isinstance(parts, dict):
                paired.opened = {key: self._part(key, part, sure=sure) for key, part in parts.items()}
            elif parts:
                paired.opened = [self._part(at, part, sure=False) for at, part in enumerate(parts)]
            return paired
        except FieldError as field_error:
            raise field_error.at(segment) from None
