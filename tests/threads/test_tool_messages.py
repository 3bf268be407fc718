"""A past tool message is what the model was sent, whichever server reads it."""

import pytest

from tests.agents.scripts import DONE, REFUSE, playing, refuse
from wakeline import App, MemoryStore, Reply, Role
from wakeline.records import log
from wakeline.records.executions import Outcome, ToolStatus
from wakeline.threads.fold import results

CREATE = 'mutation { threadCreate(agent: "agent") { thread { id } } }'
START = 'mutation($t: ID!) { turnStart(threadId: $t, message: "Go", wait: true) { turn { id } } }'
READ = "query($t: ID!) { thread(id: $t) { messages { nodes { role text } } } }"


def report() -> list[str]:
    return ["é" * 2500]


def rest() -> None:
    pass


@pytest.mark.parametrize(("then", "now"), [(2001, 65_536), (65_536, 300)])
async def test_a_reader_with_other_settings_and_words_shows_what_was_sent(monkeypatch, then, now):
    def script(state):
        sent[:] = [message.text for message in state.messages if message.role is Role.TOOL]
        return DONE if state.execution.step_count else Reply(calls=[("report", {}), ("rest", {}), *REFUSE.calls])

    sent, store = [], MemoryStore()
    app = App(agents=[playing(script, tools=[report, rest, refuse])])
    async with app.open(store=store, max_model_bytes=then) as opened:
        thread = {"t": (await opened.execute(CREATE)).data["threadCreate"]["thread"]["id"]}
        await opened.execute(START, thread)
    assert sent[1:] == ["Done.", "Refused: Not today"]
    assert ("[Cut" in sent[0]) == (then < 5000) and len(sent[0].encode()) <= then
    monkeypatch.setattr(results, "_LEADS", {ToolStatus.REFUSED: "No: "})
    monkeypatch.setattr(results, "_NO_RESULT", "Fine.")
    async with app.open(store=store, max_model_bytes=now) as opened:
        messages = (await opened.execute(READ, thread)).data["thread"]["messages"]["nodes"]
    assert [message["text"] for message in messages if message["role"] == "TOOL"] == sent


@pytest.mark.parametrize(
    ("outcome", "text"),
    [
        (Outcome(ToolStatus.SUCCEEDED), "Done."),
        (Outcome(ToolStatus.SUCCEEDED, {"a": ["é"]}, note="Note"), 'Note\n{"a":["é"]}'),
        (Outcome(ToolStatus.SUCCEEDED, "x" * 70_000), "x" * 65_499 + "\n[Cut: the whole takes 70,000 bytes.]"),
        (Outcome(ToolStatus.REFUSED, error="Why"), "Refused: Why"),
        (Outcome(ToolStatus.FAILED, error="Why"), "Error: Why"),
        (Outcome(ToolStatus.CONFLICTED, error="Why"), "Conflict: Why"),
        (Outcome(ToolStatus.BLOCKED, error="Why"), "Blocked: Why"),
        (Outcome(ToolStatus.REJECTED, error="Why"), "Rejected: Why"),
        (Outcome(ToolStatus.CANCELLED, error="Why"), "Why"),
    ],
    ids=range(9),
)
def test_a_record_of_format_1_keeps_the_words_of_its_release(monkeypatch, outcome, text):
    monkeypatch.setattr(results, "_LEADS", {})
    monkeypatch.setattr(results, "limits", None)
    assert results.result_message(log.ToolCallCompleted(call_id="c", outcome=outcome)).text == text
