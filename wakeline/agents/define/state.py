"""The immutable state that hooks and drivers take and return."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from types import MappingProxyType
from typing import Any, Self

from wakeline.errors import DefinitionError, ErrorKind
from wakeline.records.executions import Continuation, StepKind, StopReason, StopSignal, ToolExecution
from wakeline.records.messages import Message, Role, ToolCall, Usage
from wakeline.records.storable import require_storable
from wakeline.records.text import plain_json, well_formed
from wakeline.threads.fold.history import History


@dataclass(frozen=True, slots=True)
class ExecutionState:
    """A turn's progress: its step counts, its stop signals, and the values that hooks have set."""

    step_count: int = 0
    """The number of steps that are complete."""
    failed_steps: int = 0
    """The number of steps in a row that have failed, up to the latest step."""
    signals: tuple[StopSignal, ...] = ()
    continuation_requested: bool = False
    """Whether the turn is to take another step even if the model called no tool. A hook may set it."""
    metadata: Mapping[str, Any] = field(default_factory=lambda: MappingProxyType({}))
    """JSON that hooks and drivers keep for the length of the turn."""

    def with_(self, **changes: Any) -> Self:
        """Return a copy with the given fields changed. Raise `Invalid` for metadata that is not JSON."""
        for name in ("step_count", "failed_steps"):
            if name in changes and type(changes[name]) is not int:
                raise DefinitionError(f"{name} must be int, not this {type(changes[name]).__name__}. Convert it first")
        if "continuation_requested" in changes:
            changes["continuation_requested"] = bool(changes["continuation_requested"])
        if "signals" in changes:
            changes["signals"] = tuple(map(_checked_signal, changes["signals"]))
        if "metadata" in changes:
            changes["metadata"] = MappingProxyType(plain_json(dict(changes["metadata"]), "metadata"))
        return replace(self, **changes)


def _checked_signal(signal: StopSignal) -> StopSignal:
    """Return a stop signal in a form that can be stored. Raise `DefinitionError` if it has no valid reason."""
    if not (isinstance(signal, StopSignal) and signal.reason in list(StopReason)):
        raise DefinitionError(f'{signal!r} has no StopReason. Write StopSignal(message="why"), or give one first')
    signal = StopSignal(StopReason(signal.reason), well_formed(signal.message), well_formed(signal.source))
    require_storable(signal, "The StopSignal")
    return signal


def require_usage(usage: Usage) -> None:
    """Raise `DefinitionError` unless `usage` is a `Usage` of whole numbers."""
    if not isinstance(usage, Usage):
        raise DefinitionError(f"usage must be a Usage(input_tokens, output_tokens), not this {type(usage).__name__}")
    require_storable(usage, "The Usage")


@dataclass(frozen=True, slots=True)
class Step:
    """A step of a turn, with the replies and the token usage that it has so far."""

    id: str
    number: int
    started_at: datetime
    replies: tuple[Message, ...] = ()
    usage: Usage = Usage()
    cut_off: str | None = None

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls in all of this step's replies, in order."""
        return [call for reply in self.replies for call in reply.calls]


@dataclass(frozen=True, slots=True)
class Failure:
    """An error in a step, with a message that is safe to show to a client or a model."""

    kind: ErrorKind
    message: str
    exception: BaseException | None = None


@dataclass(frozen=True, slots=True)
class StepExecution:
    """The result of a step that has run: its tool executions, its first failure, and whether the turn goes on."""

    step: Step
    tool_executions: tuple[ToolExecution, ...]
    failure: Failure | None
    completed_at: datetime
    continuation: Continuation | None = None
    """Whether the turn goes on. This is None until the loop decides, after the `after_step` hooks."""

    @property
    def kind(self) -> StepKind | None:
        """Whether the step failed, ran tools or gave the final answer. None if it stopped before the model replied."""
        if self.failure:
            return StepKind.ERROR
        if self.tool_executions:
            return StepKind.TOOL_EXECUTION
        if self.step.replies:
            return StepKind.FINAL_RESPONSE
        return None


@dataclass(frozen=True, slots=True)
class HookContext:
    """The tool call or the failure that a hook is being run for."""

    call: ToolCall | None = None
    """The call, in `before_tool` and `after_tool`. `before_tool` can change it with `state.with_(arguments=...)`."""
    blocked: str | None = None
    """The reason why the call must not run, which the model reads. A `before_tool` hook sets it to block the call."""
    tool_execution: ToolExecution | None = None
    """The finished call with its result, in `after_tool`."""
    failure: Failure | None = None
    """The failure that is being reported, in `on_error`."""


_EXECUTION_FIELDS = {each.name for each in fields(ExecutionState)}


@dataclass(frozen=True, slots=True)
class AgentState:
    """An immutable snapshot of a turn, which hooks and drivers take and return.

    The `current_` fields and `hook_context` last for one step, and are never stored.
    """

    messages: History = field(default_factory=History)
    usage: Usage = Usage()
    """The tokens that this turn has used so far."""
    execution: ExecutionState = field(default_factory=ExecutionState)
    current_step: Step | None = None
    current_step_execution: StepExecution | None = None
    current_tool_executions: tuple[ToolExecution, ...] = ()
    hook_context: HookContext = field(default_factory=HookContext)

    def with_(self, **changes: Any) -> Self:
        """Return a copy with the given fields changed. The fields of `execution` can be named directly.

        In a `before_tool` hook, `arguments` rewrites the call and `blocked` keeps the call from running.
        """
        if "messages" in changes and not isinstance(changes["messages"], History):
            changes["messages"] = self.messages._becoming(changes["messages"])
        if "usage" in changes:
            require_usage(changes["usage"])
        execution_changes = {name: changes.pop(name) for name in _EXECUTION_FIELDS & changes.keys()}
        if execution_changes:
            changes["execution"] = changes.get("execution", self.execution).with_(**execution_changes)
        if "arguments" in changes or "blocked" in changes:
            context = self.hook_context
            if context.call is None or context.tool_execution:
                raise TypeError("Only a before_tool hook can change a call's arguments or block it")
            call = replace(context.call, arguments=changes.pop("arguments", context.call.arguments))
            changes["hook_context"] = HookContext(call, changes.pop("blocked", context.blocked))
        return replace(self, **changes)

    def add_message(self, text: str, role: Role | str = Role.SYSTEM) -> Self:
        """Return a copy with one more message at the end of the conversation."""
        return replace(self, messages=self.messages.add(Message(Role(role), text)))

    def add_signal(self, signal: StopSignal) -> Self:
        """Return a copy with a stop signal, which ends the turn after this step."""
        return self.with_(signals=(*self.execution.signals, signal))
