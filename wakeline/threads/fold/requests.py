"""`ThreadRequests`, the part of a thread's projection that knows the requests which its model was sent."""

from dataclasses import dataclass, field, replace

from wakeline.records import log
from wakeline.records.requests import StoredRequest
from wakeline.threads.fold.entries import StepEntry


@dataclass(slots=True)
class ThreadRequests:
    """The distinct requests and texts in a thread's log, by their digests. A fork starts with those of its parent."""

    stored: dict[str, StoredRequest] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    latest: log.Requested | None = None

    def __copy__(self) -> "ThreadRequests":
        return replace(self, stored=dict(self.stored), texts=dict(self.texts))

    def apply(self, step: StepEntry, record: log.Requested | log.NothingRequested) -> None:
        """Note that a step has sent a request, or that its reply came without one."""
        if step.logged_requests is None:
            step.logged_requests = []
        if isinstance(record, log.Requested):
            step.logged_requests.append(record)
            self.latest = record
            self.texts |= record.texts
            if record.request:
                self.stored[record.digest] = record.request
