"""The fault harness notices what it is meant to, and leaves no process behind."""

import json
import signal
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from faults import bank, checks, club_checks
from faults.dependencies import Anomaly, Dependencies
from faults.history import Read, Transaction, Version
from faults.model import replay
from faults.plan import KINDS, plan_for
from faults.processes import Child
from faults.rules import RULES
from faults.serial_order import serial_order, torn_reads

MESSAGE = json.dumps({"tool": "wire", "source": "A0", "target": "A1", "amount": 5, "number": 7})
STEPS = {"nodes": [{"toolExecutions": [{"status": "SUCCEEDED", "keptOn": None}]}]}
TURN = {"id": "t", "input": MESSAGE, "status": "COMPLETED", "error": None, "steps": STEPS}
OPENING = dict.fromkeys(bank.ACCOUNTS, bank.OPENING_BALANCE)
NAMES = ["TurnQueued", "TurnStarted", "StepStarted", "ToolCallStarted", "ToolCallCompleted", "StepCompleted"]
EVENTS = [{"seq": seq, "turnId": "t", "__typename": name} for seq, name in enumerate([*NAMES, "TurnFinished"])]


def test_a_seed_decides_the_plan_and_a_short_one_has_every_kind_of_fault():
    assert plan_for(1, 50, 7) == plan_for(1, 50, 7) != plan_for(2, 50, 7)
    assert {fault.kind for fault in plan_for(1, 50, 7).faults} == set(KINDS)


def test_the_short_plan_has_every_rule_of_the_club():
    steps = [step for errand in plan_for(1, 150, 15).errands for step in errand]
    used = {step.get("rule") or step["tool"].removesuffix("_idempotent") for step in steps}
    assert used == RULES.keys() - {"found_club"}


def test_the_money_of_a_wire_whose_edits_are_kept_on_a_branch_stays_where_it_was():
    kept = TURN | {"steps": {"nodes": [{"toolExecutions": [{"status": "SUCCEEDED", "keptOn": {"id": "b"}}]}]}}
    assert not [*checks.money_problems([kept], OPENING)]
    assert [*checks.money_problems([kept], OPENING | {"A0": 995, "A1": 1005})]


@pytest.mark.parametrize(("source", "target", "count"), [(995, 1005, 0), (995, 1000, 2), (990, 1010, 2)])
def test_money_that_is_lost_or_moved_twice_is_a_problem(source, target, count):
    assert len([*checks.money_problems([TURN], OPENING | {"A0": source, "A1": target})]) == count


@pytest.mark.parametrize(
    ("turns", "count"), [([TURN], 0), ([], 1), ([TURN, TURN | {"id": "u"}], 1), ([TURN | {"status": "RUNNING"}], 1)]
)
def test_a_message_without_exactly_one_finished_turn_is_a_problem(turns, count):
    assert len([*checks.turn_problems(turns, {MESSAGE: "t"})]) == count


@pytest.mark.parametrize(("runs", "count"), [([7], 0), ([], 1), ([7, 7], 1)])
def test_a_wire_that_succeeded_without_running_exactly_once_is_a_problem(runs, count):
    assert len([*checks.run_problems([TURN], runs)]) == count


@pytest.mark.parametrize(("seen", "count"), [(EVENTS, 0), (EVENTS[1:], 1), (EVENTS * 2, 1), (EVENTS[::-1], 1)])
def test_an_event_that_is_missed_repeated_or_out_of_order_is_a_problem(seen, count):
    subscriber = SimpleNamespace(thread_id="thread", events=seen)
    assert len([*checks.event_problems([TURN], EVENTS, [subscriber], "thread")]) == count


async def test_a_frozen_child_is_killed_when_a_run_fails(tmp_path):
    with (
        pytest.raises(LookupError),
        Child([sys.executable, "-c", "import signal; signal.pause()"], tmp_path / "log") as child,
    ):
        await child.start()
        child.process.send_signal(signal.SIGSTOP)
        raise LookupError
    assert child.process.returncode == -signal.SIGKILL


def transaction(name, reads="", writes=""):
    """`x1` is version 1 of the root x. A read `?` finds nothing, and `?p0` finds p0. Only p and q can be found so.

    A write `-p1` deletes p, and `~p1` gives it values that the search does not match.
    """

    def read(text):
        if text.startswith("?"):
            return Read({"wanted": True}, tuple(filter(None, [text[1:]])))
        return Read({"name": text[0]}, (text,))

    def write(text):
        root, number = text[-2], int(text[-1])
        values = None if text[0] == "-" else {"name": root, "wanted": text[0] in "pq"}
        return Version(text[-2:], root, values, f"{root}{number - 1}" if number else None)

    return Transaction(name, tuple(map(read, reads.split())), tuple(map(write, writes.split())))


def dependencies_of(writers):
    """The writers are A, B and so on. They follow the writer 0, who makes the roots x and y."""
    rest = [transaction(name, *writer) for name, writer in zip("ABCDE", writers, strict=False)]
    return Dependencies([transaction("0", writes="x0 y0"), *rest])


@pytest.mark.parametrize(
    ("writers", "order"),
    [
        pytest.param([("x0", "x1"), ("x1 y0", "y1")], "0AB", id="one after the other"),
        pytest.param([("", "p0"), ("? x0", "x1")], "0BA", id="a search takes effect before an earlier commit"),
        pytest.param([("x0", "p0"), ("p0", "-p1"), ("? x0", "x1")], "0ABC", id="a search after a removal"),
        pytest.param([("", "p0"), ("y0", "y1 -p1"), ("? y0", "x1")], "0CAB", id="a search before a root came and went"),
        pytest.param([("x0", "p0"), ("? x0", "x1"), ("", "~p1")], "0ACB", id="a search after a later commit"),
    ],
)
def test_a_serial_order_is_found_even_if_it_is_not_that_of_the_commits(writers, order):
    assert "".join(each.name for each in serial_order(dependencies_of(writers))) == order


@pytest.mark.parametrize(
    ("writers", "message"),
    [
        pytest.param([("x0", "x1"), ("x0", "x2")], "cycle: .*-write-write->", id="lost update"),
        pytest.param([("x0 y0", "x1"), ("x0 y0", "y1")], "cycle: . -read-write-> . -read-write-> .$", id="write skew"),
        pytest.param([("", "x1 y1"), ("x0 y1", "z0")], "cycle: .*-write-read->", id="read skew"),
        pytest.param([("y1", "x1"), ("x1", "y1")], "cycle: . -write-read-> . -write-read-> .$", id="circular flow"),
        pytest.param([("", "x1 y2"), ("", "x2 y1")], "cycle: . -write-write-> . -write-write-> .$", id="mixed writes"),
        pytest.param([("?", "p0"), ("?", "q0")], "cycle", id="both find nothing and add"),
        pytest.param([("x0", "p0"), ("? x0", "x1")], "cycle", id="a searcher against one who does not search"),
        pytest.param([("", "~p0"), ("x0", "p1"), ("?", "x1")], "cycle", id="an edit makes a root match"),
        pytest.param([("x0", "p0"), ("?", "x1"), ("x1", "-p1")], "cycle", id="a missed root is removed later"),
        pytest.param([("", "p0"), ("?p0", "q0"), ("?p0", "p1")], "cycle", id="a search finds one of two"),
        pytest.param([("x7", "y1")], "read a version that no commit made", id="dirty read"),
        pytest.param([("", "x2")], "built on a version that no commit made", id="lost commit"),
        pytest.param([("?x0", "y1")], "asked for", id="a search gives what does not match"),
    ],
)
def test_an_anomaly_among_writers_is_named(writers, message):
    with pytest.raises(Anomaly, match=message):
        serial_order(dependencies_of(writers))


def test_two_successors_of_one_version_are_an_anomaly():
    rival = Transaction("B", writes=(Version("other", "x", {}, "x0"),))
    with pytest.raises(Anomaly, match="A and B replaced the same version"):
        Dependencies([*dependencies_of([("", "x1")]).writers, rival])


@pytest.mark.parametrize(
    ("writers", "reads", "torn"),
    [
        ([("", "x1 y1")], "x0 y0", False),
        ([("", "x1 y1")], "x1 y1", False),
        ([("", "x1 y1")], "x0 y1", True),
        ([("", "x1"), ("x1", "y1")], "x0 y1", True),
        ([("", "x1 p0")], "x1 ?", True),
        ([("", "x1 p0"), ("", "y1 -p1")], "x1 ? y1", False),
        ([("", "x1 p0"), ("", "y1 -p1")], "x1 ? y0", True),
        ([("", "p0"), ("?", "x1")], "?p0 x0", False),  # Both commits are whole, though B took effect before A.
    ],
)
def test_a_reader_who_saw_part_of_a_commit_is_a_problem(writers, reads, torn):
    dependencies = dependencies_of(writers)
    assert bool([*torn_reads(dependencies, serial_order(dependencies), [transaction("R", reads)])]) == torn


@pytest.mark.parametrize(
    ("answer", "written", "stored", "message"),
    [([7], [7], [7], None), ([], [7], [7], "answered"), ([7], [8], [8], "wrote"), ([7], [7], [], "data ends as")],
)
async def test_an_answer_a_write_or_an_end_that_is_not_the_model_s_is_an_anomaly(answer, written, stored, message):
    def course(members):
        return {"type": "Course", "name": "C", "note": 0, "members": members}

    created = {"type": "Course", "values": {"name": "C"}}
    order = [
        Transaction("A", (), (Version("c0", "c", course([])),), "create", created),
        Transaction("B", (), (Version("c1", "c", course(written)),), "enrol", {"course": "C", "member": 7}, answer),
    ]
    with pytest.raises(Anomaly, match=message) if message else nullcontext():
        await replay(order, [course(stored)])


def club_call(tool="book", status="SUCCEEDED", commit=None):
    result, arguments = {"reads": [], "answer": None}, {"number": 7, "arguments": {}}
    return {"tool": tool, "status": status, "error": "", "commit": commit, "result": result, "arguments": arguments}


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([club_call(status="CONFLICTED", commit={"id": "c"})], "belongs to no call"),
        ([club_call(commit={"id": "c"}), club_call(commit={"id": "gone"})], "is lost"),
    ],
)
def test_a_commit_without_a_call_and_a_call_without_its_commit_are_anomalies(calls, message):
    with pytest.raises(Anomaly, match=message):
        club_checks.history_of(calls, {}, {"seed": (), "c": ()})


@pytest.mark.parametrize(
    ("tool", "status", "runs", "count"),
    [
        ("book", "CONFLICTED", [7], 0),
        ("book", "SUCCEEDED", [7, 7], 1),
        ("book", "FAILED", [7], 1),
        ("book_idempotent", "CONFLICTED", [], 1),
        ("audit", "CONFLICTED", [7], 1),
    ],
)
def test_a_needless_conflict_or_a_second_run_is_a_problem(tool, status, runs, count):
    assert len([*club_checks.call_problems([club_call(tool, status)], runs)]) == count
