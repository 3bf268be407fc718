"""A conversation's messages, as a chain that versions share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import overload

from wakeline.records import log
from wakeline.records.messages import Message, Role


class History(Sequence[Message]):
    """An immutable sequence of messages. Each points to the one before it, so adding one copies nothing."""

    __slots__ = ("_asked", "_last", "_length", "_parent")

    def __init__(self) -> None:
        self._parent: History = self
        self._last: Message | None = None
        self._length = 0
        self._asked: History = self
        """The history up to the latest user message before the last message."""

    def add(self, *messages: Message) -> "History":
        """This history with more messages after it."""
        history = self
        for message in messages:
            longer = History.__new__(History)
            longer._parent, longer._last, longer._length = history, message, history._length + 1
            longer._asked = history._through_user()
            history = longer
        return history

    def _through_user(self) -> "History":
        return self if self._last and self._last.role is Role.USER else self._asked

    def _by_user(self) -> Iterator[Message]:
        """The user's messages, newest first, at a cost that does not grow with the others."""
        history = self._through_user()
        while history._last is not None:
            yield history._last
            history = history._asked

    def _first(self, count: int) -> "History":
        """The history as it was when it had so many messages."""
        history = self
        for _ in range(self._length - max(count, 0)):
            history = history._parent
        return history

    def _becoming(self, messages: Iterable[Message]) -> "History":
        """A history of these messages that shares as much of this one as it can."""
        if isinstance(messages, History) and messages._shared_length(self):
            return messages
        messages = list(messages)
        same = next(
            (at for at, (a, b) in enumerate(zip(self, messages, strict=False)) if a != b), min(len(self), len(messages))
        )
        return self._first(same).add(*messages[same:])

    def _shared_length(self, other: "History") -> int:
        """How many messages the two had when they parted."""
        ours, theirs = self._first(len(other)), other._first(len(self))
        while ours is not theirs and ours._length:
            ours, theirs = ours._parent, theirs._parent
        return ours._length

    def _after(self, count: int) -> list[Message]:
        """The messages that follow the first `count`, at a cost that does not grow with those."""
        backwards = reversed(self)
        return [next(backwards) for _ in range(self._length - max(count, 0))][::-1]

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
        return next(reversed(self._first(range(self._length)[index] + 1)))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, History | list | tuple) and list(self) == list(other))

    def __repr__(self) -> str:
        return f"History({list(self)!r})"


def rewriting(history: History, target: History, known: Mapping[str, Message]) -> list[log.LogRecord]:
    """The records that turn one history into another, naming by id the messages that a log has already."""
    shared = target._shared_length(history)
    rest = target._after(shared)
    old = [*takewhile(lambda message: known.get(message.id) == message, rest)]
    rewound = [log.HistoryRewound(length=shared, then=tuple(message.id for message in old))]
    added = [log.MessageAdded(message=message) for message in rest[len(old) :]]
    return [*rewound, *added] if old or shared < len(history) or not added else [*added]
