"""One thread of an agent, driven alike in a script and through a server on MongoDB.

Each has the counter "c".
A test that takes the `chat` fixture runs both ways, unless it is marked `in_script` or `on_server`.
"""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import astuple, dataclass
from typing import Any

import pytest

from tests.agents import inside
from tests.agents.scripts import Counter
from tests.serving import WAIT_SECONDS, serving, until
from wakeline import App, ApprovalNeeded, Reply, Role, StateManager, ThreadState, TurnFailed, Usage, tool
from wakeline.records.record import now
from wakeline.records.threads import Lease
from wakeline.registry.registry import view_of
from wakeline.storage.store import Address, Batch, Update
from wakeline.threads.fold.turn import turn_of
from wakeline.threads.log.thread_log import read_thread_log

in_script = pytest.mark.parametrize("chat", ["script"], indirect=True)
on_server = pytest.mark.parametrize("chat", ["server"], indirect=True)


@tool(approval="call")
def gated(counter: Counter, by: int = 10) -> int:
    counter.value += by
    return counter.value


def obeying(state):
    """A model that calls the tool which the user names, on the counter, and answers with the last thing it heard."""
    last = next(message for message in reversed(state.messages) if message.role is not Role.SYSTEM)
    if last.role is Role.USER and last.text.startswith("!"):
        name, _, prompt = last.text[1:].partition(" ")
        return Reply(calls=[(name, {"prompt": prompt} if prompt else {"counter": "c"})], usage=Usage(1, 0))
    return Reply(f"Re: {last.text}", usage=Usage(1, 0))


class Trap:
    """The first task that falls in stays until it is cancelled or released. Later ones pass."""

    def __init__(self):
        self.sprung, self.released = asyncio.Event(), asyncio.Event()

    async def __call__(self):
        if not self.sprung.is_set():
            self.sprung.set()
            await self.released.wait()


@dataclass
class Ended:
    """The latest turn."""

    status: str
    reason: str | None
    reply: str | None
    error: str | None
    output: Any
    tokens: int
    commits: int
    approvals: list[tuple[str, Any]]


class ScriptChat:
    async def start(self, agent):
        self.agent = agent
        view_of(agent.entities).catalog.add(Counter)
        await agent.entities.register(Counter(name="c"))

    async def say(self, text):
        return await self._ended(self.agent.call(text))

    async def decide(self, approve=True, arguments=None):
        return await self._ended(self.agent.decide(self.agent.approvals[0], approve, arguments=arguments))

    async def cancel_in(self, trap, text):
        task = await self._trapped(trap, text)
        task.cancel()
        await asyncio.wait([task])
        return await self._ended(asyncio.sleep(0))

    async def crash_in(self, trap, text):
        task = await self._trapped(trap, text)
        await inside.take_over(self.agent)
        trap.released.set()
        await asyncio.gather(task, return_exceptions=True)
        return await self._ended(asyncio.sleep(0))

    async def set_mode(self, mode, **parameters):
        await (self.agent.modes.enter(mode, **parameters) if mode else self.agent.modes.exit())

    async def set_state(self, data, version=None):
        await self.agent[StateManager].set_thread_state(self.agent.thread_id, ThreadState(data, version))

    async def configure(self, config):
        await self.agent[StateManager].set_thread_config(self.agent.thread_id, config)

    async def close(self):
        await inside.close(self.agent)

    async def undo(self):
        await self.agent.revert(self.agent.turns[-1])

    async def modes(self):
        return self.agent.modes.stack

    async def state(self):
        return (await self._stored()).settings.state

    async def texts(self):
        return [message.text for message in self.agent.messages]

    async def value(self):
        return (await self.agent.entities.of_type(Counter))[0].value

    async def events(self):
        return await inside.events(self.agent)

    async def _stored(self):
        view = view_of(self.agent.entities)
        return (await read_thread_log(view.store, view.tenant, self.agent.thread_id)).projection

    async def _trapped(self, trap, text):
        task = asyncio.create_task(self.agent.call(text))
        await asyncio.wait_for(trap.sprung.wait(), WAIT_SECONDS)
        return task

    async def _ended(self, work):
        with suppress(ApprovalNeeded, TurnFailed):
            await asyncio.wait_for(work, WAIT_SECONDS)
        *_, entry = (await self._stored()).turns.values()
        turn, output = turn_of(entry), entry.output
        return Ended(
            turn.status.name,
            turn.stop_reason and turn.stop_reason.name,
            turn.reply,
            turn.error,
            output and output.output,
            turn.usage.input_tokens,
            len(turn.commit_ids),
            [(each.call.tool, each.call.arguments) for each in self.agent.approvals],
        )


TURN = """turn(id: $id) { status stopReason reply error output usage { inputTokens } commits { id }
    pendingApprovals { id toolExecution { tool arguments } } }"""


class ServedChat:
    """Its server is replaced between every request for approval and the decision."""

    def __init__(self, store, tenant):
        self.store, self.tenant, self.stack = store, tenant, AsyncExitStack()

    async def start(self, agent, **options):
        async def seed(entities):
            entities.add(Counter(name="c"))

        self.app = App(entities=[Counter], agents=[agent], seed=seed, **options)
        await self.restart()
        create = "mutation($agent: String!) { threadCreate(agent: $agent) { thread { id } } }"
        self.id = (await self.server.one(create, agent=agent.name))["thread"]["id"]

    async def restart(self, **options):
        await self.stack.aclose()
        self.server = await self.stack.enter_async_context(serving(self.app, self.store, self.tenant, **options))

    async def send(self, text, wait=False):
        start = "mutation($id: ID!, $m: String, $w: Boolean!) {turnStart(threadId: $id, message: $m, wait: $w)"
        self.turn_id = (await self.server.one(start + "{ turn { id } } }", id=self.id, m=text, w=wait))["turn"]["id"]

    async def say(self, text):
        await self.send(text, wait=True)
        return await self.ended()

    async def decide(self, approve=True, arguments=None):
        await self.restart()
        decide = """mutation($id: ID!, $ok: Boolean!, $with: JSON) {
            approvalDecide(approvalId: $id, approve: $ok, arguments: $with, wait: true) { errors { message } } }"""
        assert await self.server.one(decide, id=self.approval_id, ok=approve, **{"with": arguments}) == {"errors": []}
        return await self.ended()

    async def cancel(self):
        await self.server.one("mutation($id: ID!) { turnCancel(turnId: $id) { turn { id } } }", id=self.turn_id)
        return await self.ended()

    async def cancel_in(self, trap, text):
        await self.send(text)
        await asyncio.wait_for(trap.sprung.wait(), WAIT_SECONDS)
        return await self.cancel()

    async def crash_in(self, trap, text):
        await self.send(text)
        await asyncio.wait_for(trap.sprung.wait(), WAIT_SECONDS)
        await self.stack.aclose()
        await self.store.write(Batch(updates=[Update(Address(Lease, self.tenant, self.id), {}, {"expires_at": now()})]))
        await self.restart(lease_seconds=0.5)  # A turn is not taken over until half a lease after its claim.
        return await self.ended()

    async def mutate(self, name, arguments="", types="", **variables):
        """The errors of a mutation of the thread."""
        text = f"mutation($id: ID!, {types}) {{ {name}(threadId: $id, {arguments}) {{ errors {{ code field }} }} }}"
        return (await self.server.one(text, **{"id": self.id} | variables))["errors"]

    async def set_mode(self, mode, **parameters):
        assert not await self.mutate(
            "threadSetMode", "mode: $m, parameters: $p", "$m: String, $p: JSON", m=mode, p=parameters
        )

    async def set_state(self, data, version=None):
        assert not await self.mutate("threadSetState", "data: $d, version: $v", "$d: JSON, $v: Int", d=data, v=version)

    async def configure(self, config):
        given = dict(zip(("model", "instructions", "enabledTools", "historyLimit"), astuple(config), strict=True))
        assert not await self.mutate("threadUpdate", "config: $c", "$c: ThreadConfigInput", c=given)

    async def close(self):
        await self.stack.aclose()
        await self.store.close()

    async def undo(self):
        revert = "mutation($id: ID!) { turnRevert(turnId: $id) { errors { message } } }"
        assert await self.server.one(revert, id=self.turn_id) == {"errors": []}

    async def thread(self, fields, id=None):
        return await self.server.one(f"query($id: ID!) {{ thread(id: $id) {{ {fields} }} }}", id=id or self.id)

    async def modes(self):
        return (await self.thread("modes"))["modes"]

    async def state(self):
        state = (await self.thread("state { data version }"))["state"]
        return state and ThreadState(**state)

    async def texts(self):
        return [each["text"] or "" for each in (await self.thread("messages { nodes { text } }"))["messages"]["nodes"]]

    async def value(self):
        return (await self.server.one('{ lineage(type: "Counter", key: "c") { head { data } } }'))["head"]["data"][
            "value"
        ]

    async def events(self):
        """Those up to the end of the latest turn."""
        subscription = "subscription($id: ID!) { threadEvents(threadId: $id) { __typename turnId } }"
        async with self.server.subscribe(subscription, id=self.id) as events:
            seen = await events.through("TurnFinished")
            while seen[-1]["turnId"] != self.turn_id:
                seen += await events.through("TurnFinished")
        return [event["__typename"] for event in seen]

    async def ended(self):
        async def settled():
            turn = await self.server.one(f"query($id: ID!) {{ {TURN} }}", id=self.turn_id)
            return turn["status"] not in ("QUEUED", "RUNNING") and turn

        turn = await until(settled)
        self.approval_id = next((each["id"] for each in turn["pendingApprovals"]), None)
        return Ended(
            *(turn[name] for name in ("status", "stopReason", "reply", "error", "output")),
            turn["usage"]["inputTokens"],
            len(turn["commits"]),
            [tuple(each["toolExecution"].values()) for each in turn["pendingApprovals"]],
        )
