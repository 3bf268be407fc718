"""`Shortenings`: how a thread's requests were shortened to fit a model, which later requests repeat."""

from dataclasses import dataclass, field

from wakeline.records import log
from wakeline.records.messages import Message, Role
from wakeline.threads.fold.history import History


@dataclass(slots=True)
class Shortenings:
    """The sum of a thread's `Shortened` records."""

    cut_ids: set[str] = field(default_factory=set)
    summaries: dict[tuple[str | None, str], str] = field(default_factory=dict)
    """Each summary, by its `hiding` digest and its last message's id. Older ones serve a history that was rewound."""
    covered: dict[tuple[str | None, str], History] = field(default_factory=dict)
    """The start of the history for which each summary was made."""
    limits: dict[str, int] = field(default_factory=dict)
    """By model name, the estimated size of a request and its allowed reply that the provider's refusals have taught."""

    def __copy__(self) -> "Shortenings":
        return Shortenings(set(self.cut_ids), dict(self.summaries), dict(self.covered), dict(self.limits))

    def apply(self, record: log.Shortened, history: History) -> None:
        """Add a record that was made when the thread had this history."""
        self.cut_ids.update(record.cut)
        if record.through:
            self.summaries[record.hiding, record.through] = record.summary
            self.covered[record.hiding, record.through] = _through(history, record.through)
        if record.limit is not None:
            self.limits[record.model] = record.limit

    def latest(self, history: History, hiding: str | None, whole: History) -> tuple[str | None, list[Message]]:
        """Return the summary that covers most of a history, if any, and the messages after it. No other is read.

        `whole` is the thread's history. A summary of messages that a hook has since changed or removed there is void.
        """
        newer: list[Message] = []
        for message in reversed(history):
            for key in ((hiding, message.id), (None, message.id)):
                if key in self.summaries and _same_talk(self.covered[key], _through(whole, message.id)):
                    return self.summaries[key], newer[::-1]
            newer.append(message)
        return None, newer[::-1]


def _through(history: History, id: str) -> History:
    """Return a history up to and including the message with an id, or the empty history if it has none."""
    later = next((count for count, message in enumerate(reversed(history)) if message.id == id), len(history))
    return history._first(len(history) - later)


def _same_talk(one: History, other: History) -> bool:
    """Return whether two histories are equal but for their system messages, which a hook may renew at every step."""
    shared = one._shared_length(other)
    ours, theirs = ([each for each in side._after(shared) if each.role is not Role.SYSTEM] for side in (one, other))
    return ours == theirs
