"""Whether a server's memory grows with what it has been through."""

import asyncio


async def _in_quarters(server, count, work, at_once=20):
    """Resident megabytes at the start, and after each quarter of some work."""
    sizes, numbers = [server.megabytes()], iter(())

    async def worker():
        for number in numbers:
            await work(number)

    for quarter in range(4):
        numbers = iter(range(quarter * count // 4, (quarter + 1) * count // 4))
        await asyncio.gather(*(worker() for _ in range(at_once)))
        sizes.append(server.megabytes())
    return sizes


async def many_threads(server, count=10_000):
    """Every other thread is left waiting for an approval, and the rest idle after a turn."""

    async def work(number):
        await server.turn(await server.thread(), *(["ask 1", "WAITING"] if number % 2 else ["look_up 1"]))

    return await _in_quarters(server, count, work)


async def many_turns(server, count=20_000, per_thread=20):
    """Turns of two steps, so many to a thread."""

    async def work(_):
        thread = await server.thread("limited")
        for _ in range(per_thread):
            await server.turn(thread, "look_up 1")

    return await _in_quarters(server, count // per_thread, work)
