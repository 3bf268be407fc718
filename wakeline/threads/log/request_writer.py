"""`RequestWriter`, which decides what a turn's log must say about the requests of its steps.

Most steps send the thread's latest request again, and get a reply. The log says nothing of such a request: the reply
implies it. Every other request has a `Requested` record.
"""

from collections.abc import Mapping

from wakeline.records import log
from wakeline.records.requests import StoredRequest
from wakeline.threads.fold.entries import TurnEntry
from wakeline.threads.fold.requests import ThreadRequests


class RequestWriter:
    """The state of one holder's requests. It runs ahead of the projection, which lacks the buffered records."""

    def __init__(self, requests: ThreadRequests, turn: TurnEntry) -> None:
        self._folded = requests
        self._turn_id = turn.id
        self._latest = requests.latest
        self._written: set[str] = set()
        """The digests of the requests and texts that this holder has put in the log."""
        step = turn.open_step
        self.in_step = step is not None
        self._replied = bool(step and step.replies)
        self._logged = bool(step and step.logged_requests is not None)
        """Whether the open step has a record of its own, so that its reply implies nothing."""
        self._implied = step.requests[0] if step and step.requests and not self._logged else None
        """The open step's only request so far, if that has no record."""

    def knows(self, digest: str) -> bool:
        """Return whether the log holds the request or the text with this digest."""
        return digest in self._written or digest in self._folded.stored or digest in self._folded.texts

    def records_of(
        self, digest: str, attachments: dict[str, str], request: StoredRequest | None, texts: Mapping[str, str]
    ) -> list[log.LogRecord]:
        """Return the records for a request that is about to be sent. `request` is None if the log knows its digest."""
        latest = self._latest
        is_first = not (self._logged or self._implied)
        if is_first and latest and (latest.digest, latest.attachments) == (digest, attachments):
            self._implied = latest
            return []
        earlier = self._spell_out()
        new_texts = {name: text for name, text in texts.items() if not self.knows(name)}
        self._latest = log.Requested(
            turn_id=self._turn_id, digest=digest, attachments=attachments, request=request, texts=new_texts
        )
        self._written |= {digest, *new_texts}
        self._logged = True
        return [*earlier, self._latest]

    def records_before(self, record: log.LogRecord) -> list[log.LogRecord]:
        """Follow the turn's next record, and return the records that must come before it."""
        if isinstance(record, log.StepStarted):
            self.in_step = True
            self._replied = self._logged = False
            self._implied = None
        elif isinstance(record, log.Replied) and not record.direct:
            self._replied = True
            if self._latest and not (self._logged or self._implied):
                self._logged = True
                return [log.NothingRequested(turn_id=self._turn_id)]
        elif isinstance(record, log.StepCompleted):
            self.in_step = False
            if not self._replied:
                return self._spell_out()
        return []

    def _spell_out(self) -> list[log.LogRecord]:
        """Return the record for the step's implied request, if it has one."""
        implied, self._implied = self._implied, None
        if implied is None:
            return []
        return [log.Requested(turn_id=self._turn_id, digest=implied.digest, attachments=implied.attachments)]
