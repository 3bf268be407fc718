"""`Shortenings`: how a thread's requests were shortened to fit a model, which later requests repeat."""

from dataclasses import dataclass, field

from wakeline.records import log
from wakeline.records.messages import Message
from wakeline.threads.fold.history import History


@dataclass(slots=True)
class Shortenings:
    """The sum of a thread's `Shortened` records."""

    cut_ids: set[str] = field(default_factory=set)
    summaries: dict[tuple[str | None, str], str] = field(default_factory=dict)
    """Each summary, by its `hiding` digest and its last message's id. Older ones serve a history that was rewound."""
    limits: dict[str, int] = field(default_factory=dict)
    """By model name, the estimated size of a request and its allowed reply that the provider's refusals have taught."""

    def __copy__(self) -> "Shortenings":
        return Shortenings(set(self.cut_ids), dict(self.summaries), dict(self.limits))

    def apply(self, record: log.Shortened) -> None:
        """Add a record."""
        self.cut_ids.update(record.cut)
        if record.through:
            self.summaries[record.hiding, record.through] = record.summary
        if record.limit is not None:
            self.limits[record.model] = record.limit

    def latest(self, history: History, hiding: str | None) -> tuple[str | None, list[Message]]:
        """Return the summary that covers most of a history, if any, and the messages after it. No other is read."""
        summary = None
        newer = []
        for message in reversed(history):
            summary = self.summaries.get((hiding, message.id), self.summaries.get((None, message.id)))
            if summary is not None:
                break
            newer.append(message)
        return summary, newer[::-1]
