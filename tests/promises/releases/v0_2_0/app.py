"""The app that wrote the database in this folder. It stands for a user's code, so it is never edited once released."""

import asyncio
import json
from collections import deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, HttpUrl, SecretBytes, SecretStr
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from wakeline import (
    Agent,
    App,
    ApprovalNeeded,
    Context,
    DeterministicDriver,
    Entities,
    Entity,
    Indexed,
    Key,
    Owner,
    Ref,
    Reply,
    Role,
    StateManager,
    StopSignal,
    ThreadConfig,
    ThreadState,
    ToolError,
    Usage,
    tool,
)

STUCK = set()
"""The names for which `hold` does not return."""
HELD = set()
"""The names for which `hold` has been called."""
BUDGETS = []


class Card(Entity):
    label: str


class Account(Entity):
    name: Annotated[str, Key]
    balance: Annotated[int, Indexed] = 100
    memo: str = ""
    pin: SecretStr = SecretStr("")
    cards: list[Card] = []


class Page(Entity, version=2):
    words: list[str]


@Page.upgrade(from_version=1)
def split_text(data):
    return {"words": data["text"].split()}


class Diary(Entity, name="Journal", version=2):
    user: Annotated[str, Owner]
    pages: list[Page] = []
    cover: Card | None = None


@Diary.upgrade(from_version=1)
def rename_author(data):
    return {"user": data["author"], "pages": data["pages"], "cover": Card(label=data["title"])}


def first_diary():
    """A diary of the classes as they were at version 1, with enough pages for a bundle."""

    class Page(Entity):
        text: str

    class Journal(Entity):
        author: Annotated[str, Owner]
        title: str
        pages: list[Page]

    return Journal(author="bo", title="Old", pages=[Page(text=f"Day {number}") for number in range(64)])


class Paper(Entity):
    title: Annotated[str, Key]
    text: str = ""
    scores: list[int] = []


class Code(Entity):
    value: SecretStr


class Vault(Entity):
    name: Annotated[str, Key]
    master: SecretStr
    notes: str
    codes: list[Code]


class Locker(Entity):
    """Is not part of the app, so its secret is declared late."""

    code: SecretStr


class Verdict(Entity):
    stars: int


class Colour(Enum):
    RED = "red"


class Place(BaseModel):
    city: str


@dataclass
class Size:
    width: int


class Point(NamedTuple):
    x: int


class Sample(Entity):
    """Its defaults are one value of every kind."""

    class Stage(Enum):
        DRAFT = "draft"

    name: Annotated[str, Key] = "every/kind"
    nothing: None = None
    text: str = 'é \N{WATER WAVE} "\n\0'
    flag: bool = True
    integers: list[int] = [0, -(2**63), 2**63, -(2**70)]
    floats: list[float] = [1.0, 0.1, -0.0, float("inf"), float("nan")]
    price: Decimal = Decimal("1.50")
    blob: bytes = b"\x00\xff"
    moments: list[datetime] = [
        datetime(2020, 1, 2, 3, 4, 5, 678901),
        datetime(2020, 1, 2, tzinfo=UTC),
        datetime(2020, 1, 2, tzinfo=timezone(timedelta(hours=5, minutes=30))),
        datetime(2020, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"), fold=1),
    ]
    day: date = date(2020, 2, 29)
    clock: time = time(23, 59, 59, 1)
    span: timedelta = timedelta(-1, 2, 3)
    uuid: UUID = UUID(int=7)
    secret: SecretStr = SecretStr("sesame")
    secret_blob: SecretBytes = SecretBytes(b"\xfe")
    colour: Colour = Colour.RED
    place: Place = Place(city="Oslo")
    size: Size = Size(3)
    point: Point = Point(4)
    url: HttpUrl = HttpUrl("https://example.com/a")
    pair: tuple[int, str] = (1, "a")
    tags: set[int] = {1, 2}
    frozen: frozenset[int] = frozenset({3})
    by_day: dict[date, int] = {date(2020, 1, 1): 1}
    stage: Stage = Stage.DRAFT
    by_pair: dict[tuple[int, str], int] = {(1, "a,b"): 2}
    queue: deque[int] = deque([1, 2])
    anything: Any = {"a": [1, 1.0, True, None]}


class Wallet(Entity):
    """Holds children in every kind of container, and a link."""

    account: Ref[Account]
    main: Card
    pair: tuple[Card, ...]
    loose: set[Card]
    named: dict[str, Card]


class Visitor(BaseModel):
    language: str = "English"


def deposit(account: Account, amount: int) -> Account:
    account.balance += amount
    return account


def write_memo(account: Account, memo: str) -> None:
    account.memo = memo


async def refuse(agent: Agent = Context()) -> None:
    await agent.invoke("mail", text="Refusing")
    raise ToolError("Not today")


def crash() -> None:
    raise RuntimeError("Broken")


@tool(external=True)
def mail(text: str) -> str:
    return f"Sent {text}"


@tool(approval="changes")
def charge(account: Account, amount: int) -> Account:
    account.balance -= amount
    account.cards.append(Card(label="receipt"))
    return account


@tool(approval="call", approver="manager")
def set_pin(account: Account, pin: SecretStr) -> None:
    account.pin = pin


@tool(approval="call", approval_timeout=0.01)
def hurry() -> None:
    pass


async def hold(name):
    HELD.add(name)
    while name in STUCK:
        await asyncio.sleep(0.01)


@tool(idempotent=True)
async def stall(name: str) -> str:
    await hold(name)
    return name


def revise(paper: Paper, old: str, new: str) -> Paper:
    paper.text = paper.text.replace(old, new)
    return paper


@tool(approval="changes")
def propose(paper: Paper, old: str, new: str) -> Paper:
    return revise(paper, old, new)


@tool(approval="changes")
def sign(account: Account, memo: str) -> None:
    account.memo = memo


@tool(approval="call", merge=True)
def top_up(account: Account) -> None:
    account.balance += 1


async def enrol(name: str, entities: Entities = Context()) -> None:
    if not await entities.find(Account, {"memo": name}):
        entities.add(Account(name=name, memo=name))


@tool(approval="changes")
async def admit(name: str, entities: Entities = Context()) -> None:
    await enrol(name, entities)


def match(account: Account, other: Account) -> None:
    account.balance = other.balance - 1


async def count_up(account: Account) -> None:
    await hold(account.name)
    account.balance += 1


@tool(approval="call")
def settle(account: Account) -> None:
    account.balance += 1


@tool(external=True)
async def wire(account: Account) -> str:
    await hold(account.name)
    account.memo = "Wired"
    return "Sent"


@tool(external=True)
async def refund(account: Account, entities: Entities = Context()) -> None:
    if not await entities.find(Paper, {"title": "refund"}):
        await hold(account.name)
        entities.add(Paper(title="refund"))


def unlock(password: SecretStr, amount: int) -> int:
    return len(password) + amount


async def consult(prompt: str) -> str:
    return (await helper.call(prompt)).text


async def tell(thread: str, agent: Agent = Context()) -> None:
    await agent[StateManager].set_thread_state(thread, ThreadState({"told": True}))
    await agent[StateManager].set_thread_config(thread, ThreadConfig(instructions="Listen"))


def read(size: int) -> str:
    return "r" * size


def obey(state):
    """A message that is a JSON list spells a step each: a call, or the final text."""
    text = next(message.text for message in reversed(state.messages) if message.role is Role.USER)
    step, *_ = [*(json.loads(text) if text.startswith("[") else [])[state.execution.step_count :], "Done"]
    if step == "Cut":
        return Reply(step, cut_off="length")
    if isinstance(step, str):
        return Reply(step, usage=Usage(3, 2, cached_tokens=2, reasoning_tokens=1, cost=Decimal("0.01")))
    return Reply(calls=[tuple(step)], reasoning="As told", provider_data={"signature": "abc"}, usage=Usage(5, 1))


async def count(*_):
    yield "One \N{WATER WAVE}"
    await asyncio.sleep(0.2)  # Long enough to be stored by itself.
    yield " two"


async def skim(messages, _):
    """Calls `read` for the message "Read", and refuses a long request as a provider does."""
    texts = [str(getattr(part, "content", "")) for message in messages for part in message.parts]
    if "Summarise this conversation" in f"{texts} {messages[-1].instructions}":
        yield "The gist"
    elif sum(map(len, texts)) > 6000:
        raise ModelHTTPError(400, "small", {"code": "context_length_exceeded", "message": "Too long."})
    else:
        yield {0: DeltaToolCall("read", '{"size": 3500}')} if texts[-1] == "Read" else "Fine"


obeying = DeterministicDriver.playing(obey)
helper = Agent("helper", tools=[deposit, charge, mail, wire, unlock], driver=obeying)
teller = Agent(
    "teller",
    tools=[
        *(deposit, write_memo, refuse, crash, mail, charge, set_pin, hurry, stall, helper.as_tool(), revise, propose),
        *(sign, top_up, enrol, admit, match, count_up, settle, wire, refund, unlock, consult, tell, read),
    ],
    context={"seen": []},
    driver=obeying,
    client_context=Visitor,
)
critic = Agent("critic", driver=obeying, output_type=Verdict)
talker = Agent("talker", model=FunctionModel(stream_function=count), history_limit=2, summarize=True)
reader = Agent(
    "reader",
    model=FunctionModel(stream_function=skim),
    instructions="Read whatever you are given with care, and keep to these rules: {{ rules }}",
    context={"rules": "Be fair. " * 25},
    tools=[read],
    temperature=0.5,
)


@teller.hook("before_tool")
def check(state):
    call = state.hook_context.call
    if call.arguments.get("amount") == 13:
        return state.with_(arguments=call.arguments | {"amount": 12})
    if call.arguments.get("amount") == 666:
        return state.with_(blocked="Too much")
    if call.arguments.get("amount") == 78:
        teller.context["seen"].append(date(2020, 1, 1))
    if call.arguments.get("amount") == 77:
        teller.config.extra_headers = {"Authorization": "sesame"}
        teller.context["luck"], teller.context["since"], teller.config.seed = 7, date(2020, 1, 1), 7
        del teller.context["luck"]
        state = state.with_(metadata={"lucky": True}, continuation_requested=True)
        return state.add_signal(StopSignal(message="Enough luck"))
    return None


@teller.hook("after_model")
def moderate(state):
    pass


@talker.modes("aside")
async def aside(agent: Agent = Context()):
    with agent.thread_context(truncate_at=0):
        await agent.call("One")
        return await agent.call("Two")


@reader.modes("apart")
async def apart(agent: Agent = Context()):
    await agent.invoke(read, size=1)
    with agent.thread_context(truncate_at=0):
        for letter in "abcd":
            await agent.call(letter * 2000)
    await agent.modes.exit()
    return "Read apart"


@teller.modes("audit")
async def audit(agent: Agent = Context(), account: str = Context("account"), other: str = Context("other")):
    """Works on a fork, another agent and another thread before it waits, so that whoever goes on has to replay that."""
    agent.append(f"Auditing {account}")
    fork = agent.fork()
    await fork.invoke(deposit, account="audited", amount=1)
    await fork.call("Ready?")
    await fork[StateManager].set_thread_state(fork.thread_id, ThreadState({"ready": True}))
    await fork.entities.merge()
    await helper.call(json.dumps([["deposit", {"account": "audited", "amount": 2}]]))
    try:
        await helper.invoke(charge, account="audited", amount=4)
    except ApprovalNeeded as waiting:
        await helper.decide(waiting.approvals[0], approve=True)
    await tell(other, agent)
    charged = await agent.invoke(charge, account="audited", amount=8)
    await agent.modes.exit()
    return f"The audit {charged.status}"


@teller.modes("tidy")
async def tidy(agent: Agent = Context()):
    agent.modes.schedule("till", amount=4)
    return {"tidy": True}


@teller.modes("till")
async def till(agent: Agent = Context(), amount: int = Context("amount")):
    """Does each kind of operation before it waits, so that whoever goes on has to replay them all."""
    agent.append("Kept")
    kept = agent.versioning.current
    agent.versioning.revert_to(0)
    agent.append("Dropped")
    agent.versioning.revert_to(kept)
    await agent.apply("tidied", shelves=2)
    await agent.entities.register(Account(name="tidied"))
    await agent[StateManager].set_thread_state(agent.thread_id, ThreadState({"open": True}))
    agent.modes.schedule("tidy")
    await agent.call("Ready?")
    await agent.invoke(deposit, account="till", amount=10)
    charged = await agent.invoke(charge, account="till", amount=amount)
    await agent.modes.exit()
    return f"The charge {charged.status}"


app = App(
    entities=[Account, Diary, Paper, Sample, Vault, Wallet],
    agents=[teller, critic, talker, reader],
    budgets=lambda _: BUDGETS,
)
