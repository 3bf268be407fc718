"""What each scope changes and what it leaves behind. Run it with `python examples/scopes.py`."""

import asyncio
from typing import Annotated

from wakeline import Agent, AgentState, Context, DeterministicDriver, Entity, Key, Reply


class Product(Entity):
    name: Annotated[str, Key]
    price: int


def discount(product: Product, percent: int = Context("percent")) -> int:
    """Lower a price by the current rate."""
    product.price -= product.price * percent // 100
    return product.price


def stand_in(state: AgentState) -> Reply:
    """In place of a model: discount the lamp, then report."""
    if state.execution.step_count == 0:
        return Reply(calls=[("discount", {"product": "lamp"})])
    return Reply(f"{state.messages[-1].text} (from {len(state.messages)} messages)")


async def main() -> None:
    agent = Agent(tools=[discount], context={"percent": 10}, driver=DeterministicDriver.playing(stand_in))
    lamp = await agent.entities.register(Product(name="lamp", price=1000))

    async def show(scope: str, asked: Agent) -> None:
        answer = await asked.call("Discount the lamp.")
        price = (await agent.entities.get(lamp.lineage_id)).price
        print(f"{scope:15} price {price}, status {asked.turns[-1].status}, answer: {answer.text}")

    await show("no scope", agent)
    with agent.context(percent=50):
        await show("context", agent)
    with agent.tools(mode="filter", filter_fn=lambda name, tool: name != "discount"):
        await show("tools", agent)
    with agent.config(max_steps=1):
        await show("config", agent)
    with agent.thread_context(truncate_at=0):
        await show("thread_context", agent)
    # The forks answer with a lower price, and the agent's own stays as it is.
    with agent.fork_context() as trial:
        await show("fork_context", trial)
    await show("fork", agent.fork())


if __name__ == "__main__":
    asyncio.run(main())
