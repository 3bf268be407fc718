"""`History`, a conversation's messages as a chain whose start is shared between versions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from typing import overload

from wakeline.records import log
from wakeline.records.messages import Message, Role


class History(Sequence[Message]):
    """An immutable sequence of messages. Each history links to the one before, so adding a message copies nothing."""

    __slots__ = ("_last", "_length", "_parent", "_previous_user")

    def __init__(self) -> None:
        self._parent: History = self
        self._last: Message | None = None
        self._length = 0
        self._previous_user: History = self
        """The latest earlier history that ends in a user's message, or the empty history if there is none."""

    def add(self, *messages: Message) -> "History":
        """Return a new history that has the given messages after the messages of this history."""
        history = self
        for message in messages:
            longer = History.__new__(History)
            longer._parent = history
            longer._last = message
            longer._length = history._length + 1
            longer._previous_user = history._through_user()
            history = longer
        return history

    def _through_user(self) -> "History":
        """Return this history up to and including its latest user message, or the empty history if it has none."""
        return self if self._last and self._last.role is Role.USER else self._previous_user

    def _by_user(self) -> Iterator[Message]:
        """Yield the user's messages, newest first, without stepping through the messages between them."""
        history = self._through_user()
        while history._last is not None:
            yield history._last
            history = history._previous_user

    def _first(self, count: int) -> "History":
        """Return the history of only the first `count` messages."""
        history = self
        for _ in range(self._length - max(count, 0)):
            history = history._parent
        return history

    def _becoming(self, messages: Iterable[Message]) -> "History":
        """Return a history of the given messages that shares the longest possible start with this history."""
        if isinstance(messages, History) and messages._shared_length(self):
            return messages
        messages = list(messages)
        same = 0
        for ours, theirs in zip(self, messages, strict=False):
            if ours != theirs:
                break
            same += 1
        return self._first(same).add(*messages[same:])

    def _shared_length(self, other: "History") -> int:
        """Return the length of the start that two histories share as the same links, and not just as equal messages."""
        ours, theirs = self._first(len(other)), other._first(len(self))
        while ours is not theirs and ours._length:
            ours, theirs = ours._parent, theirs._parent
        return ours._length

    def _after(self, count: int) -> list[Message]:
        """Return the messages after the first `count`, without stepping through those first messages."""
        wanted = max(self._length - max(count, 0), 0)
        newest_first = list(islice(reversed(self), wanted))
        return newest_first[::-1]

    def __len__(self) -> int:
        return self._length

    def __reversed__(self) -> Iterator[Message]:
        history = self
        while history._last is not None:
            yield history._last
            history = history._parent

    def __iter__(self) -> Iterator[Message]:
        return iter(self._after(0))

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, slice):
            return self._after(0)[index]
        position = range(self._length)[index]  # Resolves a negative index, and raises `IndexError`.
        message = self._first(position + 1)._last
        assert message is not None
        return message

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, History | list | tuple) and list(self) == list(other))

    def __repr__(self) -> str:
        return f"History({list(self)!r})"


def rewrite_records(history: History, target: History, known: Mapping[str, Message]) -> list[log.LogRecord]:
    """Return the log records that turn `history` into `target`.

    `known` has the messages that the log already holds, by id. Where possible, the records name such a message by its
    id and do not store it again.
    """
    shared = target._shared_length(history)
    rest = target._after(shared)
    reused = list(takewhile(lambda message: known.get(message.id) == message, rest))
    added: list[log.LogRecord] = [log.MessageAdded(message=message) for message in rest[len(reused) :]]
    if added and not reused and shared == len(history):
        return added
    return [log.HistoryRewound(length=shared, then=tuple(message.id for message in reused)), *added]
