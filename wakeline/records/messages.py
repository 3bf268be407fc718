"""The messages, tool calls and model replies that make up a conversation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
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
    """The numbers of tokens that a model read and wrote, and their cost. Two usages are equal if their tokens are."""

    input_tokens: int = 0
    output_tokens: int = 0
    _: KW_ONLY
    cached_tokens: int = 0
    """How many of the input tokens the provider read from its cache."""
    reasoning_tokens: int = 0
    """How many of the output tokens were reasoning."""
    cost: Decimal | None = field(default=None, compare=False)
    """The cost in US dollars. It is None if the price of any of the tokens is unknown, or if there are no tokens."""

    def __add__(self, other: "Usage") -> "Usage":
        return self._plus(other, 1)

    def __sub__(self, other: "Usage") -> "Usage":
        return self._plus(other, -1)

    def _plus(self, other: "Usage", sign: int) -> "Usage":
        cost = None
        is_unknown = any(each.cost is None and each.total_tokens for each in (self, other))
        if not is_unknown and (self.cost, other.cost) != (None, None):
            cost = (self.cost or Decimal()) + sign * (other.cost or Decimal())
        return Usage(
            self.input_tokens + sign * other.input_tokens,
            self.output_tokens + sign * other.output_tokens,
            cached_tokens=self.cached_tokens + sign * other.cached_tokens,
            reasoning_tokens=self.reasoning_tokens + sign * other.reasoning_tokens,
            cost=cost,
        )

    @property
    def total_tokens(self) -> int:
        """The sum of the input and output tokens."""
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A request to run a tool. `arguments` is JSON as it was given, or the raw text where that is not JSON."""

    tool: str
    arguments: Any
    id: str = ""
    """The id of the call's tool execution, set once the call is recorded. Unlike a model's call ids, it is unique."""

    @property
    def idempotency_key(self) -> str:
        """A key that is the same on every run of this call. Pass it to outside services to have them act only once."""
        return self.id


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a conversation, from the system, the user, the assistant or a tool."""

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
    """The answer as a value of the agent's `output_type`. It is set on the message that `agent.call` returns."""

    def __post_init__(self) -> None:
        if type(self.role) is str and self.role in list(Role):
            object.__setattr__(self, "role", Role(self.role))
        if type(self.status) is str and self.status in list(MessageStatus):
            object.__setattr__(self, "status", MessageStatus(self.status))
        if type(self.calls) is list:  # type: ignore[comparison-overlap]
            object.__setattr__(self, "calls", tuple(self.calls))


@dataclass(frozen=True, slots=True)
class Reply:
    """The answer of a model, or of a script, in one step: `Reply("Done.")` or `Reply(calls=[("f", {})])`."""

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
        """The reply's calls, each as a `ToolCall`. Raises `DefinitionError` for an item that is no call or pair."""
        calls = []
        for call in self.calls:
            if isinstance(call, ToolCall):
                calls.append(call)
            elif isinstance(call, tuple | list) and len(call) == 2:
                calls.append(ToolCall(*call))
            else:
                raise DefinitionError(
                    'A reply\'s calls are a list of pairs: Reply(calls=[("search", {"text": "tea"})])'
                )
        return tuple(calls)
