"""Choosing the messages that an agent's scopes and history limits let a request carry."""

import hashlib
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from wakeline.agents.env.env import AgentEnv
from wakeline.agents.step.summaries import as_text, summarise, summary_message, with_gap
from wakeline.errors import ErrorKind, ModelError, ModelInaccessible
from wakeline.records import log
from wakeline.records.messages import Message
from wakeline.threads.fold.history import History
from wakeline.threads.log.turn_writer import TurnWriter


def tokens_in(messages: Iterable[Message]) -> int:
    """Estimate the tokens in some messages, at four bytes a token plus four tokens a message."""
    return sum(4 + len(as_text(message).encode(errors="replace")) // 4 for message in messages)


def exchanges(newest_first: Iterable[Message]) -> Iterator[list[Message]]:
    """Split messages into exchanges, the shortest runs that keep each tool call with its result.

    The newest exchange comes first, and the messages within an exchange are oldest first.
    """
    exchange: list[Message] = []
    missing_calls: set[str] = set()
    for message in newest_first:
        exchange.append(message)
        if message.call_id is not None:
            missing_calls.add(message.call_id)
        missing_calls -= {call.id for call in message.calls}
        if not missing_calls:
            yield exchange[::-1]
            exchange = []
    if exchange:
        yield exchange[::-1]


def ids_from(messages: History, truncate_at: int) -> set[str]:
    """Return the ids of the messages from index `truncate_at` on, and of earlier calls whose results are among them."""
    count = len(messages) - len(messages[:truncate_at])
    hidden: set[str] = set()
    for exchange in exchanges(reversed(messages)):
        if len(hidden) >= count:
            break
        hidden |= {message.id for message in exchange}
    return hidden


def visible_messages(messages: History, hidden: Sequence[Container[str]]) -> History:
    """Return the messages whose ids are in none of the `hidden` sets. Each open scope that hides messages has a set."""
    if not hidden:
        return messages
    return History().add(*(message for message in messages if not any(message.id in ids for ids in hidden)))


@dataclass(frozen=True, slots=True)
class _Budget:
    """The most messages and tokens that a request may carry. Infinity means no limit."""

    messages: float
    tokens: float

    def fit(self, newest_first: Iterable[Message]) -> tuple[list[Message], bool]:
        """Return the newest messages that fit, oldest first, and whether all of the messages fitted.

        Exchanges are kept or dropped whole, and the newest exchange is kept even if it is over the budget.
        """
        kept: list[list[Message]] = []
        count = tokens = 0
        all_fit = True
        for exchange in exchanges(newest_first):
            count += len(exchange)
            if self.tokens < math.inf:
                tokens += tokens_in(exchange)
            if kept and (count > self.messages or tokens > self.tokens):
                all_fit = False
                break
            kept.append(exchange)
        return [message for exchange in reversed(kept) for message in exchange], all_fit


async def window(messages: History, env: AgentEnv, turn_writer: TurnWriter) -> History:
    """Return the messages that a request is to carry.

    The turn's input and the latest user message are always carried, even if they fall outside the history limits.
    """
    config = env.config
    messages = visible_messages(messages, env.scoped("hidden"))
    if config.get("history_limit") is None and config.get("history_tokens") is None:
        return messages
    budget = _Budget(config.get("history_limit") or math.inf, config.get("history_tokens") or math.inf)
    summary = _stored_summary(env, turn_writer) if config.get("summarize") else None
    kept, all_fit = budget.fit(_newer_than(summary, messages))
    if all_fit and len(kept) == len(messages):
        return messages
    if not all_fit and config.get("summarize"):
        # Keep only half of the budget, so that the next few steps need no new summary.
        kept, _ = _Budget(budget.messages / 2, budget.tokens / 2).fit(_newer_than(summary, messages))
        summary = await _extend_summary(env, summary, messages, len(kept))
        turn_writer.add(summary)
        await turn_writer.flush()
    prompts = [message for message in user_prompts(messages, turn_writer.turn.input) if message not in kept]
    opening = [summary_message(summary.text)] if summary else []
    return History().add(*opening, *prompts, *kept)


def _stored_summary(env: AgentEnv, turn_writer: TurnWriter) -> log.Summarised | None:
    """Return the summary that was made with the same messages hidden as now, or else the thread's general summary."""
    projection = turn_writer.thread_log.projection
    scoped = projection.scoped_summary
    if scoped and scoped.hiding == hidden_digest(env):
        return scoped
    return projection.summary


def hidden_digest(env: AgentEnv) -> str | None:
    """Return a digest of the ids of the messages that the open scopes hide, or None if they hide no message."""
    ids = sorted({id for hidden in env.scoped("hidden") for id in hidden})
    if not ids:
        return None
    return hashlib.sha256(" ".join(ids).encode()).hexdigest()[:32]


def _newer_than(summary: log.Summarised | None, messages: History) -> Iterator[Message]:
    """Iterate, newest first, over the messages that a summary does not cover."""
    if summary is None:
        return reversed(messages)
    return takewhile(lambda message: message.id != summary.through, reversed(messages))


def user_prompts(messages: History, turn_input: Message | None) -> list[Message]:
    """Return the turn's input, as hooks have left it in `messages`, and the latest user message if that is another."""
    newest_first = messages._by_user()
    latest = next(newest_first, None)
    if latest is None:
        return []
    if turn_input is not None and latest.id != turn_input.id:
        for message in newest_first:
            if message.id == turn_input.id:
                return [message, latest]
    return [latest]


async def _extend_summary(
    env: AgentEnv, previous: log.Summarised | None, messages: History, kept_count: int
) -> log.Summarised:
    """Summarise all but the newest `kept_count` messages, building on the previous summary where that applies."""
    hiding = hidden_digest(env)
    uncovered = list(_newer_than(previous, messages))
    dropped = uncovered[kept_count:][::-1]
    # The previous summary covers nothing if its last message has since been removed from the history.
    so_far = previous.text if previous and len(uncovered) < len(messages) else None
    try:
        text = await summarise(env, so_far, dropped)
    except ModelError as error:
        if error.kind is not ErrorKind.MODEL or isinstance(error, ModelInaccessible):
            raise
        await env.model.check()  # A model that cannot be set up says nothing about these messages.
        text = with_gap(so_far)  # Every later turn would meet the same refusal.
    return log.Summarised(through=dropped[-1].id, text=text, hiding=hiding)
