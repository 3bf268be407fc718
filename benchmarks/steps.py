"""What a step costs: alone, while editing, among many threads, and late in a long one."""

import asyncio
import statistics
import time
import uuid
from datetime import datetime

from benchmarks.app import ITEMS

PEERS = {
    "LangGraph, DeltaChannel, sync": {"delta": True, "asynchronous": False},
    "LangGraph, DeltaChannel, async": {"delta": True, "asynchronous": True},
    "LangGraph, default state": {"delta": False, "asynchronous": False},
}
STEPS = """query($id: ID!, $after: String) { turn(id: $id) {
  steps(first: 500, after: $after) { nodes { startedAt } pageInfo { endCursor hasNextPage } } } }"""


async def _ours(server, mongo, steps, threads, editing):
    ids, message = [await server.thread() for _ in range(threads)], f"look_up {steps}"
    if editing:
        data = {"code": str(uuid.uuid4())[:8], "items": [{"name": f"item {number}"} for number in range(ITEMS)]}
        await server.ask(
            'mutation($data: JSON!) { entityCreate(type: "Stock", data: $data) { errors { message } } }', data=data
        )
        message = f"count {steps} {data['code']}"
    before, began = mongo.wakeline.command("dbStats")["dataSize"], time.perf_counter()
    await asyncio.gather(*(server.turn(id, message) for id in ids))
    seconds = time.perf_counter() - began
    if editing:
        query = 'query($key: String) { lineage(type: "Stock", key: $key) { head { data } } }'
        assert (
            sum(item["count"] for item in (await server.ask(query, key=data["code"]))["head"]["data"]["items"]) == steps
        )
    return {"seconds": seconds, "bytes": mongo.wakeline.command("dbStats")["dataSize"] - before}


async def compare(server, peer, mongo, *, steps, threads=1, editing=False, rounds=5):
    """Milliseconds and bytes a step for each side: medians of rounds in which they take turns."""
    work = {"steps": steps, "threads": threads, "editing": editing}
    peers = {
        name: how | {"asynchronous": True} if threads > 1 and not how["delta"] else how for name, how in PEERS.items()
    }
    runs = {name: [] for name in ("Wakeline", *peers)}
    await _ours(server, mongo, **work | {"steps": 5})
    for number in range(rounds):
        runs["Wakeline"].append(await _ours(server, mongo, **work))
        for name, how in peers.items():
            if how["delta"] or number == 0:  # The default is slow, and only shown for comparison.
                await peer(**work | {"steps": 5, "threads": 1}, **how)
                runs[name].append(await peer(**work, **how))
    return {
        name: {
            "ms": 1000 * statistics.median(run["seconds"] for run in each) / (steps * threads),
            "bytes": statistics.median(run["bytes"] for run in each) / (steps * threads),
        }
        for name, each in runs.items()
    }


def insert_ms(mongo, count=500):
    """One bare majority insert of a kilobyte."""
    times = []
    for _ in range(count):
        began = time.perf_counter()
        mongo.floor.inserts.insert_one({"data": bytes(1000)})
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


async def flatness(server, steps=5_000, window=100):
    """Milliseconds of the steps around the 50th and the last, and of a short turn on that thread and on a new one."""
    long = await server.thread("limited")
    await server.turn(await server.thread("limited"), f"look_up {window}")
    id, after, starts = await server.turn(long, f"look_up {steps + window // 2}"), None, []
    while after is not False:
        page = (await server.ask(STEPS, id=id, after=after))["steps"]
        starts += [datetime.fromisoformat(step["startedAt"]).timestamp() for step in page["nodes"]]
        after = page["pageInfo"]["hasNextPage"] and page["pageInfo"]["endCursor"]
    turns = {"long": [], "new": []}
    for _ in range(50):
        for name, thread in (("long", long), ("new", await server.thread("limited"))):
            began = time.perf_counter()
            await server.turn(thread, "look_up 1")
            turns[name].append(time.perf_counter() - began)
    return {
        "early step": 1000 * (starts[window] - starts[0]) / window,
        "late step": 1000 * (starts[-1] - starts[-1 - window]) / window,
        **{f"{name} thread": 1000 * statistics.median(each) for name, each in turns.items()},
    }
