"""A tool that hangs fails alone and changes nothing. Run it with `python examples/isolated_tool.py`."""

import asyncio
import re
from typing import Annotated

from wakeline import Agent, DeterministicDriver, Entity, Key, Reply, tool


class Note(Entity):
    title: Annotated[str, Key]
    text: str
    matches: list[str] = []


@tool(isolation="process", memory_mb=256, timeout=1)
def search(note: Note, pattern: str) -> int:
    """Keep the parts of a note that match a regular expression."""
    note.matches.clear()
    note.matches += re.findall(pattern, note.text)
    return len(note.matches)


async def main() -> None:
    script = [
        Reply(calls=[("search", {"note": "minutes", "pattern": r"\d+"})]),
        # This pattern would backtrack for hours, and in the server's own process nothing could stop it.
        Reply(calls=[("search", {"note": "minutes", "pattern": r"([\w ]+)+!"})]),
        Reply("Done."),
    ]
    agent = Agent(tools=[search], driver=DeterministicDriver.playing(script))
    note = await agent.entities.register(Note(title="minutes", text="We ordered 12 chairs and 3 desks for the office"))
    await agent.call("Search the minutes.")
    for message in agent.messages:
        if message.role == "tool":
            print(message.text)
    print((await agent.entities.get(note.lineage_id)).matches)


# The worker imports this file to find the tool, so the script's own work stands under this guard.
if __name__ == "__main__":
    asyncio.run(main())
