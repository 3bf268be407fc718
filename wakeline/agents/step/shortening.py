"""Deciding how to shorten messages that take more room than a request has. Sizes are estimates, in tokens.

Shortening frees much more room than is needed at once. The requests that follow then only add to their end, so a
provider's cache of their start stays useful.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

from wakeline.agents.step.window import exchanges, tokens_in
from wakeline.records.messages import Message, Role
from wakeline.records.text import cut_to

BYTES_PER_TOKEN = 4
_STUB_BYTES = 500
"""How much is kept of an old message that is cut."""
_FRAME_TOKENS = 10
"""What a provider adds to a call or a result: an id and some punctuation."""


def size_of(messages: Iterable[Message]) -> int:
    """Estimate the tokens that messages take in a request, with their reasoning."""
    size = 0
    for message in messages:
        frames = len(message.calls) + (message.role is Role.TOOL)
        size += tokens_in([message]) + len(message.reasoning) // BYTES_PER_TOKEN + frames * _FRAME_TOKENS
    return size


def cut(message: Message, size: int = _STUB_BYTES) -> Message:
    """Return a message with only the start of its text, or the same message if that is short enough."""
    text = cut_to(message.text, size)
    return message if text == message.text else replace(message, text=text)


@dataclass(frozen=True, slots=True)
class Plan:
    """How to shorten some messages."""

    cut_ids: list[str]
    """The ids of the old messages that are cut from now on."""
    dropped: list[Message]
    """The oldest messages, for which a summary is to stand."""
    kept: list[Message]


def plan(messages: Sequence[Message], summary: int, carried: Sequence[Message], whole_room: int) -> Plan:
    """Plan to cut old tool results, and to summarise the oldest messages only if that is not enough.

    `summary` is the size of the present summary. The user's prompts in `carried` and the unread messages always stay.
    """
    prompts = {message.id for message in carried}
    room = whole_room - size_of(carried)
    newest = _unread(messages, room // 4)
    old = list(messages[: len(messages) - len(newest)])

    def size(some: Iterable[Message]) -> int:
        return size_of(message for message in some if message.id not in prompts)

    free = room - size(with_results_cut(newest, 0))
    beside_newest = room - size(newest)
    wanted = min(free // 2, beside_newest)
    cut_ids = []
    total = summary + size(old)
    # A message that can never fit goes first, so that it costs the other messages nothing.
    too_long = [at for at, message in enumerate(old) if size([message]) > max(whole_room, _STUB_BYTES)]
    results = [at for at, message in enumerate(old) if message.role is Role.TOOL]
    for at in [*too_long, *results]:
        if total <= wanted:
            break
        stub = cut(old[at])
        if stub is not old[at] and stub.id:
            total -= size([old[at]]) - size([stub])
            old[at] = stub
            cut_ids.append(stub.id)
    # A newest result that is to be cut anyway does not push out the whole conversation.
    allowed = wanted if beside_newest >= free // 4 else free // 2
    start = 0
    if total > allowed:
        start = _start_of_tail([*old, *newest], len(old), allowed // 2, prompts)
    return Plan(cut_ids, old[:start], [*old[start:], *newest])


def _unread(messages: Sequence[Message], room: int) -> list[Message]:
    """Return the newest exchange with the system messages around it, such as a hook's note or the note on an undo.

    Those before it are taken only as far as they fit in `room`, as one of them may have failed the previous turn.
    """
    end = len(messages)
    while end and messages[end - 1].role is Role.SYSTEM:
        end -= 1
    if not end or messages[end - 1].role is Role.ASSISTANT:
        end = len(messages)
    start = end - len(next(exchanges(reversed(messages[:end])), []))
    while start and messages[start - 1].role is Role.SYSTEM:
        room -= size_of([messages[start - 1]])
        if room < 0:
            break
        start -= 1
    return list(messages[start:])


def _start_of_tail(messages: list[Message], end: int, room: int, prompts: Container[str]) -> int:
    """Return the index from which the exchanges before `end` fit in `room`. It is a user's message if one is there."""
    start = end
    for exchange in exchanges(reversed(messages[:end])):
        room -= size_of(message for message in exchange if message.id not in prompts)
        if room < 0:
            break
        start -= len(exchange)
    return next((at for at in range(start, len(messages)) if messages[at].role is Role.USER), start)


def with_results_cut(messages: Sequence[Message], room: int) -> list[Message]:
    """Return the messages with their longest tool results cut so that all fit in `room`, but no shorter than a stub."""
    excess = (size_of(messages) - room) * BYTES_PER_TOKEN
    lengths = sorted(len(message.text.encode(errors="replace")) for message in messages if message.role is Role.TOOL)
    if excess <= 0 or not lengths:
        return list(messages)
    left = sum(lengths) - excess
    share = 0
    for at, length in enumerate(lengths):  # Short results stay whole, and the others share the rest equally.
        share = left // (len(lengths) - at)
        left -= min(length, share)
    share = max(share - BYTES_PER_TOKEN, _STUB_BYTES)
    return [cut(message, share) if message.role is Role.TOOL else message for message in messages]
