"""A thread's short names for entities, with the versions that its model has seen."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from wakeline.entities.values.node import Node
from wakeline.records.executions import Outcome
from wakeline.registry.edit.references import Handle
from wakeline.registry.read.lookup import lineage_statuses
from wakeline.registry.read.view import View
from wakeline.threads.fold.projection import ThreadProjection


class Handles(Mapping[str, Handle]):
    """The handles of a thread, as of the start of its latest step."""

    def __init__(self, projection: ThreadProjection) -> None:
        self._projection = projection
        self._shown: dict[str, str] = {}
        """What the latest step showed, which may not be in the transcript yet."""

    def _seen(self, lineage_id: str) -> str | None:
        return self._shown.get(lineage_id, self._projection.seen.get(lineage_id))

    async def look(self, view: View) -> dict[str, str]:
        """Start a step: return the versions that are new to the model, of results and of the attachments."""
        projection = self._projection
        versions = dict(projection.unseen)
        if attached := dict.fromkeys(projection.attachments.values()):
            found = await lineage_statuses(view, attached)
            versions |= {id: node.ecs_id if id in found and (node := found[id].node) else "" for id in attached}
        self._shown = {id: ecs_id for id, ecs_id in versions.items() if ecs_id != projection.seen.get(id)}
        return self._shown

    async def attached(self, view: View) -> dict[str, Node | None]:
        """The attachments by handle, in the versions that this step shows."""
        versions = {handle: self._seen(id) or "" for handle, id in self._projection.attachments.items()}
        nodes = await view.loader.load(view.tenant, filter(None, versions.values()))
        return {handle: nodes.get(ecs_id) for handle, ecs_id in versions.items()}

    def __getitem__(self, handle: str) -> Handle:
        lineage_id = self._projection.handles[handle]
        return Handle(lineage_id, self._seen(lineage_id))

    def __iter__(self) -> Iterator[str]:
        return iter(self._projection.handles)

    def __len__(self) -> int:
        return len(self._projection.handles)


def with_handles(outcome: Outcome, projection: ThreadProjection) -> Outcome:
    """An outcome in which each returned entity has a handle: the one it has in this thread, or one like `order1`."""
    made: dict[str, str] = {}
    numbers: dict[str, int] = {}
    for output in outcome.outputs:
        if output.lineage_id not in projection.handle_of and output.lineage_id not in made:
            words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", output.type).lower()
            stem = re.sub(r"[^a-z_]", "", words)[:40] or "entity"
            number = numbers.get(stem, 0) + 1
            while f"{stem}{number}" in projection.handles:
                number += 1
            made[output.lineage_id], numbers[stem] = f"{stem}{number}", number
    named = (replace(o, handle=made.get(o.lineage_id) or projection.handle_of[o.lineage_id]) for o in outcome.outputs)
    return replace(outcome, outputs=tuple(named))
