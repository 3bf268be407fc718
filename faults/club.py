"""The club's rules as tools. Each call returns a record of its own reads, which is stored with its commit."""

import asyncio
import os
from typing import Any

from faults.rules import TOOL_RULES, Row, Wallet, audit
from wakeline import Context, Entities, NotFound, tool

RUNS_VARIABLE = "FAULTS_RUNS_FILE"
IDEMPOTENT = "_idempotent"
"""The end of the name of each rule's second tool."""


class RecordingRows:
    """A rule's access to the entities. It pauses after each read, so that other calls get in between."""

    def __init__(self, entities: Entities, seconds: float) -> None:
        self._entities, self._seconds = entities, seconds
        self.add, self.remove = entities.add, entities.remove
        self.reads: list[dict] = []

    async def get(self, cls: type[Row], name: str) -> Row | None:
        try:
            found = [await self._entities.get(cls, name)]
        except NotFound:
            found = []
        await self._record(cls, {"name": name}, found)
        return next(iter(found), None)

    async def find(self, cls: type[Row], **where: object) -> list[Row]:
        found = await self._entities.find(cls, where)
        await self._record(cls, where, found)
        return found

    async def _record(self, cls: type[Row], where: dict, found: list[Row]) -> None:
        self.reads.append({"where": {"type": cls.__name__, **where}, "found": [row.ecs_id for row in found]})
        await asyncio.sleep(self._seconds)


def note_run(number: int) -> None:
    """Leave a trace of a run outside the database, which no rollback removes."""
    with open(os.environ[RUNS_VARIABLE], "a") as runs:
        runs.write(f"{number}\n")


def _tool_for(rule, idempotent: bool):
    async def run(
        arguments: dict[str, Any], number: int, seconds: float, named: list[Wallet], entities: Entities = Context()
    ) -> dict[str, Any]:
        """Follow one of the club's rules. The `named` roots are read before the function starts."""
        if not idempotent:
            note_run(number)
        rows = RecordingRows(entities, seconds)
        return {"answer": await rule(rows, **arguments), "reads": rows.reads}

    name = rule.__name__ + IDEMPOTENT * idempotent
    # Only one of the two audits is declared read-only. The servers have to see that the other is.
    return tool(run, name=name, idempotent=idempotent, read_only=idempotent and rule is audit)


TOOLS = [_tool_for(rule, idempotent) for rule in TOOL_RULES for idempotent in (False, True)]
