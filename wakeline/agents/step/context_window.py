"""`ContextWindow`, which keeps a step's request inside what its model can read. The stored history stays whole."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace

from wakeline.agents.env.env import AgentEnv
from wakeline.agents.model.language_model import ToolSpec
from wakeline.agents.step.shortening import BYTES_PER_TOKEN, cut, plan, size_of, with_results_cut
from wakeline.agents.step.summaries import summarise, summary_message, with_gap
from wakeline.agents.step.window import hidden_digest, user_prompts
from wakeline.errors import ContextOverflow, ErrorKind, ModelError
from wakeline.records import log
from wakeline.records.messages import Message, Reply
from wakeline.records.text import compact, cut_to
from wakeline.threads.fold.history import History
from wakeline.threads.log.turn_writer import TurnWriter

_SHARE = 0.75
"""The share of a window that a request may fill. The rest is for the reply, and for errors of the estimate."""
_AFTER_REFUSAL = 0.7
"""The share of a refused request's messages that is tried next, if the provider's own figure does not explain it."""
_HOPELESS = 1.5
"""How many windows the parts that cannot be shortened must be estimated at, for no shortening to be tried."""
_LEAST_SUMMARY_BYTES = 200
_TOO_LONG = (
    "The request is too long for the model even without the earlier conversation: the user's message takes about "
    "{:,} tokens, and the instructions, attachments and tools {:,}. {} The thread can go on. {}"
)
_SEND_LESS = "Send less at once."
_ATTACH_LESS = "Detach an entity, or shorten the instructions, or offer fewer tools, or use a larger model."


class _OverLimit(BaseException):
    """Raised through a driver in place of sending a request that is too long. The driver must not catch it."""


class ContextWindow:
    """The messages of one step's request, which get shorter each time that the request proves too long.

    The shortening is logged at the end, so a message that can never fit costs the thread none of its history.
    """

    def __init__(self, env: AgentEnv, turn_writer: TurnWriter, history: History) -> None:
        self._env = env
        self._turn_writer = turn_writer
        self._history = history
        self._stored = turn_writer.thread_log.projection.shortenings
        self._summary: str | None = None
        self._kept: Sequence[Message] = history
        """The messages after the summary, with the old ones cut."""
        self._messages = history
        """The messages that the driver is given."""
        self._request: tuple[str, Sequence[Message], Sequence[ToolSpec]] | None = None
        self._limit: int | None = None
        """The estimated size that a request should not pass, if any is known."""
        self._window: int | None = None
        """The model's window, as the provider has just stated it or else as the model library knows it."""
        self._shortened = False
        self._record = log.Shortened()
        self._dropped = 0
        self._summary_error: ModelError | None = None
        if self._stored.cut_ids or self._stored.summaries:
            self._summary, newer = self._stored.latest(history, hidden_digest(env), turn_writer.history)
            self._kept = [cut(message) if message.id in self._stored.cut_ids else message for message in newer]
            self._messages = History().add(*self._carried())

    async def reply(self, produce: Callable[[History], Awaitable[Reply]]) -> Reply:
        """Return the reply that `produce` gets for the messages, calling it again with fewer if they are too long."""
        try:
            reply = await self._first_reply(produce)
        except ContextOverflow:
            raise
        except BaseException:
            self._log(answered=False)  # The next attempt need not pay for the summary again.
            raise
        if self._log(answered=True):
            await self._turn_writer.flush()  # The next step reads the shortening from the projection.
        return reply

    async def _first_reply(self, produce: Callable[[History], Awaitable[Reply]]) -> Reply:
        refused: int | None = None
        while True:
            self._request = None
            token = _current.set(self)
            try:
                return await produce(self._messages)
            except _OverLimit:
                await self._shorten()
            except ContextOverflow as error:
                size = self._size()
                await self._learn(error, size)
                before, fixed = size_of(self._messages), self._fixed_size()
                await self._shorten()
                if size_of(self._messages) >= before or (refused is not None and size >= refused):
                    advice = _ATTACH_LESS if fixed > size // 2 else _SEND_LESS
                    raise ContextOverflow(_TOO_LONG.format(size_of(self._prompts()), fixed, advice, error)) from error
                refused = size
            finally:
                _current.reset(token)

    async def _check(self, instructions: str, messages: Sequence[Message], tools: Sequence[ToolSpec]) -> None:
        self._request = instructions, messages, tools
        if not self._shortened:  # Once all is done that can be, the provider is the judge.
            self._limit = await self._known_limit()
            if self._limit is not None and self._size() > self._limit:
                raise _OverLimit

    async def _known_limit(self) -> int | None:
        """Return the lower of the limits that follow from the model's window and from this thread's refusals."""
        model = self._env.model
        reply = self._reply_size()
        limits = [self._limit]
        for each in model._chain:
            learnt = self._stored.limits.get(each._label or "", 0)
            if learnt > reply:
                limits.append(learnt - reply)
        self._window = self._window or await model._context_window()
        if window := self._window:
            usual = min(int(window * _SHARE), int((window - reply) * 0.9))
            # However long the instructions and tools are, the messages get half of what those leave.
            limits.append(max(usual, (self._fixed_size() + window - reply) // 2, window // 8))
        return min((limit for limit in limits if limit is not None), default=None)

    async def _learn(self, error: ContextOverflow, size: int) -> None:
        """Lower the limit after the provider refused a request of this size."""
        self._window = error.window or self._window
        self._limit = await self._known_limit()
        if self._limit is None or self._limit >= size or self._shortened:
            fixed = self._fixed_size()
            self._limit = min(self._limit or size, fixed + int((size - fixed) * _AFTER_REFUSAL))
        model = error.model or self._env.model._label or ""
        self._record = replace(self._record, model=model, limit=self._limit + self._reply_size())

    def _reply_size(self) -> int:
        """Return the most tokens that the settings allow any of the models for its reply, or 0 if they do not say."""
        own = (each._own_settings.get("max_tokens") or 0 for each in self._env.model._chain)
        return int(self._env.config.get("max_output_tokens") or max(own))

    def _fixed_size(self) -> int:
        """Estimate how much of the latest request is not its messages: the instructions, attachments and tools."""
        return max(self._size() - size_of(self._messages), 0)

    def _size(self) -> int:
        """Estimate the size of the latest request."""
        instructions, messages, tools = self._request or ("", self._messages, ())
        definitions = compact([[tool.name, tool.description, tool.input_schema] for tool in tools])
        fixed = len((instructions + definitions).encode(errors="replace")) // BYTES_PER_TOKEN
        return fixed + 20 * len(tools) + size_of(messages)

    async def _shorten(self) -> None:
        """Cut old results, then summarise old messages, and last cut the newest results, until the request fits."""
        assert self._limit is not None
        self._shortened = True
        fixed = self._fixed_size()
        room = self._limit - fixed
        prompts = self._prompts()
        if self._window and fixed + size_of(prompts) > self._window * _HOPELESS:
            return
        summary = 0 if self._summary is None else size_of([summary_message(self._summary)])
        planned = plan(self._kept, summary, prompts, room)
        self._record = replace(self._record, cut=(*self._record.cut, *planned.cut_ids))
        if any(message not in prompts for message in planned.dropped):
            text = await self._summarise(planned.dropped)
            self._summary = cut_to(text, max(self._limit * BYTES_PER_TOKEN // 8, _LEAST_SUMMARY_BYTES))
            self._kept = planned.kept
            self._dropped += len(planned.dropped)
            self._record = replace(self._record, through=planned.dropped[-1].id or None, summary=self._summary)
        else:
            self._kept = [*planned.dropped, *planned.kept]
        messages = with_results_cut(self._carried(), room)
        excess = size_of(messages) - room
        if self._summary is not None and excess > 0:  # Only this request loses part of the summary.
            left = (size_of(messages[:1]) - excess) * BYTES_PER_TOKEN
            messages[0] = cut(messages[0], max(left, _LEAST_SUMMARY_BYTES))
        self._messages = History().add(*messages)

    async def _summarise(self, messages: list[Message]) -> str:
        """Return the new summary. If none is wanted or can be had, the messages are left out with a note."""
        assert self._limit is not None
        if self._env.config.get("summarize") is not False:
            room = self._limit * BYTES_PER_TOKEN * 9 // 10
            try:
                return await summarise(self._env, self._summary, messages, room)
            except ModelError as error:
                self._summary_error = error
        return with_gap(self._summary)

    def _prompts(self) -> list[Message]:
        prompts = user_prompts(self._history, self._turn_writer.turn.input)
        return [cut(prompt) if prompt.id in self._stored.cut_ids else prompt for prompt in prompts]

    def _carried(self) -> list[Message]:
        """Return the summary, the user's prompts that it covers, and the messages after it."""
        if self._summary is None:
            return list(self._kept)
        kept_ids = {message.id for message in self._kept}
        covered = [prompt for prompt in self._prompts() if prompt.id not in kept_ids]
        return [summary_message(self._summary), *covered, *self._kept]

    def _log(self, *, answered: bool) -> bool:
        """Log the shortening for later requests, with its event. Return whether there was any."""
        if not self._shortened:
            return False
        record = replace(self._record, hiding=hidden_digest(self._env))
        error = self._summary_error
        if error and not (answered and error.kind is ErrorKind.MODEL):  # A later step may get the summary after all.
            record = replace(record, through=None, summary="")
        whole = {message.id: message for message in self._kept}
        newest_cut = sum(whole.get(message.id, message) is not message for message in self._messages if message.id)
        self._turn_writer.add(record)
        if record.cut or self._dropped or newest_cut:
            cut_count = sum(id in whole for id in record.cut) + newest_cut
            self._turn_writer.add(log.HistoryShortened(cut_messages=cut_count, summarized_messages=self._dropped))
        return True


_current: ContextVar[ContextWindow | None] = ContextVar("wakeline_context_window", default=None)


async def require_fit(
    turn_writer: TurnWriter, instructions: str, messages: Sequence[Message], tools: Sequence[ToolSpec]
) -> None:
    """Tell the step's `ContextWindow` what is about to be sent. If that is too long, the driver is run again."""
    window = _current.get()
    if window and window._turn_writer is turn_writer:
        await window._check(instructions, messages, tools)
