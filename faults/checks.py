"""What must hold after a run. Each check yields what is wrong."""

import asyncio
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from faults import bank, club_checks
from faults.club import IDEMPOTENT
from faults.members import CALL
from faults.processes import Child
from faults.servers import WAKELINE, Servers
from faults.subscribers import Subscriber
from faults.workload import Workload

_READ_SECONDS = 60
_BALANCES = '{ lineages(type: "Account", first: 500) { nodes { head { data } } } }'
_TURNS = """query($id: ID!, $after: String) { thread(id: $id) { lastSeq turns(first: 200, after: $after) {
  pageInfo { hasNextPage endCursor }
  nodes { id input status error steps { nodes { toolExecutions { CALL keptOn { id } } } } } } } }""".replace(
    "CALL", CALL
)


async def problems(workload: Workload, servers: Servers, mongo_url: str, figures: Counter[str]) -> list[str]:
    """Read back what the servers have, and hold it against what the clients saw."""
    turns, found = [], []
    for id in workload.thread_ids:
        own, last_seq = await _turns(servers, id)
        turns += own
        found += event_problems(own, await _replay(servers, id, last_seq), workload.subscribers, id)
    accounts = [each["head"]["data"] for each in (await servers.ask(_BALANCES, seconds=_READ_SECONDS))["nodes"]]
    figures.update(f"turns {turn['status']}" for turn in turns)
    bank_turns = [turn for turn in turns if "amount" in json.loads(turn["input"])]
    figures.update(f"bank calls {status}" for turn in bank_turns for status in _calls(turn))
    figures["bank calls whose edits were kept on a branch"] = sum(map(_was_set_aside, bank_turns))
    workload.members.note([call for turn in turns for call in _executions(turn) if "amount" not in call["arguments"]])
    runs = [*map(int, servers.runs.read_text().split())]
    figures["events delivered"] = sum(len(each.events) for each in workload.subscribers)
    return [
        *await club_checks.problems(workload.members, mongo_url, runs, figures),
        *money_problems(bank_turns, {account["name"]: account["balance"] for account in accounts}),
        *turn_problems(turns, workload.acknowledged),
        *run_problems(turns, runs),
        *found,
    ]


async def _turns(servers: Servers, thread_id: str) -> tuple[list[dict], int]:
    turns, after = [], None
    while True:
        thread = await servers.ask(_TURNS, seconds=_READ_SECONDS, id=thread_id, after=after)
        turns, page = turns + thread["turns"]["nodes"], thread["turns"]["pageInfo"]
        if not page["hasNextPage"]:
            return turns, thread["lastSeq"]
        after = page["endCursor"]


async def _replay(servers: Servers, thread_id: str, last_seq: int) -> list[dict]:
    """A thread's events, for a subscriber who comes when all is over. The last record of a finished turn is one."""
    late, done = Subscriber(servers, thread_id, Counter()), asyncio.Event()
    if last_seq:
        async with asyncio.timeout(_READ_SECONDS), asyncio.TaskGroup() as group:
            listening = group.create_task(late.listen(lambda event: event["seq"] >= last_seq and done.set()))
            await done.wait()
            listening.cancel()
    return late.events


def _executions(turn: dict) -> list[dict]:
    return [call for step in turn["steps"]["nodes"] for call in step["toolExecutions"]]


def _calls(turn: dict) -> list[str]:
    return [call["status"] for call in _executions(turn)]


def _was_set_aside(turn: dict) -> bool:
    """Return whether a wire had its effect, but its edits did not merge and are kept on a branch."""
    return any(call["keptOn"] for call in _executions(turn))


def money_problems(turns: list[dict], balances: dict[str, int]) -> Iterator[str]:
    """The total is as it was, and each balance is what the calls that succeeded make it."""
    expected = dict.fromkeys(bank.ACCOUNTS, bank.OPENING_BALANCE)
    if sum(balances.values()) != sum(expected.values()):
        yield f"The accounts hold {sum(balances.values()):,}, and began with {sum(expected.values()):,}"
    for order in (
        json.loads(turn["input"]) for turn in turns if "SUCCEEDED" in _calls(turn) and not _was_set_aside(turn)
    ):
        expected[order["source"]] -= order["amount"]
        expected[order["target"]] += order["amount"]
    for name, balance in expected.items():
        if balances.get(name) != balance:
            yield f"Account {name} holds {balances.get(name)}, and its transfers make it {balance}"


def turn_problems(turns: list[dict], acknowledged: dict[str, str]) -> Iterator[str]:
    """Each acknowledged message has one turn, which completed with one call or met the limit on take-overs."""
    by_message = defaultdict(list)
    for turn in turns:
        by_message[turn["input"]].append(turn["id"])
        tool = json.loads(turn["input"])["tool"]
        endings = ["SUCCEEDED"]
        if tool != "transfer" and not tool.endswith(IDEMPOTENT):
            endings += ["CONFLICTED", "UNKNOWN"]
        completed = turn["status"] == "COMPLETED" and _calls(turn) in ([each] for each in endings)
        if not completed and "given up" not in (turn["error"] or ""):
            yield f"Turn {turn['id']} is {turn['status']} with the calls {_calls(turn)} and the error {turn['error']}"
    for message, id in acknowledged.items():
        if by_message[message] != [id]:
            yield f"The message that was acknowledged as turn {id} has the turns {by_message[message]}"


def run_problems(turns: list[dict], runs: list[int]) -> Iterator[str]:
    """The tool that is not idempotent ran once at most, and once if it is said to have succeeded."""
    counts = Counter(runs)
    for turn in turns:
        order = json.loads(turn["input"])
        if order["tool"] == "wire" and not ("SUCCEEDED" in _calls(turn)) <= counts[order["number"]] <= 1:
            yield f"The wire of turn {turn['id']} ran {counts[order['number']]} times"


def event_problems(turns: list[dict], stored: list[dict], subscribers: list[Subscriber], id: str) -> Iterator[str]:
    """A thread's log tells each turn once, and its subscribers saw just that."""
    seqs = [event["seq"] for event in stored]
    if seqs != sorted(set(seqs)):
        yield f"The seqs of thread {id} do not rise"
    counts = Counter((event["turnId"], event["__typename"]) for event in stored)
    for turn in turns:
        expected = dict.fromkeys(["TurnQueued", "TurnStarted", "TurnFinished"], 1)
        expected |= dict.fromkeys(["ToolCallStarted", "ToolCallCompleted"], len(_calls(turn)))
        expected |= dict.fromkeys(["StepStarted", "StepCompleted"], len(turn["steps"]["nodes"]))
        for kind, count in expected.items():
            if counts[turn["id"], kind] != count:
                yield f"Turn {turn['id']} has {counts[turn['id'], kind]} {kind} events"
    for subscriber in subscribers:
        if subscriber.thread_id == id and subscriber.events != stored:
            yield f"A subscriber of thread {id} saw {len(subscriber.events)} events that are not its {len(stored)}"


def log_problems(servers: Servers, figures: Counter[str]) -> Iterator[str]:
    """No server logged an error."""
    for log in (server.child.log for server in servers.all):
        text = log.read_text()
        figures["take-overs"] += text.count("is taken over")
        figures["deposed holders stopped"] += text.count("TurnTakenOver()")
        figures["abandoned transactions ended"] += sum(map(int, re.findall(r"Ended (\d+) transactions", text)))
        yield from (f"{log.name}: {line}" for line in text.splitlines() if " ERROR " in line)


async def verify_problems(folder: Path, mongo_url: str) -> list[str]:
    """`wakeline verify` finds nothing."""
    with Child([*WAKELINE, "verify", bank.__file__, "--mongo-url", mongo_url], folder / "verify.log") as verify:
        await verify.start()
        failed = await verify.ended()
    return [f"wakeline verify: {line}" for line in verify.log.read_text().splitlines() or ["failed"]] if failed else []
