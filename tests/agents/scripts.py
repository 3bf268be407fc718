"""Small tools, and agents that play a script."""

from typing import Annotated

from wakeline import Agent, DeterministicDriver, Entity, Key, Reply, Role, ToolError


class Counter(Entity):
    name: Annotated[str, Key]
    value: int = 0


def echo(text: str) -> str:
    return text


def bump(counter: Counter) -> int:
    counter.value += 1
    return counter.value


def crash() -> None:
    raise RuntimeError("password=hunter2")


def refuse() -> None:
    raise ToolError("Not today")


ECHO, BUMP = Reply(calls=[("echo", {"text": "hi"})]), Reply(calls=[("bump", {"counter": "c"})])
CRASH, REFUSE, DONE = Reply(calls=[("crash", {})]), Reply(calls=[("refuse", {})]), Reply("Done.")


def playing(script, tools=(echo, bump, crash, refuse), **options):
    return Agent(tools=tools, driver=DeterministicDriver.playing(script), **options)


def results(agent):
    return [message.text for message in agent.messages if message.role is Role.TOOL]
