"""`Handles`: a thread's short names for entities, with the version of each entity that the model has seen."""

from collections.abc import Iterator, Mapping

from wakeline.entities.values.node import Node
from wakeline.registry.edit.references import Handle
from wakeline.registry.read.lookup import lineage_statuses
from wakeline.registry.read.view import View
from wakeline.threads.fold.projection import ThreadProjection


class Handles(Mapping[str, Handle]):
    """A mapping from a thread's handles to their lineages and the versions that the model saw at the latest step."""

    def __init__(self, projection: ThreadProjection) -> None:
        self._projection = projection
        self._shown: dict[str, str] = {}
        """The version ids that the latest step showed, by lineage. They may not be in the projection yet."""

    def _seen(self, lineage_id: str) -> str | None:
        """Return the id of the version of an entity that the model was last shown, if any."""
        return self._shown.get(lineage_id, self._projection.seen.get(lineage_id))

    async def begin_step(self, view: View) -> dict[str, str]:
        """Begin a step, and return by lineage the version ids that are new to the model.

        These come from tool results and from the attachments as they are now. A deleted attachment has an empty id.
        """
        projection = self._projection
        versions = dict(projection.unseen)
        if attached := dict.fromkeys(projection.attachments.values()):
            statuses = await lineage_statuses(view, attached)
            for id in attached:
                node = statuses[id].node if id in statuses else None
                versions[id] = node.ecs_id if node else ""
        self._shown = {id: ecs_id for id, ecs_id in versions.items() if ecs_id != projection.seen.get(id)}
        return self._shown

    async def attached(self, view: View) -> dict[str, Node | None]:
        """Return the thread's attached entities by handle, in the versions that this step shows. None means deleted."""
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
