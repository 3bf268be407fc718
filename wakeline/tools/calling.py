"""The one path of every tool call: resolve, run on private copies, validate, and store atomically."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from wakeline.entities.node import Forest
from wakeline.errors import ConflictError, ErrorKind, Invalid, ToolError, WakelineError, masked
from wakeline.records.commits import CommitKind
from wakeline.records.executions import EntityVersion, Outcome, ToolStatus
from wakeline.records.messages import ToolCall
from wakeline.records.principal import Principal
from wakeline.records.text import cut_for_model, well_formed
from wakeline.registry.changeset import Cause
from wakeline.registry.commits import Landing, commit
from wakeline.registry.preparing import Prepared, prepare
from wakeline.registry.rebasing import ReadsMoved
from wakeline.registry.resolving import Handle
from wakeline.registry.unit import Entities, Workspace
from wakeline.registry.view import View
from wakeline.storage.store import Batch
from wakeline.tools.binding import bind
from wakeline.tools.injection import MissingContext, Supplies
from wakeline.tools.results import Result
from wakeline.tools.running import TimedOut, run
from wakeline.tools.tool import Tool

INJECTED = (Entities, Principal, ToolCall)
"""What every tool can ask for."""
_MOST_RUNS = 100

Finish = Callable[[Outcome, Batch], Awaitable[Outcome]]
"""Stores an outcome together with a batch, and returns it as stored. May raise `Stale`."""


@dataclass(frozen=True, slots=True)
class CallSite:
    """Where a call is made: on whose data, with which handles, and with what to inject."""

    view: View
    handles: Mapping[str, Handle] = field(default_factory=dict)
    supplies: Supplies = field(default_factory=Supplies)


def failure(error: str, kind: ErrorKind = ErrorKind.VALIDATION) -> Outcome:
    """The outcome of a call that failed."""
    return Outcome(ToolStatus.FAILED, error=cut_for_model(well_formed(error)), error_kind=kind)


async def call_tool(tool: Tool[..., Any], call: ToolCall, site: CallSite, finish: Finish) -> Outcome:
    """Run a call and store its outcome. Only a failure to store raises."""
    for number in range(_MOST_RUNS):
        attempt = _Attempt(tool, call, site)
        outcome = await attempt.run()
        if outcome is None:
            try:
                return await attempt.store(finish)
            except ReadsMoved:
                await asyncio.sleep(random.uniform(0, 0.002 * number))
                continue
            except (ConflictError, Invalid, ToolError) as error:
                outcome = attempt.ended_by(error)
        return await finish(outcome, Batch())
    busy = f"What {tool.name} reads changed during each of {_MOST_RUNS} runs. Nothing was changed: try again later."
    return await finish(Outcome(ToolStatus.CONFLICTED, error=busy), Batch())


class _Attempt:
    """One run of a tool, in a unit of work of its own."""

    prepared: Prepared
    result: Result

    def __init__(self, tool: Tool[..., Any], call: ToolCall, site: CallSite) -> None:
        self.tool, self.call, self.site = tool, call, site
        self.space = Workspace(site.view)

    @property
    def inputs(self) -> tuple[EntityVersion, ...]:
        read = (*self.space.heads.values(), *self.space.history.values())
        return tuple(EntityVersion(each.node.lineage_id, each.node.ecs_id) for each in read)

    async def run(self) -> Outcome | None:
        """None if there is a result to store, and otherwise how the call ended."""
        tool, space = self.tool, self.space
        try:
            arguments = await bind(tool, self.call.arguments, space, self.site.handles)
            supplies = self.site.supplies.including(Entities(space), space.view.principal, self.call)
            self.result = Result(tool, await run(tool, arguments | tool.contract.signature.inject(supplies)))
            self.result.adopt(space)
            self.prepared = await prepare(space, guard_reads=tool.idempotent)
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            return self.ended_by(error)  # The tool's own, from something that it awaited.
        except (Exception, SystemExit) as error:
            return self.ended_by(error)
        return None

    def ended_by(self, error: BaseException) -> Outcome:
        name = self.tool.name
        status, kind, text = ToolStatus.FAILED, None, str(error)
        match error:
            case ToolError():
                status = ToolStatus.REFUSED
            case ConflictError():
                status = ToolStatus.CONFLICTED
            case Invalid():
                kind = ErrorKind.VALIDATION
            case TimedOut():
                kind, text = (
                    ErrorKind.TIMEOUT,
                    f"{name} did not finish in {self.tool.timeout:g} seconds. No entity changed.",
                )
            case WakelineError() | MissingContext():
                kind = ErrorKind.TOOL
            case _:
                kind, text = ErrorKind.TOOL, masked(error, f"the tool {name}")
        return Outcome(status, error=cut_for_model(well_formed(text)), inputs=self.inputs, error_kind=kind)

    def success(self, stored: Forest, commit_id: str | None) -> Outcome:
        result, outputs = self.result.shown(self.prepared.drafter, stored)
        return Outcome(ToolStatus.SUCCEEDED, result, None, self.inputs, outputs, commit_id)

    async def store(self, finish: Finish) -> Outcome:
        if not self.prepared.changeset:
            return await finish(self.success({}, None), Batch())
        outcomes: list[Outcome] = []

        async def write(landing: Landing) -> None:
            outcomes.append(self.success(landing.after, landing.commit.id if landing.commit else None))
            outcomes.append(await finish(outcomes[-1], landing.batch))

        cause = Cause(CommitKind.TOOL, tool_execution_id=self.call.id)
        await commit(self.site.view, [self.prepared.changeset], cause, write=write)
        return outcomes[-1]
