"""The same work in LangGraph, as a process that takes one job a line and answers with the seconds that it took.

Model and tool are plain nodes, which is quicker than `ToolNode`. `delta` keeps messages and items in a
`DeltaChannel`; without it the state is what the tutorials write.
"""

import asyncio
import json
import sys
import time
import uuid
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import add_messages
from pydantic import BaseModel
from pymongo import MongoClient

TEXT = "x" * 200
ITEMS = 1_000


class Item(BaseModel):
    name: str
    count: int = 0


class Stock(BaseModel):
    items: list[Item] = []


def appended(messages, writes):
    return [*messages, *(message for write in writes for message in write)]


def replaced(items, writes):
    return {**items, **{number: item for write in writes for number, item in write.items()}}


class Default(TypedDict):
    messages: Annotated[list, add_messages]
    stock: Stock
    done: int


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(appended)]
    items: Annotated[dict, DeltaChannel(replaced)]
    done: int


def build(saver, steps, delta, editing, asynchronous):
    def model(state):
        calls = [] if state["done"] == steps else [{"name": "tool", "args": {"number": state["done"]}, "id": "call"}]
        return {"messages": [AIMessage(TEXT, tool_calls=calls)]}

    def tool(state):
        update = {"messages": [ToolMessage(TEXT, tool_call_id="call")], "done": state["done"] + 1}
        number = state["done"] % ITEMS
        if editing and delta:
            item = state["items"][str(number)]
            update["items"] = {str(number): Item(name=item.name, count=item.count + 1)}
        elif editing:
            state["stock"].items[number].count += 1
            update["stock"] = state["stock"]
        return update

    def route(state):
        return "tool" if state["messages"][-1].tool_calls else END

    def node(function):
        async def awaited(state):
            return function(state)

        return awaited if asynchronous else function

    graph = StateGraph(Delta if delta else Default).add_node("model", node(model)).add_node("tool", node(tool))
    graph.add_edge(START, "model").add_conditional_edges("model", node(route), ["tool", END]).add_edge("tool", "model")
    return graph.compile(checkpointer=saver)


def run(client, database, steps, threads, delta, editing, asynchronous):
    serde = JsonPlusSerializer(allowed_msgpack_modules=[(__name__, "Item"), (__name__, "Stock")])
    graph = build(MongoDBSaver(client, database, serde=serde), steps, delta, editing, asynchronous)
    configs = [{"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 10**6} for _ in range(threads)]
    items = [Item(name=f"item {number}") for number in range(ITEMS)] if editing else []
    for config in configs if editing else ():
        stored = {"items": {str(at): each for at, each in enumerate(items)}} if delta else {"stock": Stock(items=items)}
        graph.update_state(config, stored, as_node=START)
    before = client[database].command("dbStats")["dataSize"]

    def given():
        return {"messages": [HumanMessage("go")], "done": 0}

    async def together():
        return await asyncio.gather(*(graph.ainvoke(given(), config, durability="sync") for config in configs))

    began = time.perf_counter()
    ends = asyncio.run(together()) if asynchronous else [graph.invoke(given(), c, durability="sync") for c in configs]
    seconds = time.perf_counter() - began
    assert all(len(end["messages"]) == 2 * steps + 2 for end in ends)
    size = client[database].command("dbStats")["dataSize"] - before
    client.drop_database(database)
    return {"seconds": seconds, "bytes": size}


if __name__ == "__main__":
    with MongoClient(sys.argv[1], w="majority", readConcernLevel="majority") as mongo:
        for line in sys.stdin:
            print(json.dumps(run(mongo, "peer", **json.loads(line))), flush=True)
