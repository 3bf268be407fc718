"""Runs the benchmarks, and prints each one's figures as a line of JSON. It needs Linux, for /proc."""

import argparse
import asyncio
import json
import resource
import tempfile
from pathlib import Path

from pymongo import MongoClient

from benchmarks import memory, rig, steps, subscribers, trees, window
from benchmarks.chart import chart
from wakeline.storage.embedded import embedded_mongod

BESIDE_THE_PEER = {
    "steps": ("One thread, 500 steps", {"steps": 500}),
    "edits": ("The same, each step editing one of 1,000 children", {"steps": 500, "editing": True}),
    "threads": ("200 threads at once, 10 steps each", {"steps": 10, "threads": 200, "rounds": 3}),
}
NAMES = [*BESIDE_THE_PEER, "flatness", "window", "trees", "subscribers", "latency", "memory"]


async def measure(name, url, mongo):
    """One benchmark, on servers that are started for it."""
    if name == "trees":
        return await asyncio.to_thread(trees.measure, url)
    if name == "window":
        return await window.measure(url)
    async with rig.wakeline(url) as server:
        if name in BESIDE_THE_PEER:
            async with rig.peer(url) as peer:
                return await steps.compare(server, peer, mongo, **BESIDE_THE_PEER[name][1])
        if name == "flatness":
            return await steps.flatness(server)
        async with rig.wakeline(url) as other:
            if name == "memory":
                return {"threads": await memory.many_threads(server), "turns": await memory.many_turns(other)}
            if name == "latency":
                return await subscribers.latency(server, other, mongo)
            async with rig.listening("-m", "benchmarks.bare") as bare:
                cpu = await subscribers.fan_out(server, bare)
            reads = {count: await subscribers.reads(server, other, mongo, count) for count in (1, 1_000)}
            return {"microseconds": cpu, "reads": reads}


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Any of {', '.join(NAMES)}. The default is all.")
    parser.add_argument("--chart", type=Path, help="Where to write the comparison with LangGraph as SVG.")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()}. They are: {', '.join(NAMES)}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    compared = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        embedded_mongod(Path(folder)) as url,
        MongoClient(url, w="majority") as mongo,
    ):
        for name in options.names or NAMES:
            figures = asyncio.run(measure(name, url, mongo))
            compared |= {BESIDE_THE_PEER[name][0]: figures} if name in BESIDE_THE_PEER else {}
            line = json.dumps({name: figures, "insert_ms": steps.insert_ms(mongo)})
            print(json.dumps(json.loads(line, parse_float=lambda text: round(float(text), 2))), flush=True)
    if options.chart:
        options.chart.write_text(chart(compared))


main()
