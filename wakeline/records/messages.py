"""What a conversation is made of."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Any

from wakeline.errors import DefinitionError


class Role(StrEnum):
    """Who a message is from."""

    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class MessageStatus(StrEnum):
    """Whether a message's text is whole."""

    STREAMING = "streaming"
    COMPLETE = "complete"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens that a model read and wrote."""

    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens)

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(self.input_tokens - other.input_tokens, self.output_tokens - other.output_tokens)

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A request to run a tool. `arguments` is JSON as it was given, or the raw text where that is not JSON."""

    tool: str
    arguments: Any
    id: str = ""
    """The id of its tool execution, set once the call is recorded. A model's own call ids repeat; this does not."""

    @property
    def idempotency_key(self) -> str:
        """The same on every run of this call: pass it to outside services that take one."""
        return self.id


@dataclass(frozen=True, slots=True)
class Message:
    """One entry of a conversation."""

    role: Role
    text: str = ""
    _: KW_ONLY
    id: str = ""
    calls: tuple[ToolCall, ...] = ()
    """The tools that an assistant message calls."""
    call_id: str | None = None
    """The `ToolCall.id` that a tool message answers."""
    status: MessageStatus = MessageStatus.COMPLETE
    reasoning: str = ""
    provider_data: Any = None
    """JSON that the provider needs back with this message, such as the signature of its reasoning."""
    output: Any = field(default=None, compare=False)
    """On the answer that `agent.call` returns, the value of the agent's `output_type`."""

    def __post_init__(self) -> None:
        if type(self.role) is str and self.role in [*Role]:
            object.__setattr__(self, "role", Role(self.role))
        if type(self.status) is str and self.status in [*MessageStatus]:
            object.__setattr__(self, "status", MessageStatus(self.status))
        if type(self.calls) is list:  # type: ignore[comparison-overlap]
            object.__setattr__(self, "calls", tuple(self.calls))


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model, or a script in its place, answers in one step: `Reply("Done.")`, `Reply(calls=[("f", {})])`."""

    text: str = ""
    calls: Sequence[ToolCall | tuple[str, Any]] = ()
    _: KW_ONLY
    reasoning: str = ""
    usage: Usage = Usage()
    cut_off: str | None = None
    """Why the provider ended the answer early, if it did: `"length"` or `"content_filter"`."""
    provider_data: Any = None

    @property
    def _tool_calls(self) -> tuple[ToolCall, ...]:
        """`calls`, each as a `ToolCall`."""
        if not all(isinstance(it, ToolCall) or (isinstance(it, tuple | list) and len(it) == 2) for it in self.calls):
            raise DefinitionError('A reply\'s calls are a list of pairs: Reply(calls=[("search", {"text": "tea"})])')
        return tuple(call if isinstance(call, ToolCall) else ToolCall(*call) for call in self.calls)
