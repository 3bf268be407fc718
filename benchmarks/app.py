"""What Wakeline runs. A message such as `look_up 500` makes the scripted model call that tool so many times."""

from typing import Annotated

from wakeline import Agent, App, DeterministicDriver, Entity, Key, Reply, Role, tool

TEXT = "x" * 200
ITEMS = 1_000


class Item(Entity):
    name: str
    count: int = 0


class Stock(Entity):
    code: Annotated[str, Key]
    items: list[Item]


def look_up_in_thread(number: int) -> str:
    """Give 200 bytes."""
    return TEXT


def count_in_thread(stock: Stock, number: int) -> str:
    """Edit one item, and give 200 bytes."""
    stock.items[number % ITEMS].count += 1
    return TEXT


async def look_up(number: int) -> str:
    """The same on the event loop, where the peer's nodes run too."""
    return look_up_in_thread(number)


async def count(stock: Stock, number: int) -> str:
    """Likewise."""
    return count_in_thread(stock, number)


@tool(approval="call")
def ask(number: int) -> str:
    """Wait for a person."""
    return TEXT


def script(state):
    done = state.execution.step_count
    name, steps, *stock = state.execution.metadata["orders"].split()
    if done == int(steps):
        return Reply(TEXT)
    return Reply(TEXT, calls=[(name, {"number": done, **({"stock": stock[0]} if stock else {})})])


def agent(name, **config):
    tools = [look_up, count, look_up_in_thread, count_in_thread, ask]
    made = Agent(name, tools=tools, driver=DeterministicDriver.playing(script), max_steps=None, **config)

    @made.hook("before_turn")
    def read_orders(state):
        return state.with_(metadata={"orders": next(m.text for m in reversed(state.messages) if m.role is Role.USER)})

    return made


app = App(entities=[Stock], agents=[agent("plain"), agent("limited", history_limit=20)])
