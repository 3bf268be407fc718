"""An app whose agent does what each message spells out, and the operations that tests of history need on it."""

import asyncio
import json
from typing import Annotated, Any

from pydantic import SecretStr

from tests.server.library import ERRORS, read
from tests.serving import until
from wakeline import Agent, App, Context, DeterministicDriver, Entities, Entity, Key, Reply, Role, tool

CHANGES = "changes { kind path before after }"
CALLS = "steps { nodes { id toolExecutions { status result error } } }"
TURN = f"id status reply error stopReason pendingApprovals {{ id resolvedArguments {CHANGES} }} {CALLS}"
REPORT = f"""commit {{ id kind }} {CHANGES} conflicts {{ path base current incoming }}
  irreversible {{ tool }} errors {{ code }}"""


class Card(Entity):
    label: str


class Account(Entity):
    name: Annotated[str, Key]
    balance: int = 100
    memo: str = ""
    cards: list[Card] = []
    extras: dict[str, Any] = {}
    pin: SecretStr = SecretStr("")


class Bank:
    """`ran` names each run of a tool that is gated or waits, and `seen` holds the messages of the latest step."""

    def __init__(self):
        self.ran, self.seen, self.gate = [], [], asyncio.Event()

        def deposit(account: Account, amount: int) -> int:
            account.balance += amount
            return account.balance

        @tool(idempotent=True)
        def set_memo(account: Account, memo: str) -> None:
            account.memo = memo

        @tool(approval="call", external=True)
        def pay(account: Account, amount: int) -> int:
            self.ran.append(f"pay {amount}")
            return deposit(account, -amount)

        @tool(approval="changes")
        def charge(account: Account, amount: int) -> Account:
            self.ran.append(f"charge {amount}")
            account.balance -= amount
            return account

        @tool(approval="changes")
        def annotate(account: Account, extras: dict[str, Any], pin: SecretStr | None = None) -> None:
            account.extras |= extras
            account.pin = pin or account.pin

        @tool(approval="changes")
        def open_account(name: str) -> Account:
            return Account(name=name, cards=[Card(label="debit")])

        @tool(approval="call")
        def log_in(password: SecretStr) -> int:
            return len(password)

        @tool(approval="call", approval_timeout=0.01)
        def hurry() -> None:
            self.ran.append("hurry")

        @tool(external=True)
        def mail(text: str) -> None:
            self.ran.append(f"mail {text}")

        def fill(size: int, account: Account | None = None) -> str:
            if account:
                account.memo = "filled"
            return "x" * size

        async def balances(entities: Entities = Context()) -> dict[str, int]:
            return {each.name: each.balance for each in await entities.find(Account)}

        async def swap_names(a: Account, b: Account) -> None:
            a.name, b.name = b.name, a.name

        async def wait(account: Account | None = None) -> None:
            self.ran.append("wait")
            await self.gate.wait()
            if account:
                account.memo = "waited"

        tools = [deposit, set_memo, mail, fill, balances, swap_names, wait]
        tools += [pay, charge, annotate, open_account, log_in, hurry]
        teller = Agent("teller", tools=tools, driver=DeterministicDriver.playing(self._obey), max_steps=None)
        self.app = App(entities=[Account], agents=[teller])

    def _obey(self, state):
        self.seen = state.messages
        text = next(message.text for message in reversed(state.messages) if message.role is Role.USER)
        steps = json.loads(text)[state.execution.step_count :] if text.startswith("[") else []
        return Reply(calls=[tuple(each) for each in steps[0]]) if steps else Reply("Done")

    async def waiting(self, times=1):
        await until(lambda: self.ran.count("wait") == times)


def call(name, /, **arguments):
    """Return a step with one call. Add such steps together for a step with several calls."""
    return [[name, arguments]]


def deposit(amount, account="A"):
    return call("deposit", account=account, amount=amount)


def pay(amount, account="A"):
    return call("pay", account=account, amount=amount)


def charge(amount, account="A"):
    return call("charge", account=account, amount=amount)


class Enum(str):
    """An argument that `mutate` writes without quotes."""


async def mutate(server, name, fields=ERRORS, /, **arguments):
    """Run a mutation and return its payload. Dicts and lists are sent as JSON, and None is left out."""
    variables = {key: value for key, value in arguments.items() if isinstance(value, dict | list)}
    written = {key: value if isinstance(value, Enum) else json.dumps(value) for key, value in arguments.items()}
    written |= {key: f"${key}" for key in variables}
    kinds = {"attach": "[AttachmentInput!]", "records": "[JSON!]!"}
    declared = ", ".join(f"${key}: {kinds.get(key, 'JSON!')}" for key in variables)
    given = ", ".join(f"{key}: {text}" for key, text in written.items() if arguments[key] is not None)
    return await server.one(
        f"mutation {declared and f'({declared})'} {{ {name}({given}) {{ {fields} }} }}", **variables
    )


async def refusal(server, name, /, **arguments):
    """Run a mutation, and return the code and field of its only error."""
    (error,) = (await mutate(server, name, **arguments))["errors"]
    return error["code"], error["field"]


async def account(server, name="A", branch=None, **data):
    """Create an account and return its lineage id."""
    data = {"name": name, **data}
    made = await mutate(server, "entityCreate", "lineage { lineageId }", type="Account", data=data, branchId=branch)
    return made["lineage"]["lineageId"]


async def edit(server, id, branch=None, **values):
    """Edit an entity as a person would, and return the commit's id."""
    patch = [{"op": "replace", "path": f"/{name}", "value": value} for name, value in values.items()]
    patched = await mutate(server, "entityPatch", "commit { id }", lineageId=id, patch=patch, branchId=branch)
    return patched["commit"]["id"]


async def balances(server, branch=None):
    text = "query($branch: ID) { lineages(branchId: $branch) { nodes { key head { data } } } }"
    return {each["key"]: each["head"]["data"]["balance"] for each in (await server.one(text, branch=branch))["nodes"]}


async def commit_count(server):
    return (await server.one("{ commits { totalCount } }"))["totalCount"]


async def thread(server, **attach):
    attach = [{"handle": handle, "lineageId": id} for handle, id in attach.items()]
    return (await mutate(server, "threadCreate", "thread { id }", agent="teller", attach=attach))["thread"]["id"]


async def draft(server):
    """Create a draft, and return the ids of the thread and its branch."""
    made = (await mutate(server, "threadCreate", "thread { id branch { id } }", agent="teller", draft=True))["thread"]
    return made["id"], made["branch"]["id"]


async def fork(server, thread_id, step=None):
    """Fork a thread, and return the ids of the fork and its branch."""
    fields = f"thread {{ id branch {{ id }} }} {ERRORS}"
    made = await mutate(server, "threadFork", fields, threadId=thread_id, stepExecutionId=step)
    assert not made["errors"]
    return made["thread"]["id"], made["thread"]["branch"]["id"]


async def run(server, thread_id, *steps, wait=True, **options):
    """Run and return a turn that takes these steps and then says "Done"."""
    options |= {"threadId": thread_id, "message": json.dumps(steps), "wait": wait}
    started = await mutate(server, "turnStart", f"turn {{ {TURN} }} {ERRORS}", **options)
    assert not started["errors"]
    return started["turn"]


async def decide(server, turn, approve=True, *, index=0, **options):
    """Decide one of a turn's pending approvals, and return the turn once it has gone as far as it can."""
    options |= {"approvalId": turn["pendingApprovals"][index]["id"], "approve": approve, "wait": True}
    decided = await mutate(server, "approvalDecide", f"turn {{ {TURN} }} {ERRORS}", **options)
    assert not decided["errors"]
    return decided["turn"]


async def finished(server, turn):
    async def ended():
        found = await read(server, "turn", turn["id"], TURN)
        return found["stopReason"] and found

    return await until(ended)


async def events(server, turn):
    """Return the names of a finished turn's events."""
    async with server.subscribe(f'subscription {{ turnEvents(turnId: "{turn["id"]}") {{ __typename }} }}') as found:
        return [event["__typename"] async for event in found]


async def texts(server, thread_id):
    found = await read(server, "thread", thread_id, "messages(first: 500) { nodes { text } }")
    return [each["text"] for each in found["messages"]["nodes"]]


def calls(turn, field="status"):
    return [each[field] for step in turn["steps"]["nodes"] for each in step["toolExecutions"]]


def modified(path, before, after):
    return {"kind": "MODIFIED", "path": path, "before": before, "after": after}
