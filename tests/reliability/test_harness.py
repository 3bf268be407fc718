"""The fault harness notices what it is meant to, and leaves no process behind."""

import json
import signal
import sys
from types import SimpleNamespace

import pytest

from faults import bank, checks
from faults.plan import KINDS, plan_for
from faults.processes import Child

MESSAGE = json.dumps({"tool": "wire", "source": "A0", "target": "A1", "amount": 5, "number": 7})
STEPS = {"nodes": [{"toolExecutions": [{"status": "SUCCEEDED"}]}]}
TURN = {"id": "t", "input": MESSAGE, "status": "COMPLETED", "error": None, "steps": STEPS}
OPENING = dict.fromkeys(bank.ACCOUNTS, bank.OPENING_BALANCE)
NAMES = ["TurnQueued", "TurnStarted", "StepStarted", "ToolCallStarted", "ToolCallCompleted", "StepCompleted"]
EVENTS = [{"seq": seq, "turnId": "t", "__typename": name} for seq, name in enumerate([*NAMES, "TurnFinished"])]


def test_a_seed_decides_the_plan_and_a_short_one_has_every_kind_of_fault():
    assert plan_for(1, 50, 7) == plan_for(1, 50, 7) != plan_for(2, 50, 7)
    assert {fault.kind for fault in plan_for(1, 50, 7).faults} == set(KINDS)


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
