"""Finds an order in which a history's writers could have run one at a time.

The order of the commits will not do, since a commit that searched takes effect a little before it is written. So the
order comes from the graph of dependencies, and the commits' order only breaks ties.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from faults.dependencies import Anomaly, Dependencies, Edge, Span
from faults.history import Transaction

_MOST_DEAD_ENDS = 500


def serial_order(dependencies: Dependencies) -> list[Transaction]:
    """Return the writers in an order that explains all their reads. Raise `Anomaly`, naming a cycle, if none is found.

    A writer that did not find a root came before that root matched, or after it had ceased to. The history does not say
    which. So whenever an order puts a writer inside such a span, both ways out are tried.
    """
    writers = dependencies.writers
    fixed = list(dependencies.fixed_edges())
    spans = {writer: dependencies.place_of(writer).outside for writer in writers}
    untried: list[list[Edge]] = [[]]
    dead_ends: list[Anomaly] = []
    while untried and len(dead_ends) < _MOST_DEAD_ENDS:
        chosen = untried.pop()
        try:
            order = _sorted(writers, fixed + chosen)
        except Anomaly as cycle:
            dead_ends.append(cycle)
            continue
        misplaced = next(_inside_spans(order, spans), None)
        if misplaced is None:
            return order
        writer, span = misplaced
        untried.append([*chosen, Edge(span.closed_by, writer, "write-read")])
        untried.append([*chosen, Edge(writer, span.opened_by, "read-write")])
    if untried:
        raise Anomaly(f"The search for a serial order was given up. Its first dead end: {dead_ends[0]}")
    raise dead_ends[0]


def torn_reads(dependencies: Dependencies, order: list[Transaction], readers: Iterable[Transaction]) -> Iterator[str]:
    """Yield a problem for each reader that saw part of a commit, or a commit without those that it builds on."""
    bits = {writer: 1 << position for position, writer in enumerate(order)}
    sources = defaultdict(list)
    for edge in dependencies.fixed_edges():
        if edge.kind != "read-write":
            sources[edge.second].append(edge.first)
    pasts = dict(bits)  # Each writer's bit, and those of all the writers that it builds on.
    for writer in order:
        for source in sources[writer]:
            pasts[writer] |= pasts[source]

    for reader in readers:
        place = dependencies.place_of(reader)
        seen = 0
        implied = place.after
        while implied:
            for writer in implied:
                seen |= pasts[writer]
            # A reader who saw a span opened, and did not find its root, has seen the span closed as well.
            closers = [span.closed_by for span in place.outside if span.closed_by and seen & bits[span.opened_by]]
            implied = [writer for writer in closers if not seen & bits[writer]]
        missed = [*place.before, *(span.opened_by for span in place.outside if span.closed_by is None)]
        if torn := [writer for writer in missed if seen & bits[writer]]:
            yield f"{reader.name} saw an effect of {torn[0].name}, and missed another"


def _inside_spans(order: list[Transaction], spans: dict[Transaction, list[Span]]) -> Iterator[tuple[Transaction, Span]]:
    """Yield each writer that, in this order, would have found a root that it did not find, with that root's span."""
    position = {writer: number for number, writer in enumerate(order)}
    for writer in order:
        for span in spans[writer]:
            if span.closed_by and position[span.opened_by] < position[writer] <= position[span.closed_by]:
                yield writer, span


def _sorted(writers: list[Transaction], edges: list[Edge]) -> list[Transaction]:
    """Return the writers in an order that respects the edges, and that is otherwise theirs. Raise for a cycle."""
    numbers = {writer: number for number, writer in enumerate(writers)}
    sorter = TopologicalSorter(dict.fromkeys(numbers.values(), ()))
    for edge in edges:
        sorter.add(numbers[edge.second], numbers[edge.first])
    try:
        sorter.prepare()
    except CycleError as error:
        cycles = (_shortest_cycle(writers[number], edges) for number in error.args[1][:20])
        cycle = min(cycles, key=len)
        steps = "".join(f" -{edge.kind}-> {edge.second.name}" for edge in cycle)
        raise Anomaly(f"No serial order has this cycle: {cycle[0].first.name}{steps}") from None
    order, ready = [], []
    while sorter.is_active():
        for number in sorter.get_ready():
            heapq.heappush(ready, number)
        number = heapq.heappop(ready)
        order.append(writers[number])
        sorter.done(number)
    return order


def _shortest_cycle(start: Transaction, edges: list[Edge]) -> list[Edge]:
    """Return the shortest cycle through a writer that lies on one."""
    leaving = defaultdict(list)
    for edge in edges:
        leaving[edge.first].append(edge)
    paths: dict[Transaction, list[Edge]] = {}
    pending = deque([[edge] for edge in leaving[start]])
    while start not in paths:
        path = pending.popleft()
        if paths.setdefault(path[-1].second, path) is path:
            pending += [[*path, edge] for edge in leaving[path[-1].second]]
    return paths[start]
