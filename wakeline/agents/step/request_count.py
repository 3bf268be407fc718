"""`RequestCount`, which counts one request's tokens while its reply streams in."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from wakeline.agents.env.meter import Meter
from wakeline.agents.model.language_model import ToolSpec
from wakeline.agents.model.progress import Progress
from wakeline.records.messages import Message, Reply, ToolCall, Usage
from wakeline.records.text import require_size

_BYTES_PER_TOKEN = 4


def estimated_input(instructions: str, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> int:
    """Estimate the tokens that a model reads for a request."""
    texts = [instructions, *(f"{tool.name} {tool.description} {tool.input_schema}" for tool in tools)]
    texts += [f"{message.role} {message.text}{_as_text(message.calls)}" for message in messages]
    return _tokens(sum(map(_size, texts)))


class RequestCount:
    """The running count of one attempt. It ends the attempt, by raising, at a limit on tokens, time or size."""

    def __init__(self, meter: Meter, send_text: Callable[[str], None] | None, input_tokens: Callable[[], int]) -> None:
        self.progress = Progress(self._count)
        self._meter = meter
        self._send_text = send_text
        self._input_tokens = input_tokens
        self._bytes = 0

    def on_text(self, piece: str) -> None:
        """Count a piece of the answer's text, and pass it on unless it goes past a limit."""
        self._count(piece)
        if self._send_text:
            self._send_text(piece)

    def _count(self, piece: str) -> None:
        before = _tokens(self._bytes)
        self._bytes += _size(piece)
        self._meter.add_streaming(_tokens(self._bytes) - before)
        require_size("The model's reply", self._bytes)
        self._meter.require_within_limits()

    def end(self) -> None:
        """Take the running estimate off the meter, which is about to get the request's usage."""
        self._meter.add_streaming(-_tokens(self._bytes))

    def usage_of(self, reply: Reply) -> Usage:
        """Return the usage of an attempt that gave a reply: the provider's figures, with an estimate for any gap."""
        given = reply.usage
        if (given.input_tokens and given.output_tokens) or given.cost is not None:
            return given
        written = _size(f"{reply.text}{reply.reasoning}{_as_text(reply.calls)}")
        input_tokens = given.input_tokens or self._input_tokens()
        return replace(given, input_tokens=input_tokens, output_tokens=given.output_tokens or _tokens(written))

    def usage_of_failure(self, *, cut_short: bool) -> Usage:
        """Return the usage of an attempt that gave no reply. `cut_short` says that Wakeline ended the attempt itself.

        A request that the provider refused, or that never reached it, has used nothing.
        """
        if self.progress.reported is None and not self._bytes and not cut_short:
            return Usage()
        reported = self.progress.reported or Usage()
        if self.progress.finished and reported.total_tokens:
            return reported
        input_tokens = reported.input_tokens or self._input_tokens()
        output_tokens = max(reported.output_tokens, _tokens(self._bytes))
        return replace(reported, input_tokens=input_tokens, output_tokens=output_tokens, cost=None)


def _as_text(calls: Sequence[ToolCall | tuple[str, object]]) -> str:
    return "".join(f"{call.tool}{call.arguments}" if isinstance(call, ToolCall) else str(call) for call in calls)


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _tokens(size: int) -> int:
    return -(-size // _BYTES_PER_TOKEN)
