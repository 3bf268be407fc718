"""The app that the servers run: a bank, and the club. A message is a JSON object with a tool and its arguments."""

import asyncio
import json
import time
from typing import Annotated

from faults import club, rules
from wakeline import Agent, App, DeterministicDriver, Entity, Key, Reply, Role, tool

ACCOUNTS = [f"A{number}" for number in range(40)]
OPENING_BALANCE = 1_000
NEEDS_APPROVAL = 9


class Account(Entity):
    name: Annotated[str, Key]
    balance: int = OPENING_BALANCE


@tool(external=True, approval_when=lambda amount: amount >= NEEDS_APPROVAL)
def wire(source: Account, target: Account, amount: int, number: int, seconds: float) -> None:
    """Move money, and leave a trace outside the database, which no rollback removes."""
    club.note_run(number)
    time.sleep(seconds)
    source.balance -= amount
    target.balance += amount


@tool(idempotent=True)
async def transfer(source: Account, target: Account, amount: int, number: int, seconds: float) -> None:
    """Move money, and do nothing else."""
    await asyncio.sleep(seconds)
    source.balance -= amount
    target.balance += amount


def obey(state):
    if state.execution.step_count:
        return Reply("Done")
    arguments = json.loads(next(message.text for message in reversed(state.messages) if message.role is Role.USER))
    return Reply("Moving it", calls=[(arguments.pop("tool"), arguments)])


async def seed(entities):
    for name in ACCOUNTS:
        entities.add(Account(name=name))
    await rules.found_club(entities)


teller = Agent("teller", tools=[wire, transfer, *club.TOOLS], driver=DeterministicDriver.playing(obey))
app = App(entities=[Account, *rules.TYPES.values()], tools=club.TOOLS, agents=[teller], seed=seed)
