"""An app to import into, and short ways to move its data."""

import io
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr, computed_field, field_serializer

from wakeline import App, Entity, EntityRegistry, Key, MemoryStore
from wakeline.records.principal import LOCAL
from wakeline.registry.registry import view_of
from wakeline.transfer.exporting import export_file
from wakeline.transfer.formats import Dialect, Format
from wakeline.transfer.importing import import_file
from wakeline.transfer.source import Source


class Maker(BaseModel):
    city: str | None = None
    zip: str | None = None


class Part(Entity):
    name: str
    count: int = 1
    pin: SecretStr | None = None


class Product(Entity):
    sku: Annotated[str, Key]
    name: str = ""
    unit_price: Decimal | None = None
    stock: int = 0
    added: date | None = None
    active: bool = True
    maker: Maker | None = None
    parts: list[Part] = []


class Size(Enum):
    SMALL = "small"
    LARGE = 2


class Sample(Entity):
    model_config = ConfigDict(extra="allow")

    id: Annotated[int, Key]
    text: str = "default"
    note: str | None = None
    amount: Decimal | None = None
    ratio: float = 0
    either: int | str | None = 1
    anything: Any = None
    at: datetime | None = None
    opens: time | None = None
    lasts: timedelta | None = None
    size: Size | Literal["2"] | None = None
    raw: bytes = b""
    maker: Maker | None = None
    parts: list[Part] | None = None
    by_number: dict[int, Part] = {}


class Account(Entity):
    user: Annotated[str, Key]
    token: SecretStr
    since: date
    hidden: str | None = Field(None, exclude=True)
    fees: list[Decimal] = []

    @field_serializer("fees")
    def _as_floats(self, value):
        return [float(each) for each in value]

    @field_serializer("since")
    def _as_people_write_it(self, value):
        return value.strftime("%d/%m/%Y")

    @computed_field
    def shout(self) -> str:
        return self.user.upper()


class Note(Entity):
    text: str


app = App(entities=[Product, Sample, Account, Note])


class Shop(EntityRegistry):
    def __init__(self, store=None, tenant="default", types=app._types):
        super().__init__(store or MemoryStore(), types, principal=replace(LOCAL, tenant=tenant))

    async def load(self, content, cls=Product, *, dialect=None, name="file", **options):
        file = io.BytesIO(content.encode() if isinstance(content, str) else content)
        return await import_file(view_of(self), Source(file, name, cls, dialect or Dialect()), **options)

    async def dump(self, cls=Product, format=Format.JSON):
        out = io.StringIO(newline="")
        await export_file(view_of(self), cls, out, format)
        return out.getvalue()


async def imported(content, cls=Product, **dialect):
    """The roots that a file gives in an empty store."""
    shop = Shop()
    await shop.load(content, cls, dialect=Dialect(**dialect))
    return await shop.of_type(cls)
