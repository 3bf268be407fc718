"""Repeats on the server's objects the edits that a tool made in a worker.

A worker may be hostile. It can change only the entities that it was given, name only the app's classes, and keep only
ids that nothing else has. The worker converts the new values, and the commit checks them all again.
"""

import copy
from collections import Counter
from typing import Any

from wakeline.entities.classes.annotations import declared_fields
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder, put_fields
from wakeline.entities.conversion.notes import Notes, set_notes
from wakeline.entities.conversion.rules import rules_of
from wakeline.entities.values.entity import Entity, Identity, identity_of, new_id, with_identity
from wakeline.entities.values.node import Value
from wakeline.errors import Invalid, LimitExceeded
from wakeline.registry.read.view import View
from wakeline.tools.isolation.wire import ENTITY_TAG, MAX_REPLY_BYTES, Call, EntityState, Reply

Ids = tuple[str, str]
"""An entity's lineage id and version id."""


async def apply_edits(call: Call, reply: Reply, view: View) -> Any:
    """Edit the call's entities as the worker's reply describes, and return the tool's decoded result."""
    given = {(each.lineage_id, each.ecs_id): each for each in call.entities}
    claimed = {(state.lineage_id, state.ecs_id) for state in reply.entities} - given.keys()
    catalog = _ReplyCatalog(call.classes, view.catalog)
    decoder = _ReplyDecoder(catalog, call.entities, given, await _grant_ids(claimed, view))
    for state in reply.entities:
        decoder.apply(state)
    return decoder.value(reply.result)


async def _grant_ids(claimed: set[Ids], view: View) -> dict[Ids, Ids]:
    """Map the ids that a worker claims for its new entities to the ids that those entities get.

    An entity keeps the ids that the tool saw, unless one is in use already. Then it gets new ids, so that a worker
    cannot write over another entity.
    """
    if not claimed:
        return {}
    uses = Counter(id for ids in claimed for id in ids)
    stored_lineages = await view.locate(dict.fromkeys(uses))
    stored_versions = await view.loader.load(view.tenant, list(uses))
    uses.update([*stored_lineages, *stored_versions])
    granted = {}
    for ids in claimed:
        if all(uses[id] == 1 for id in ids):
            granted[ids] = ids
        else:
            granted[ids] = new_id(), new_id()
    return granted


class _ReplyCatalog(Catalog):
    """The classes that a worker's reply may name: first the classes in the tool's signature, then the app's.

    The worker builds its catalog from the same signature, so both sides give those classes the same names.
    """

    def __init__(self, classes: list[type], app: Catalog) -> None:
        super().__init__(classes, open=True)
        self._app = app

    def named(self, name: str) -> Any:
        if cls := super().named(name) or self._app.named(name):
            return cls
        raise Invalid(f"An isolated tool cannot give a {name[:100]} unless its annotations name that class. Add it")


class _ReplyDecoder(Decoder):
    """A decoder that turns the entity states in a worker's reply into objects on the server."""

    def __init__(self, catalog: Catalog, sent: list[Entity], given: dict[Ids, Entity], granted: dict[Ids, Ids]) -> None:
        super().__init__(catalog)
        self._sent_by_number = dict(enumerate(sent))
        self._sent_by_ids = given
        self._granted = granted
        self._sent_nodes = {each.ecs_id: identity_of(each).node for each in sent}
        self._decoded: dict[int, Entity] = {}
        # An entity that appears in many positions is stored once for each, so a short reply could stand for a huge
        # tree. These count how large the repeats would be.
        self._tree_sizes: dict[int, int] = {}
        self._used_numbers: set[int] = set()
        self._current_size = 0
        self._repeated_size = 0

    def apply(self, state: EntityState) -> None:
        """Update or create the entity that a state describes. The states of its children must be applied first."""
        if state.number in self._decoded:
            raise ValueError(f"Entity {state.number} is there twice")
        self._current_size = len(str(state))
        fields = {name: self.value(value) for name, value in state.fields.items()}
        ids = state.lineage_id, state.ecs_id
        if state.number in self._sent_by_number:
            entity = _replace_fields(self._sent_by_number[state.number], fields)
        elif ids in self._sent_by_ids:  # The tool made a copy of an entity that it was given.
            entity = _replace_fields(copy.copy(self._sent_by_ids[ids]), fields)
        else:
            source = self._sent_nodes.get(state.cloned_from or "")
            entity = with_identity(self.model(state.type, fields), Identity(*self._granted[ids], source=source))
        if rules_of(type(entity)).converted_fields:
            set_notes(entity, Notes(foreign=True))
        self._decoded[state.number] = entity
        self._tree_sizes[state.number] = self._current_size

    def value(self, value: Value, root: Entity | None = None) -> Any:
        if type(value) is not list or value[0] != ENTITY_TAG:
            return super().value(value)
        number = value[1]
        self._current_size += self._tree_sizes[number]
        if number in self._used_numbers:
            self._repeated_size += self._tree_sizes[number]
        self._used_numbers.add(number)
        if self._repeated_size > MAX_REPLY_BYTES:
            raise LimitExceeded(f"The tool repeats entities to more than {MAX_REPLY_BYTES:,} bytes. Link with a Ref")
        return self._decoded[number]

    def model(self, name: str, values: dict[str, Any]) -> Any:
        _check_fields(self.catalog.named(name), values)
        return super().model(name, values)


def _replace_fields(entity: Entity, fields: dict[str, Any]) -> Entity:
    """Replace all the fields of an entity in place, and return the entity."""
    _check_fields(type(entity), fields)
    entity.__dict__.clear()
    if entity.model_extra:
        entity.model_extra.clear()
    put_fields(entity, fields)
    return entity


def _check_fields(cls: type, values: dict[str, Any]) -> None:
    """Raise `ValueError` unless `cls` is a model that accepts every field name in `values`."""
    declared = declared_fields(cls)
    allows_extra = getattr(cls, "model_config", {}).get("extra") == "allow"
    if declared is None or not (allows_extra or values.keys() <= declared.keys()):
        raise ValueError(f"These are not the fields of {cls.__name__}")
