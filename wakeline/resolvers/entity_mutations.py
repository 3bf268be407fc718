"""Mutations that change entities directly."""

from collections.abc import Awaitable, Callable
from functools import partial

from strawberry import ID

from wakeline.entities.merge.conflicts import ConflictError
from wakeline.entities.values.entity import Entity
from wakeline.errors import errors_under
from wakeline.records.commits import CommitKind
from wakeline.registry.commit.changeset import Cause, Changeset
from wakeline.registry.commit.idempotency import WriteRequest, commit_once
from wakeline.registry.commit.reapply import commit_reapplying
from wakeline.registry.edit import json_edits
from wakeline.registry.read.view import View
from wakeline.schema.commits import Commit, Conflict
from wakeline.schema.decorators import object_type
from wakeline.schema.lineages import Lineage
from wakeline.schema.payloads import CommitPayload, LineagePayload, ToolExecutionPayload, errors_of, mutation
from wakeline.schema.reader import Info, Reader
from wakeline.schema.scalars import JSON
from wakeline.schema.steps import ToolExecution
from wakeline.tools.call.site import CallSite
from wakeline.tools.call.standalone import invoke


async def view_to_write(info: Info, branch_id: str | None, scope: str = "entities:write") -> View:
    """Return the caller's view of a branch for a mutation. Raise `Forbidden` if the caller lacks the scope."""
    reader = Reader(info)
    reader.principal.require(scope)
    with errors_under("branchId"):
        return await reader.view(branch_id)


def _entity_class(view: View, name: str) -> type[Entity]:
    with errors_under("type"):
        return view.catalog.entity_type(name)


async def edit(
    info: Info, view: View, request: WriteRequest, make: Callable[[], Awaitable[Changeset]]
) -> LineagePayload:
    """Commit the changeset that `make` returns, once for each idempotency key, and build the payload.

    Conflicts are returned in the payload, not raised.
    """
    reader = Reader(info)
    lineage_id = request.lineage_id
    lineage = None
    try:
        record = await commit_once(view, make, request)
    except ConflictError as error:
        if lineage_id:
            lineage = await Lineage.load(reader, view.branch_id, lineage_id)
        conflicts = Conflict.all(reader, view.branch_id, error.conflicts)
        return LineagePayload(lineage=lineage, conflicts=conflicts, errors=errors_of(error))
    if record and not lineage_id:
        lineage_id = record.roots[0].lineage_id
    lineage = await Lineage.load(reader, view.branch_id, lineage_id or "")
    return LineagePayload(lineage=lineage, commit=Commit.of(reader, record) if record else None)


@object_type
class EntityMutations:
    """The mutations of entities of any type, which take data as JSON."""

    @mutation
    async def entity_create(
        self, info: Info, type: str, data: JSON, branch_id: ID | None = None, idempotency_key: str | None = None
    ) -> LineagePayload:
        """Stores a new root."""
        view = await view_to_write(info, branch_id)
        cls = _entity_class(view, type)
        request = WriteRequest(idempotency_key, "create", type, data)
        return await edit(info, view, request, lambda: json_edits.create_from_json(view, cls, data))

    @mutation
    async def entity_import(
        self, info: Info, type: str, records: list[JSON], replace: bool = False, branch_id: ID | None = None
    ) -> CommitPayload:
        """Stores many roots in one commit, all or nothing.

        A record whose key exists updates only the fields that it has. With replace, the others take their defaults.
        """
        view = await view_to_write(info, branch_id)
        make = partial(json_edits.import_records, view, _entity_class(view, type), records, replace)
        commit_result = await commit_reapplying(view, make, Cause(CommitKind.IMPORT))
        return CommitPayload(commit=Commit.of(Reader(info), commit_result.commit) if commit_result.commit else None)

    @mutation
    async def entity_patch(
        self,
        info: Info,
        lineage_id: ID,
        patch: JSON,
        base_version: ID | None = None,
        branch_id: ID | None = None,
        idempotency_key: str | None = None,
    ) -> LineagePayload:
        """Applies an RFC 6902 patch to baseVersion (default: the head), and merges the result onto the head."""
        view = await view_to_write(info, branch_id)

        def make() -> Awaitable[Changeset]:
            return json_edits.apply_patch(view, lineage_id, patch, base_version)

        return await edit(info, view, WriteRequest(idempotency_key, "patch", lineage_id, [patch, base_version]), make)

    @mutation
    async def entity_delete(self, info: Info, lineage_id: ID, branch_id: ID | None = None) -> LineagePayload:
        """Deletes a root, or takes a child out of its parent. The entity's history stays."""
        view = await view_to_write(info, branch_id)
        request = WriteRequest(None, "delete", lineage_id)
        return await edit(info, view, request, lambda: json_edits.delete(view, lineage_id))

    @mutation
    async def tool_invoke(
        self, info: Info, name: str, arguments: JSON, branch_id: ID | None = None, idempotency_key: str | None = None
    ) -> ToolExecutionPayload:
        """Calls a tool outside any thread. The tool execution's status says how the call went."""
        runtime = info.context.runtime
        view = await view_to_write(info, branch_id, "tools:invoke")
        if name not in runtime.app.tools:
            await runtime.app._connect()  # The tool may belong to an MCP server that was down until now.
        with errors_under("name"):
            tool = runtime.app.tools._named(name)
        with runtime.invoking(name, view) as injectables:
            site = CallSite(view, injectables=injectables)
            execution = await invoke(tool, arguments, site, idempotency_key, runtime.invoke_hooks(tool, view).check)
        return ToolExecutionPayload(tool_execution=ToolExecution.alone(Reader(info), execution, view.branch_id))
