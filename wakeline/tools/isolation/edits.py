"""A worker's edits, repeated on the server's objects.

A worker may be hostile. It can change only the entities that it was given, name only the app's classes, and keep only
ids that nothing else has. What it leaves is then validated like any tool's work.
"""

import copy
from collections import Counter
from typing import Any

from wakeline.entities.classes.annotations import declared_fields
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder, put_fields
from wakeline.entities.values.entity import Entity, Identity, identity_of, new_id, with_identity
from wakeline.entities.values.node import Value
from wakeline.errors import Invalid, LimitExceeded
from wakeline.registry.read.view import View
from wakeline.tools.isolation.wire import HELD, MAX_REPLY_BYTES, Call, EntityState, Reply

Ids = tuple[str, str]
"""A lineage and a version."""


async def apply_edits(call: Call, reply: Reply, view: View) -> Any:
    """Edit the call's entities as the worker did, and give its result."""
    given = {(each.lineage_id, each.ecs_id): each for each in call.entities}
    claimed = {(state.lineage_id, state.ecs_id) for state in reply.entities} - given.keys()
    editor = _Editor(_Classes(call.classes, view.catalog), call.entities, given, await _granted(claimed, view))
    for state in reply.entities:
        editor.apply(state)
    return editor.value(reply.result)


async def _granted(claimed: set[Ids], view: View) -> dict[Ids, Ids]:
    """New entities keep the ids that the tool saw, unless those are in use: it would be writing over something."""
    if not claimed:
        return {}
    uses = Counter(id for ids in claimed for id in ids)
    uses.update([*await view.locate(dict.fromkeys(uses)), *await view.loader.load(view.tenant, list(uses))])
    return {ids: ids if uses[ids[0]] == uses[ids[1]] == 1 else (new_id(), new_id()) for ids in claimed}


class _Classes(Catalog):
    """Those of a tool's signature, under the names that the worker gives them too, and then the app's."""

    def __init__(self, classes: list[type], app: Catalog) -> None:
        super().__init__(classes, open=True)
        self._app = app

    def named(self, name: str) -> Any:
        if cls := super().named(name) or self._app.named(name):
            return cls
        raise Invalid(f"An isolated tool cannot give a {name[:100]} unless its annotations name that class. Add it")


class _Editor(Decoder):
    def __init__(self, catalog: Catalog, sent: list[Entity], given: dict[Ids, Entity], granted: dict[Ids, Ids]) -> None:
        super().__init__(catalog)
        self._sent, self._given, self._granted = dict(enumerate(sent)), given, granted
        self._versions = {each.ecs_id: identity_of(each).node for each in sent}
        self._done: dict[int, Entity] = {}
        # An entity in many places is stored once for each, so a short reply could stand for a huge tree.
        self._sizes: dict[int, int] = {}
        self._placed: set[int] = set()
        self._size, self._repeated = 0, 0

    def apply(self, state: EntityState) -> None:
        if state.number in self._done:
            raise ValueError(f"Entity {state.number} is there twice")
        self._size = len(str(state))
        fields = {name: self.value(value) for name, value in state.fields.items()}
        ids = state.lineage_id, state.ecs_id
        if state.number in self._sent:
            entity = _refilled(self._sent[state.number], fields)
        elif ids in self._given:
            entity = _refilled(copy.copy(self._given[ids]), fields)
        else:
            source = self._versions.get(state.cloned_from or "")
            entity = with_identity(self.model(state.type, fields), Identity(*self._granted[ids], source=source))
        self._done[state.number], self._sizes[state.number] = entity, self._size

    def value(self, value: Value, root: Entity | None = None) -> Any:
        if type(value) is not list or value[0] != HELD:
            return super().value(value)
        number = value[1]
        self._size += self._sizes[number]
        self._repeated += self._sizes[number] if number in self._placed else 0
        self._placed.add(number)
        if self._repeated > MAX_REPLY_BYTES:
            raise LimitExceeded(f"The tool repeats entities to more than {MAX_REPLY_BYTES:,} bytes. Link with a Ref")
        return self._done[number]

    def model(self, name: str, values: dict[str, Any]) -> Any:
        _check_fields(self.catalog.named(name), values)
        return super().model(name, values)


def _refilled(entity: Entity, fields: dict[str, Any]) -> Entity:
    _check_fields(type(entity), fields)
    entity.__dict__.clear()
    (entity.__pydantic_extra__ or {}).clear()
    put_fields(entity, fields)
    return entity


def _check_fields(cls: type, values: dict[str, Any]) -> None:
    declared = declared_fields(cls)
    extras = getattr(cls, "model_config", {}).get("extra") == "allow"
    if declared is None or not (extras or values.keys() <= declared.keys()):
        raise ValueError(f"These are not the fields of {cls.__name__}")
