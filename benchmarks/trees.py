"""What large entity trees cost on a real MongoDB, each figure beside a baseline from the same run.

`python -m benchmarks.trees` prints them as JSON. Times are medians in milliseconds: `ms` on the clock, and `cpu_ms` of
this process alone, which leaves out mongod and whatever else the machine is doing.
"""

import argparse
import asyncio
import gc
import json
import random
import tempfile
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import bson

from wakeline import Entity, EntityRegistry, Key, MongoStore, Principal, ToolCall, ToolStatus, tool
from wakeline.entities.values.entity import new_id
from wakeline.records.executions import Outcome
from wakeline.records.versions import Bundle
from wakeline.registry.registry import view_of
from wakeline.storage.documents import to_document
from wakeline.storage.embedded import embedded_mongod
from wakeline.storage.store import Batch, Query
from wakeline.tools.call.call import call_tool
from wakeline.tools.call.site import CallSite

Figures = dict[str, Any]
FAN_OUT = 10


class Item(Entity):
    name: str
    quantity: int
    price: float
    done: bool = False


class Shelf(Entity):
    name: str
    shelves: list["Shelf"] = []
    items: list[Item] = []


class Stock(Entity):
    name: Annotated[str, Key]
    shelves: list[Shelf] = []
    items: list[Item] = []


def _items(count: int) -> list[Item]:
    return [Item(name=f"item {number}", quantity=number, price=number / 4) for number in range(count)]


def flat(count: int) -> Stock:
    """A root with all its items in one list."""
    return Stock(name="flat", items=_items(count))


def nested(count: int) -> Stock:
    """A root with its items on shelves within shelves, ten to each."""

    def groups(things: list[Any]) -> list[list[Any]]:
        return [things[at : at + FAN_OUT] for at in range(0, len(things), FAN_OUT)]

    shelves = [Shelf(name="shelf", items=group) for group in groups(_items(count))]
    while len(shelves) > FAN_OUT:
        shelves = [Shelf(name="shelf", shelves=group) for group in groups(shelves)]
    return Stock(name="nested", shelves=shelves)


def _any_item(holder: Stock | Shelf, chance: random.Random) -> Item:
    return _any_item(chance.choice(holder.shelves), chance) if holder.shelves else chance.choice(holder.items)


class _Store(MongoStore):
    """Remembers the last batch, and how long it took to write."""

    async def write(self, batch: Batch) -> None:
        started, cpu = time.perf_counter(), time.process_time()
        await super().write(batch)
        self.last, self.took = batch, (time.perf_counter() - started, time.process_time() - cpu)

    def bytes_written(self) -> int:
        documents = [*map(to_document, self.last.inserts), *(dict(each.values) for each in self.last.updates)]
        return sum(len(bson.encode(document)) for document in documents)


class _Times:
    def __init__(self) -> None:
        self.samples: dict[str, list[tuple[float, float]]] = defaultdict(list)

    @contextmanager
    def of(self, name: str) -> Iterator[None]:
        started, cpu = time.perf_counter(), time.process_time()
        yield
        self.samples[name].append((time.perf_counter() - started, time.process_time() - cpu))

    def figures(self, name: str, baseline: str | None = None) -> Figures:
        found: Figures = {}
        for at, kind in enumerate(("", "cpu_")):
            found[f"{kind}ms"] = ours = 1000 * median(sample[at] for sample in self.samples[name])
            if baseline:
                found[f"{baseline}_{kind}ms"] = theirs = 1000 * median(sample[at] for sample in self.samples[baseline])
                found[f"{kind}ratio"] = ours / theirs
        return found


async def _tree(store: _Store, tree: Stock, loads: int, commits: int, *, unbundled: bool = False) -> Figures:
    """Load a tree with nothing cached, and commit single edits to it."""
    principal, times, chance, sizes = Principal("ana", new_id()), _Times(), random.Random(0), []

    def cold() -> EntityRegistry:
        return EntityRegistry(store, [Stock], principal=principal)

    text, lineage_id = tree.model_dump_json(), (await cold().register(tree)).lineage_id
    del tree

    async def load(registry: EntityRegistry) -> Stock:
        stock = await registry.get(lineage_id)
        assert isinstance(stock, Stock)
        return stock

    # Commits come first, so that the tree which is loaded has a history.
    stock = await load(registry := cold())
    for _ in range(commits):
        with times.of("model_dump_json"):
            stock.model_dump_json()
        _any_item(stock, chance).quantity += 1
        with times.of("commit"):
            await registry.register(stock)
        sizes.append(store.bytes_written())
    expected = stock.model_dump_json()
    del stock, registry

    async def timed_loads() -> Figures:
        times = _Times()
        for _ in range(loads):
            gc.collect()
            with times.of("model_validate_json"):
                stock = Stock.model_validate_json(text)
            del stock
            gc.collect()
            with times.of("load"):
                stock = await load(cold())
            assert stock.model_dump_json() == expected
            del stock
        return times.figures("load", "model_validate_json")

    loading = await timed_loads()
    gc.collect()
    tracemalloc.start()
    stock = await load(registry := cold())
    held, load_peak = tracemalloc.get_traced_memory()
    tracemalloc.reset_peak()
    _any_item(stock, chance).quantity += 1
    await registry.register(stock)
    commit_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    written = {"bytes": median(sizes), "most_bytes": max(sizes), "peak_mb": commit_peak / 1e6}
    found = {
        "commit": times.figures("commit", "model_dump_json") | written,
        "load": loading | {"held_mb": held / 1e6, "peak_mb": load_peak / 1e6},
    }
    if unbundled:  # As a tree is stored that grew by small commits.
        expected = stock.model_dump_json()
        del stock, registry
        await store.erase(Bundle, Query(principal.tenant))
        found["load_without_bundles"] = await timed_loads()
    return found


async def _growth(store: _Store, trees: Iterable[Stock], rounds: int) -> Figures:
    """How many times as long the last tree takes as the first. They take turns, since the machine's speed drifts."""
    times, chance, stored = _Times(), random.Random(0), []
    for tree in trees:
        principal = Principal("ana", new_id())
        await EntityRegistry(store, [Stock], principal=principal).register(tree)
        stored.append((principal, tree.lineage_id))
    del tree
    for _ in range(rounds):
        for number, (principal, lineage_id) in enumerate(stored):
            gc.collect()
            with times.of(f"load {number}"):
                stock = await (registry := EntityRegistry(store, [Stock], principal=principal)).get(lineage_id)
            for _ in range(3):
                _any_item(stock, chance).quantity += 1
                with times.of(f"commit {number}"):
                    await registry.register(stock)
            del stock, registry
    return {work: times.figures(f"{work} {len(stored) - 1}", f"{work} 0")["ratio"] for work in ("commit", "load")}


@tool
async def restock(stock: Stock, at: int) -> str:
    """Add one to an item."""
    stock.items[at].quantity += 1
    return "Done"


class _Recorder:
    """Stores a call's commit and nothing else."""

    def __init__(self, store: _Store) -> None:
        self.store = store

    async def begin(self, external: bool) -> None:
        pass

    async def finish(self, outcome: Outcome, batch: Batch) -> Outcome:
        await self.store.write(batch)
        return outcome


async def _tool_calls(store: _Store, count: int, calls: int) -> Figures:
    """A tool that edits one child: the whole call, its transaction, and the rest, which includes reading the head."""
    registry = EntityRegistry(store, [Stock], principal=Principal("ana", new_id()))
    stock, times, chance, sizes = await registry.register(flat(count)), _Times(), random.Random(0), []
    site = CallSite(view_of(registry))
    for _ in range(calls):
        with times.of("model_dump_json"):
            stock.model_dump_json()
        with times.of("read"):
            await site.view.heads([stock.lineage_id])
        call = ToolCall("restock", {"stock": "flat", "at": chance.randrange(count)}, new_id())
        with times.of("call"):
            outcome = await call_tool(restock, call, site, _Recorder(store))
        assert isinstance(outcome, Outcome) and outcome.status is ToolStatus.SUCCEEDED and outcome.commit_id
        whole = times.samples["call"][-1]
        times.samples["write"].append(store.took)
        times.samples["rest"].append((whole[0] - store.took[0], whole[1] - store.took[1]))
        sizes.append(store.bytes_written())
    parts = {name: times.figures(name) for name in ("call", "write", "read")}
    return parts | {"rest": times.figures("rest", "model_dump_json"), "bytes": sum(sizes) / len(sizes)}


async def _measure(url: str, sizes: Sequence[int], loads: int, commits: int, calls: int) -> Figures:
    store, found = _Store(url, _suffix="_trees", timeout=120), dict[str, Any]()
    try:
        for make in (flat, nested):
            for count in sizes:
                found[f"{make.__name__}_{count}"] = await _tree(
                    store, make(count), loads, commits, unbundled=count == sizes[0]
                )
            if len(sizes) > 1:
                small, large = (found[f"{make.__name__}_{count}"] for count in (sizes[0], sizes[-1]))
                slower = await _growth(store, map(make, (sizes[0], sizes[-1])), 2 * loads - 1)
                found[f"{make.__name__}_growth"] = {
                    work: {"time": ratio, "memory": large[work]["peak_mb"] / small[work]["peak_mb"]}
                    for work, ratio in slower.items()
                }
        found["tool_call_1000"] = await _tool_calls(store, 1000, calls)
    finally:
        await store.close()
    return found


def measure(
    url: str | None = None,
    sizes: Sequence[int] = (10_000, 100_000),
    loads: int = 5,
    commits: int = 31,
    calls: int = 300,
) -> Figures:
    """Every figure, on the MongoDB at a URL or else on an embedded one. Call it outside any event loop."""
    with ExitStack() as stack:
        if url is None:
            url = stack.enter_context(embedded_mongod(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        return asyncio.run(_measure(url, sizes, loads, commits, calls))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mongo-url")
    parser.add_argument("--sizes", type=int, nargs="*", default=[10_000, 100_000])
    options = parser.parse_args()
    text = json.dumps(measure(options.mongo_url, options.sizes))
    print(json.dumps(json.loads(text, parse_float=lambda number: round(float(number), 2)), indent=2))
