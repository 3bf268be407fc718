import pytest

from wakeline import MemoryStore, Unavailable
from wakeline.agents.journal import Journal
from wakeline.records import log
from wakeline.records.messages import Message, Role
from wakeline.records.record import now
from wakeline.records.threads import Thread


class Lagging(MemoryStore):
    """Its first reads miss what was written, as majority reads do until that has been replicated."""

    misses = 0

    async def find(self, kind, query):
        self.misses -= 1
        return [] if self.misses >= 0 else await super().find(kind, query)


async def add(journal, text):
    await journal.append(lambda _: [log.MessageAdded(message=Message(Role.USER, text, text))])


async def test_an_append_waits_for_a_rival_that_cannot_be_read_yet_and_gives_up_as_unavailable(monkeypatch):
    monkeypatch.setattr("wakeline.agents.journal._REPLICATION_PAUSES", (0, 0, 0))
    store = Lagging()
    thread = Thread(tenant="t", id="a", agent="a", owner="ana", title=None, created_at=now(), branch_id="", attached=[])
    await add(Journal(store, thread), "first")
    store.misses, late = 5, Journal(store, thread)
    with pytest.raises(Unavailable):
        await add(late, "second")
    await add(late, "second")
    assert [message.text for message in late.transcript.history] == ["first", "second"]
