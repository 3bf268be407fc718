"""The GraphQL types of a request that a model was sent."""

from __future__ import annotations

from strawberry import Private

from wakeline.agents.define.instructions import attachments_text
from wakeline.entities.values.node import Node
from wakeline.records import log
from wakeline.records.requests import StoredRequest
from wakeline.schema import lineages, links
from wakeline.schema.decorators import field, object_type, plain
from wakeline.schema.reader import Reader
from wakeline.schema.scalars import JSON
from wakeline.threads.log.thread_log import ThreadLog


@object_type
class ModelRequestTool:
    """The definition of a tool, as a model was offered it."""

    name: str = plain("The tool's name.")
    description: str | None = plain("The description that the model read.")
    input_schema: JSON = plain("The JSON Schema of the tool's arguments.")


@object_type
class ModelRequestAttachment:
    """An attached entity, as a model was shown it."""

    handle: str = plain("The entity's handle, without the @.")
    version: links.Version | None = plain("The version. Null if the entity had been deleted, or you may not see it.")


@object_type
class ModelRequest:
    """What a model was sent, apart from the messages."""

    reader: Private[Reader]
    thread_log: Private[ThreadLog]
    record: Private[log.Requested]

    @property
    def _stored(self) -> StoredRequest:
        return self.thread_log.projection.requests.stored[self.record.digest]

    async def _attached(self) -> dict[str, Node | None]:
        """Return, by handle, the attached versions that the caller may see."""
        versions = {handle: id for handle, id in self.record.attachments.items() if id}
        nodes = dict(zip(versions, await self.reader.nodes.load_many(versions.values()), strict=True))
        return {handle: nodes.get(handle) for handle in self.record.attachments}

    @field
    def model(self) -> str:
        """The model that was asked, as provider:name."""
        return self._stored.model

    @field
    def settings(self) -> JSON:
        """The settings that were sent, by their names in an agent's config. Headers and credentials are not kept."""
        return JSON(self._stored.settings)

    @field
    async def instructions(self) -> str:
        """The instructions, filled in. They end with the attached entities, as far as you may see those."""
        whole = await self.reader.requests.load((self.thread_log, self.record.digest))
        attached = await self._attached()
        withheld = {handle for handle, id in self.record.attachments.items() if id and not attached[handle]}
        shown = attachments_text(attached, self.reader.visibility, withheld)
        return "\n\n".join(filter(None, [whole.instructions, shown]))

    @field
    async def tools(self) -> list[ModelRequestTool]:
        """The tools that the model was offered. A ReAct driver lists them in the instructions instead."""
        whole = await self.reader.requests.load((self.thread_log, self.record.digest))
        return [
            ModelRequestTool(name=each["name"], description=each["description"], input_schema=JSON(each["arguments"]))
            for each in whole.tools
        ]

    @field
    async def attachments(self) -> list[ModelRequestAttachment]:
        """The attached entities that the model was shown."""
        found = []
        for handle, node in (await self._attached()).items():
            version = lineages.Version.of(self.reader, self.thread_log.thread.branch_id, node) if node else None
            found.append(ModelRequestAttachment(handle=handle, version=version))
        return found
