"""Bare Strawberry on the same web stack: a subscription that passes on what a mutation gives it, from memory."""

import asyncio
import socket
from collections.abc import AsyncGenerator

import strawberry
import uvicorn
from strawberry.asgi import GraphQL

queues = []


@strawberry.type
class Message:
    text: str


@strawberry.interface
class ThreadEvent:
    seq: int


@strawberry.type
class MessageAdded(ThreadEvent):
    message: Message


@strawberry.type
class Query:
    subscribers: int = strawberry.field(lambda: len(queues))


@strawberry.type
class Mutation:
    @strawberry.mutation
    def message_add(self, text: str) -> bool:
        event = MessageAdded(seq=1, message=Message(text=text))
        for queue in queues:
            queue.put_nowait(event)
        return True


@strawberry.type
class Subscription:
    @strawberry.subscription
    async def thread_events(self, thread_id: strawberry.ID) -> AsyncGenerator[ThreadEvent, None]:
        queues.append(queue := asyncio.Queue())
        try:
            yield MessageAdded(seq=0, message=Message(text="first"))
            while True:
                yield await queue.get()
        finally:
            queues.remove(queue)


if __name__ == "__main__":
    app = GraphQL(strawberry.Schema(Query, Mutation, Subscription, types=[MessageAdded]))
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/graphql", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off")).run([listener])
