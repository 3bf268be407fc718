"""What subscriptions cost, and how soon they hear."""

import asyncio
import json
import statistics
import time

from benchmarks.app import TEXT

FOLLOW = 'subscription { threadEvents(threadId: "THREAD") { seq ... on MessageAdded { message { text } } } }'
ADD = "mutation($thread: ID!, $text: String!) { messageAdd(threadId: $thread, text: $text) { errors { message } } }"


async def _event(socket):
    while (message := json.loads(await socket.recv()))["type"] == "ping":
        pass
    assert message["payload"]["data"]["threadEvents"]["message"]["text"], message


async def _delivering(server, thread, add, subscribers, events):
    """CPU seconds of the server for each delivery."""
    sockets = [await server.subscribe(FOLLOW.replace("THREAD", thread)) for _ in range(subscribers)]
    for socket in sockets:
        await _event(socket)
    before = server.cpu_seconds()
    for _ in range(events):
        await add()
        for socket in sockets:
            await _event(socket)
    seconds = server.cpu_seconds() - before
    await asyncio.gather(*(socket.close() for socket in sockets))
    return seconds / (subscribers * events)


async def _thread_with_a_message(server):
    thread = await server.thread()
    await server.ask(ADD, thread=thread, text="first")
    return thread


async def fan_out(server, bare, subscribers=1_000, events=20, rounds=3):
    """Microseconds of CPU for each delivery: medians of rounds in which the two take turns."""
    ours, theirs = [], []
    for _ in range(rounds):
        thread = await _thread_with_a_message(server)

        def add(thread=thread):
            return server.ask(ADD, thread=thread, text=TEXT)

        def add_bare():
            return bare.ask("mutation($text: String!) { messageAdd(text: $text) }", text=TEXT)

        ours.append(await _delivering(server, thread, add, subscribers, events))
        theirs.append(await _delivering(bare, thread, add_bare, subscribers, events))
    return {"Wakeline": 1e6 * statistics.median(ours), "Strawberry": 1e6 * statistics.median(theirs)}


async def reads(writer, reader, mongo, subscribers, events=20):
    """Reads of the log by both servers for each event, with the subscribers on the other one.

    A followed thread is also polled every two seconds. Events come at one pace, so that adds the same to any count.
    """
    thread = await _thread_with_a_message(writer)
    sockets = [await reader.subscribe(FOLLOW.replace("THREAD", thread)) for _ in range(subscribers)]
    for socket in sockets:
        await _event(socket)

    def count():
        return mongo.admin.command("top")["totals"]["wakeline.log"]["queries"]["count"]

    before, began = count(), time.monotonic()
    for number in range(1, events + 1):
        await writer.ask(ADD, thread=thread, text=TEXT)
        for socket in sockets:
            await _event(socket)
        await asyncio.sleep(began + number / 2 - time.monotonic())
    after = count()
    await asyncio.gather(*(socket.close() for socket in sockets))
    return (after - before) / events


async def latency(writer, reader, mongo, events=1_000):
    """Milliseconds from one server's answer to a mutation until a subscriber on another has the event, and of a bare
    insert between any two. The answer's own way back is added, by timing a request that does nothing."""
    thread = await _thread_with_a_message(writer)
    socket = await reader.subscribe(FOLLOW.replace("THREAD", thread))
    await _event(socket)

    async def timed(work):
        await work
        return time.perf_counter()

    delays, inserts, trips = [], [], []
    for _ in range(events):
        answered, heard = await asyncio.gather(timed(writer.ask(ADD, thread=thread, text=TEXT)), timed(_event(socket)))
        delays.append(heard - answered)
        began = time.perf_counter()
        mongo.floor.inserts.insert_one({"data": bytes(1000)})
        inserts.append((inserted := time.perf_counter()) - began)
        trips.append(await timed(writer.ask("{ __typename }")) - inserted)
    await socket.close()
    cuts, trip = statistics.quantiles(delays, n=100), statistics.median(trips)
    return {
        "median": 1000 * (cuts[49] + trip),
        "p99": 1000 * (cuts[98] + trip),
        "insert": 1000 * statistics.median(inserts),
    }
