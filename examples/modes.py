"""A mode that outlasts an approval and asks a sub-agent. Run it with `python examples/modes.py`."""

import asyncio
from typing import Annotated

from pydantic import BaseModel

from wakeline import (
    Agent,
    ApprovalNeeded,
    Context,
    DeterministicDriver,
    Entity,
    Key,
    Reply,
    ThreadContext,
    ThreadState,
    tool,
)


class Loan(Entity):
    book: Annotated[str, Key]
    fine: int


class Advice(BaseModel):
    waive: int


@tool(approval="changes")
def waive(loan: Loan, amount: int) -> int:
    """Take an amount off a fine, and return what is left."""
    loan.fine -= amount
    return loan.fine


# A script stands in for the model. Leave out `driver` to use the one in WAKELINE_MODEL.
adviser = Agent("adviser", output_type=Advice, driver=DeterministicDriver.playing([Reply('{"waive": 4}')]))
desk = Agent("desk", tools=[waive, adviser.as_tool()], state_saving="implicit")


@desk.modes("appeal")
async def appeal(agent: Agent = Context(), thread: ThreadContext = Context(), book: str = Context("book")) -> str:
    print("The handler starts")
    thread.state = ThreadState((thread.state.data if thread.state else 0) + 1)
    advice = await agent.invoke("adviser", prompt=agent.messages[-1].text)
    waived = await agent.invoke(waive, loan=book, amount=advice.result["waive"])
    await agent.modes.exit()
    return f"Appeal {thread.state.data}: {waived.error or f'you now owe {waived.result}'}"


async def main() -> None:
    await desk.entities.register(Loan(book="Emma", fine=6))
    await desk.modes.enter("appeal", book="Emma")
    try:
        await desk.call("The library was shut on the day that it was due.")
    except ApprovalNeeded as waiting:
        (approval,) = waiting.approvals
        print("Approving", approval.call.tool, approval.call.arguments)
        print((await desk.decide(approval, approve=True)).text)
    print("Calls:", [each.tool for each in desk.turns[-1].tool_executions])


if __name__ == "__main__":
    asyncio.run(main())
