"""An app with every kind of field, and the operations that the tests run on it."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from uuid import UUID

from pydantic import AwareDatetime, BaseModel, Field, HttpUrl, RootModel, SecretStr, computed_field, field_serializer
from typing_extensions import TypedDict

from tests.server.library import ERRORS, obey
from wakeline import Agent, App, BigInt, DeterministicDriver, Entity, Key, Ref


class Site(BaseModel):
    """Where something is."""

    town: str = Field(description="The nearest town.")
    floor: int = 0


class Part(Entity):
    label: str
    weight: int = 1


class Cash(Entity):
    via: Literal["cash"]
    amount: float


class Voucher(Entity):
    via: Literal["voucher"]
    amount: float


class Job(Entity):
    code: Annotated[str, Key]
    state: Literal["open", "on hold"] = "open"
    note: str | None = None
    site: Site | None = None
    tags: list[str] = []
    parts: list[Part] = []
    spare: Part | None = None
    paid: dict[str, Annotated[Cash | Voucher, Field(discriminator="via")]] = {}


class Pet(Entity):
    name: str


class Dog(Pet):
    tricks: int = 0


class Colour(Enum):
    RED = 1
    BLUE = "blue"


class Access(Flag):
    READ = 1
    WRITE = 2


class Twig(BaseModel):
    twigs: list["Twig"] = []


class Point(NamedTuple):
    x: int
    y: int = 0


@dataclass
class Span:
    days: int


class Label(TypedDict):
    text: str
    size: NotRequired[int]


class Words(RootModel[list[str]]):
    pass


class Metres(BaseModel):
    length: int


class Feet(BaseModel):
    length: int


class Blank(BaseModel):
    pass


class Sample(Entity):
    text: str | None = None
    flag: bool | None = None
    count: int | None = None
    big: Annotated[int, BigInt] | None = None
    bigs: list[Annotated[int, BigInt]] = []
    ratio: float | None = None
    price: Decimal | None = None
    at: datetime | None = None
    aware: AwareDatetime | None = None
    day: date | None = None
    clock: time | None = None
    lasts: timedelta | None = None
    uuid: UUID | None = None
    blob: bytes | None = None
    url: HttpUrl | None = None
    colour: Colour | None = None
    access: Access | None = None
    answer: Literal["true", "not sure", "2nd"] | None = None
    level: Literal[1, 2] | None = None
    anything: Any = None
    counts: dict[str, int] = {}
    either: int | str | None = None
    grid: list[list[int | None]] = []
    unique: set[str] = set()
    row: tuple[int, ...] = ()
    pair: tuple[str, Site] | None = None
    sites: dict[int, list[Site]] = {}
    twig: Twig | None = None
    point: Point | None = None
    span: Span | None = None
    label: Label | None = None
    words: Words | None = None
    distance: Metres | Feet | None = None
    blank: Blank | None = None
    pets: list[Pet] = []
    job: Ref[Job] | None = None


class Login(BaseModel):
    host: str
    password: SecretStr


class Vault(Entity):
    name: str
    token: SecretStr
    pin: int = Field(0, exclude=True)
    card: str = "0000"
    logins: list[Login] = []

    @field_serializer("card")
    def _last_digits(self, card: str) -> str:
        return f"…{card[-2:]}"

    @computed_field
    @property
    def initial(self) -> str:
        """The first letter of its name."""
        return self.name[0]


def touch(job: Job) -> None:
    """Edit a job."""
    job.note = "touched"


app = App(
    entities=[Job, Pet, Sample, Vault],
    agents=[Agent("clerk", tools=[touch], driver=DeterministicDriver.playing(obey))],
)


async def create(server, type, fields="lineageId", **given):
    """Run a create mutation and return its payload, with the entity under the alias `it`."""
    name = type.lower()
    text = f"mutation($in: {type}Input!) {{ {name}Create(input: $in) {{ it: {name} {{ {fields} }} {ERRORS} }} }}"
    return await server.one(text, **{"in": given})


async def new(server, type, **given):
    """Create a root and return its lineage id."""
    payload = await create(server, type, **given)
    assert not payload["errors"]
    return payload["it"]["lineageId"]


async def update(server, type, id, given, fields="lineageId", **variables):
    """Run an update mutation and return its payload, with the entity under the alias `it`."""
    text = f"""mutation($id: ID!, $in: {type}UpdateInput!, $base: ID, $branch: ID, $key: String) {{
      {type.lower()}Update(lineageId: $id, input: $in, baseVersion: $base, branchId: $branch, idempotencyKey: $key) {{
        it: {type.lower()} {{ {fields} }} commit {{ id }} conflicts {{ path }} {ERRORS} }} }}"""
    return await server.one(text, id=id, **{"in": given}, **variables)


async def get(server, type, id, fields):
    return await server.one(f"query($id: ID) {{ {type.lower()}(lineageId: $id) {{ {fields} }} }}", id=id)


async def load(server, type, records):
    text = (
        "mutation($type: String!, $all: [JSON!]!) { entityImport(type: $type, records: $all) { errors { message } } }"
    )
    assert await server.one(text, type=type, all=records) == {"errors": []}


async def draft(server):
    """Create a branch and return its id."""
    made = await server.one('mutation { threadCreate(agent: "clerk", draft: true) { thread { branch { id } } } }')
    return made["thread"]["branch"]["id"]


def faults(payload):
    return [(error["code"], error["field"]) for error in payload["errors"]]
