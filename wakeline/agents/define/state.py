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
    """How far a turn is."""

    step_count: int = 0
    """Steps that are complete."""
    failed_steps: int = 0
    """Steps that failed in a row."""
    signals: tuple[StopSignal, ...] = ()
    continuation_requested: bool = False
    """Set by a hook to have one more step, though the model called no tool."""
    metadata: Mapping[str, Any] = field(default_factory=lambda: MappingProxyType({}))
    """JSON that hooks and drivers keep for the length of the turn."""

    def with_(self, **changes: Any) -> Self:
        """A state with other values for these fields. Raises `Invalid` for metadata that is not JSON."""
        for name in ("step_count", "failed_steps"):
            if name in changes and type(changes[name]) is not int:
                raise DefinitionError(f"{name} must be int, not this {type(changes[name]).__name__}. Convert it first")
        if "continuation_requested" in changes:
            changes["continuation_requested"] = bool(changes["continuation_requested"])
        if "signals" in changes:
            changes["signals"] = tuple(map(_checked, changes["signals"]))
        if "metadata" in changes:
            changes["metadata"] = MappingProxyType(plain_json(dict(changes["metadata"]), "metadata"))
        return replace(self, **changes)


def _checked(signal: StopSignal) -> StopSignal:
    if not (isinstance(signal, StopSignal) and signal.reason in [*StopReason]):
        raise DefinitionError(f'{signal!r} has no StopReason. Write StopSignal(message="why"), or give one first')
    signal = StopSignal(StopReason(signal.reason), well_formed(signal.message), well_formed(signal.source))
    require_storable(signal, "The StopSignal")
    return signal


def require_usage(usage: Usage) -> None:
    """Raise `DefinitionError` unless this is a `Usage` of whole numbers."""
    if not isinstance(usage, Usage):
        raise DefinitionError(f"usage must be a Usage(input_tokens, output_tokens), not this {type(usage).__name__}")
    require_storable(usage, "The Usage")


@dataclass(frozen=True, slots=True)
class Step:
    """The step that is under way."""

    id: str
    number: int
    started_at: datetime
    replies: tuple[Message, ...] = ()
    usage: Usage = Usage()
    cut_off: str | None = None

    @property
    def calls(self) -> list[ToolCall]:
        """The calls that the model made in it."""
        return [call for reply in self.replies for call in reply.calls]


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a step failed, in words that are safe to show."""

    kind: ErrorKind
    message: str
    exception: BaseException | None = None


@dataclass(frozen=True, slots=True)
class StepExecution:
    """A step that has run."""

    step: Step
    tool_executions: tuple[ToolExecution, ...]
    failure: Failure | None
    completed_at: datetime
    continuation: Continuation | None = None
    """None until it is evaluated, after the `after_step` hooks."""

    @property
    def kind(self) -> StepKind | None:
        """What it came to. None if it was stopped before the model had said anything."""
        if self.failure:
            return StepKind.ERROR
        if self.tool_executions:
            return StepKind.TOOL_EXECUTION
        return StepKind.FINAL_RESPONSE if self.step.replies else None


@dataclass(frozen=True, slots=True)
class HookContext:
    """What a hook is about."""

    call: ToolCall | None = None
    """In `before_tool` and `after_tool`. Change its arguments before the tool runs with `with_(arguments=...)`."""
    blocked: str | None = None
    """Set in `before_tool` to keep the call from running. The model reads it."""
    tool_execution: ToolExecution | None = None
    """In `after_tool`."""
    failure: Failure | None = None
    """In `on_error`."""


_EXECUTION = {each.name for each in fields(ExecutionState)}


@dataclass(frozen=True, slots=True)
class AgentState:
    """A turn at one moment. The `current_` fields and `hook_context` last for one step, and are never stored."""

    messages: History = field(default_factory=History)
    usage: Usage = Usage()
    """Of this turn."""
    execution: ExecutionState = field(default_factory=ExecutionState)
    current_step: Step | None = None
    current_step_execution: StepExecution | None = None
    current_tool_executions: tuple[ToolExecution, ...] = ()
    hook_context: HookContext = field(default_factory=HookContext)

    def with_(self, **changes: Any) -> Self:
        """A state with other values for its own fields or those of `execution`.

        In a `before_tool` hook it also takes `arguments` and `blocked`.
        """
        if "messages" in changes and not isinstance(changes["messages"], History):
            changes["messages"] = self.messages._becoming(changes["messages"])
        if "usage" in changes:
            require_usage(changes["usage"])
        if inner := {name: changes.pop(name) for name in _EXECUTION & changes.keys()}:
            changes["execution"] = changes.get("execution", self.execution).with_(**inner)
        if "arguments" in changes or "blocked" in changes:
            context = self.hook_context
            if context.call is None or context.tool_execution:
                raise TypeError("Only a before_tool hook can change a call's arguments or block it")
            call = replace(context.call, arguments=changes.pop("arguments", context.call.arguments))
            changes["hook_context"] = HookContext(call, changes.pop("blocked", context.blocked))
        return replace(self, **changes)

    def add_message(self, text: str, role: Role | str = Role.SYSTEM) -> Self:
        """A state with one more message."""
        return replace(self, messages=self.messages.add(Message(Role(role), text)))

    def add_signal(self, signal: StopSignal) -> Self:
        """A state that ends the turn after this step."""
        return self.with_(signals=(*self.execution.signals, signal))
