"""Mutations that create, configure, fork and delete threads."""

from dataclasses import replace

from strawberry import ID, UNSET

from wakeline.agents.accessors.client_context import checked_client_context, require_mode_parameters
from wakeline.agents.accessors.thread_state import config_record, state_record
from wakeline.agents.agent import definition_of
from wakeline.errors import Invalid, ModelError, NotFound, errors_under
from wakeline.records import log
from wakeline.records.messages import Message, Role
from wakeline.records.text import require_text
from wakeline.records.threads import ThreadState
from wakeline.schema.decorators import object_type
from wakeline.schema.payloads import DeletePayload, ThreadPayload, mutation
from wakeline.schema.reader import Info, Reader
from wakeline.schema.scalars import JSON
from wakeline.schema.threads import AttachmentInput, Thread, ThreadConfigInput
from wakeline.threads.create import attach_records, create_thread, require_title, update_thread
from wakeline.threads.delete import delete_thread
from wakeline.threads.fold.entries import message_id
from wakeline.threads.fork import fork_thread
from wakeline.threads.log.setting_edits import ConfigPatch
from wakeline.threads.log.thread_log import ThreadLog


def _by_handle(attach: list[AttachmentInput] | None) -> dict[str, str]:
    """Return the lineage id of each attachment by its handle. Raise `Invalid` if a handle is used twice."""
    attached: dict[str, str] = {each.handle: each.lineage_id for each in attach or ()}
    if len(attached) < len(attach or ()):
        raise Invalid("Two attachments have the same handle. Give each its own", ["attach"])
    return attached


async def _open(info: Info, thread_id: str, *, configuring: bool = False) -> tuple[Reader, ThreadLog]:
    """Return a new reader and the log of a thread that the caller may act on. `configuring` needs a further scope."""
    reader = Reader(info)
    if configuring:
        reader.principal.require("threads:configure")
    with errors_under("threadId"):
        return reader, await reader.steerable_thread_log(thread_id)


async def _updated(reader: Reader, thread_log: ThreadLog, *records: log.LogRecord) -> ThreadPayload:
    """Append records to a thread's log, and return the thread as a payload."""
    await update_thread(thread_log, records)
    return ThreadPayload(thread=Thread.of(reader, thread_log.thread, thread_log))


async def _config_change(reader: Reader, thread_log: ThreadLog, given: ThreadConfigInput) -> log.LogRecord:
    """Return the log record that changes a thread's config, after checking the tools and the model that it names."""
    agent = reader.runtime.app._agent(thread_log.thread.agent)
    changes = {name: value for name, value in vars(given).items() if value is not UNSET}
    with errors_under("config"):
        with errors_under("enabledTools"):
            for name in changes.get("enabled_tools") or ():
                agent.tools._named(name)
        record = config_record(replace(thread_log.projection.settings.config, **changes))
        try:
            if changes.get("model") is not None:
                await definition_of(agent).model._using(changes["model"]).check()
        except ModelError as error:
            raise Invalid(str(error), ["model"]) from None
    return ConfigPatch(config=record.config, names=list(changes))


@object_type
class ThreadMutations:
    """The mutations of threads."""

    @mutation
    async def thread_create(
        self,
        info: Info,
        agent: str,
        title: str | None = None,
        attach: list[AttachmentInput] | None = None,
        context: JSON | None = None,
        draft: bool = False,
        id: ID | None = None,
    ) -> ThreadPayload:
        """Creates a thread. With draft, the thread works on a new branch. A client may choose the thread's id, a UUID,
        and can then safely repeat the request.
        """
        reader = Reader(info)
        with errors_under("agent"):
            accepted = definition_of(reader.runtime.app._agent(agent)).client_context
        given = checked_client_context(accepted, context)
        thread = await create_thread(reader.main, agent, title, _by_handle(attach), id, draft, given)
        return ThreadPayload(thread=Thread.of(reader, thread))

    @mutation
    async def thread_update(
        self,
        info: Info,
        thread_id: ID,
        title: str | None = UNSET,
        attach: list[AttachmentInput] | None = None,
        detach: list[str] | None = None,
        config: ThreadConfigInput | None = None,
    ) -> ThreadPayload:
        """Changes the parts of a thread that are given. A running turn sees the changes from its next step."""
        reader, thread_log = await _open(info, thread_id, configuring=config is not None)
        records: list[log.LogRecord] = [log.Detached(handle=handle) for handle in detach or ()]
        if unknown := set(detach or ()) - thread_log.projection.handles.keys():
            with errors_under("detach"):
                raise NotFound(f"This thread has no handle {unknown.pop()[:100]!r}")
        records += await attach_records(await reader.view(thread_log.thread.branch_id), _by_handle(attach))
        if title is not UNSET:
            require_title(title)
            records.append(log.Renamed(title=title))
        if config:
            records.append(await _config_change(reader, thread_log, config))
        return await _updated(reader, thread_log, *records)

    @mutation
    async def thread_set_state(
        self, info: Info, thread_id: ID, data: JSON | None = None, version: int | None = None
    ) -> ThreadPayload:
        """Replaces the app's own data for a thread."""
        reader, thread_log = await _open(info, thread_id, configuring=True)
        return await _updated(reader, thread_log, state_record(ThreadState(data, version)))

    @mutation
    async def thread_set_mode(
        self, info: Info, thread_id: ID, mode: str | None = None, parameters: JSON | None = None
    ) -> ThreadPayload:
        """Puts a mode on top of the thread's stack, for turns that start from now on. Null exits the top mode."""
        reader, thread_log = await _open(info, thread_id, configuring=True)
        modes = reader.runtime.app._agent(thread_log.thread.agent).modes
        with errors_under("mode"):
            modes._checked(mode, {})
        with errors_under("parameters"):
            given = modes._checked(None, {} if parameters is None else parameters)
        if mode is not None:
            require_mode_parameters(definition_of(reader.runtime.app._agent(thread_log.thread.agent)), mode, given)
        await thread_log.append(
            lambda projection: projection.settings.mode_switch_records(mode, given, replacing=False)
        )
        return await _updated(reader, thread_log)

    @mutation
    async def message_add(self, info: Info, thread_id: ID, text: str, role: Role = Role.USER) -> ThreadPayload:
        """Adds a message to a thread without starting a turn. During a turn, the message joins when the turn ends."""
        reader, thread_log = await _open(info, thread_id, configuring=role is not Role.USER)
        require_text(text, "text")
        if role is Role.TOOL:
            raise Invalid("A tool message answers a call, so it cannot be added alone. Use another role", ["role"])
        return await _updated(
            reader, thread_log, log.MessageAdded(message=Message(role, text, id=message_id(thread_id)))
        )

    @mutation
    async def thread_fork(self, info: Info, thread_id: ID, step_execution_id: ID | None = None) -> ThreadPayload:
        """Forks a thread after a step, or at its end, onto a new branch with its entities as they were then."""
        reader, thread_log = await _open(info, thread_id)
        step = thread_log.projection.step(step_execution_id or "")
        if step_execution_id is not None and step is None:
            with errors_under("stepExecutionId"):
                raise NotFound(f"This thread has no step {step_execution_id[:100]!r} of its own")
        fork = await fork_thread(reader.main, thread_log, step)
        return ThreadPayload(thread=Thread.of(reader, fork.thread))

    @mutation
    async def thread_delete(self, info: Info, thread_id: ID) -> DeletePayload:
        """Stops a thread's turns, erases its log and discards its branch. The thread's commits and forks stay."""
        reader, thread_log = await _open(info, thread_id)
        await delete_thread(reader.main, thread_log)
        return DeletePayload(deleted_id=thread_id)
