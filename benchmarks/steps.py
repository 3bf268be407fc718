"""What a step costs: alone, while editing, among many threads, and late in a long one."""

import asyncio
import statistics
import time
import uuid

from benchmarks.app import ITEMS
from benchmarks.rig import cpu_seconds

OURS = {"Wakeline, async tool": "", "Wakeline, sync tool": "_in_thread"}
PEERS = {
    "LangGraph, DeltaChannel, sync": {"delta": True, "asynchronous": False},
    "LangGraph, DeltaChannel, async": {"delta": True, "asynchronous": True},
    "LangGraph, default state": {"delta": False, "asynchronous": False},
}


async def _ours(server, mongo, steps, threads, editing, suffix=""):
    ids, message = [await server.thread() for _ in range(threads)], f"look_up{suffix} {steps}"
    if editing:
        data = {"code": str(uuid.uuid4())[:8], "items": [{"name": f"item {number}"} for number in range(ITEMS)]}
        await server.ask(
            'mutation($data: JSON!) { entityCreate(type: "Stock", data: $data) { errors { message } } }', data=data
        )
        message = f"count{suffix} {steps} {data['code']}"
    pids = {"server_cpu": server.pid, "mongod_cpu": mongo.admin.command("serverStatus")["pid"]}
    used = {name: cpu_seconds(pid) for name, pid in pids.items()}
    before, began = mongo.wakeline.command("dbStats")["dataSize"], time.perf_counter()
    await asyncio.gather(*(server.turn(id, message) for id in ids))
    seconds = time.perf_counter() - began
    used = {name: cpu_seconds(pid) - used[name] for name, pid in pids.items()}
    if editing:
        query = 'query($key: String) { lineage(type: "Stock", key: $key) { head { data } } }'
        assert (
            sum(item["count"] for item in (await server.ask(query, key=data["code"]))["head"]["data"]["items"]) == steps
        )
    return {"seconds": seconds, "bytes": mongo.wakeline.command("dbStats")["dataSize"] - before, **used}


async def compare(server, peer, mongo, *, steps, threads=1, editing=False, rounds=5):
    """Milliseconds and bytes a step for each side: medians of rounds in which they take turns."""
    work = {"steps": steps, "threads": threads, "editing": editing}
    peers = {
        name: how | {"asynchronous": True} if threads > 1 and not how["delta"] else how for name, how in PEERS.items()
    }
    runs = {name: [] for name in (*OURS, *peers)}
    await _ours(server, mongo, **work | {"steps": 5})
    for number in range(rounds):
        for name, suffix in OURS.items():
            runs[name].append(await _ours(server, mongo, **work, suffix=suffix))
        for name, how in peers.items():
            if how["delta"] or number == 0:  # The default is slow, and only shown for comparison.
                await peer(**work | {"steps": 5, "threads": 1}, **how)
                runs[name].append(await peer(**work, **how))
    return {name: _per_step(each, steps * threads) for name, each in runs.items()}


def _per_step(runs, steps):
    """Medians, with times in milliseconds."""
    medians = {key: statistics.median(run[key] for run in runs) / steps for key in runs[0]}
    return {key.replace("seconds", "ms"): value * (1 if key == "bytes" else 1000) for key, value in medians.items()}


def insert_ms(mongo, count=500):
    """One bare majority insert of a kilobyte."""
    times = []
    for _ in range(count):
        began = time.perf_counter()
        mongo.floor.inserts.insert_one({"data": bytes(1000)})
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


async def flatness(server, steps=5_000, window=100):
    """Milliseconds of a step and of a short turn, on a long thread and on a new one.

    The two take turns, since a shared machine's speed drifts more than a thread's does.
    """

    async def timed(thread, count):
        began = time.perf_counter()
        await server.turn(thread, f"look_up {count}")
        return 1000 * (time.perf_counter() - began)

    long = await server.thread("limited")
    figures = {"step of the long turn": await timed(long, steps) / steps}
    for what, count, rounds in (("step", window, 15), ("turn", 1, 50)):
        pairs = [(await timed(long, count), await timed(await server.thread("limited"), count)) for _ in range(rounds)]
        for name, times in zip(("long", "new"), zip(*pairs, strict=True), strict=True):
            figures[f"{what} on a {name} thread"] = statistics.median(times) / count
    return figures
