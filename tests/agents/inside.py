"""What these tests need of an agent that its public API does not give. Reads come afresh from the store."""

import pickle
from datetime import datetime
from types import SimpleNamespace

from wakeline.agents.agent import bound, definition_of
from wakeline.agents.env.conversation import Conversation
from wakeline.threads.create import attaching, update_thread
from wakeline.threads.log.thread_log import Journal, catch_up, read_journal
from wakeline.threads.log.turn_writer import Deposed, TurnLog

__all__ = [
    "Deposed",
    "attach",
    "close",
    "events",
    "last_turn",
    "messages",
    "open_turns_of_children",
    "set_clock",
    "stored_bytes",
    "take_over",
]


async def _reloaded(agent):
    own = await agent._setup.conversation.open()
    await catch_up([journal := Journal(own.store, own.thread)])
    return journal


async def events(agent):
    """The names of the thread's events, with each run of text deltas as one."""
    names = [type(event).__name__ for _, event in (await _reloaded(agent)).transcript.events]
    return [name for at, name in enumerate(names) if name != "TextDelta" or names[at - 1] != name]


async def messages(agent):
    return list((await _reloaded(agent)).transcript.history)


async def last_turn(agent):
    *_, turn = (await _reloaded(agent)).transcript.turns.values()
    return SimpleNamespace(
        status=turn.status.name,
        stop_reason=turn.stop_reason,
        usage=turn.usage,
        continuations=[step.continuation for step in turn.steps],
        kinds=[step.end.kind for step in turn.steps if step.end],
        calls=[call.execution for step in turn.steps for call in step.calls],
    )


async def attach(agent, **entities):
    """Start the agent's thread with these entities under these handles."""
    conversation, lineages = agent._setup.conversation, {handle: each.lineage_id for handle, each in entities.items()}
    await update_thread(await conversation.open(), await attaching(conversation.view, lineages))


async def take_over(agent):
    """Finish the agent's running turn as another server would, of which the first holder hears nothing."""
    journal = await _reloaded(agent)
    other = bound(agent, Conversation.of(agent._setup.conversation.view, journal), None, key=object())
    await other.run(await TurnLog.claim(journal, take_over=True))


async def close(agent):
    await definition_of(agent).model.close()


def stored_bytes(memory_store):
    return sum(len(pickle.dumps(record)) for table in memory_store._tables.values() for record in table.values())


def set_clock(monkeypatch, read):
    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return read()

    monkeypatch.setattr("wakeline.records.record.datetime", Clock)


async def open_turns_of_children(agent):
    journal = await _reloaded(agent)
    ids = [call.child.thread_id for call in journal.transcript.calls.values() if call.child]
    return [len((await read_journal(journal.store, journal.thread.tenant, id)).transcript.open_turns) for id in ids]
