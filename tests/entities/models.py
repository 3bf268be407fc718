"""The classes that the tests of entities and of the registry share."""

from enum import Enum
from typing import Annotated, Any

from pydantic import BaseModel, SecretStr, model_validator

from wakeline import Entity, Key


class Stop(Entity):
    city: str
    nights: int = 1
    tags: list[str] = []


class Budget(BaseModel):
    amount: int = 100
    currency: str = "EUR"


class Trip(Entity):
    title: Annotated[str, Key]
    best: Stop | None = None
    stops: list[Stop] = []
    maybe: list[Stop] = []
    named: dict[str, Stop] = {}
    days: list[list[Stop]] = []
    budget: Budget = Budget()
    notes: dict[str, Any] = {}
    labels: set[str] = set()
    words: list[str] = []
    code: SecretStr | None = None


class Cruise(Trip):
    ship: str


class Span(Entity):
    low: int = 0
    high: int = 10

    @model_validator(mode="after")
    def in_order(self):
        if self.low > self.high:
            raise ValueError("low is above high")
        return self


class Colour(Enum):
    RED = "red"
    BLUE = 2


class Wrapper(BaseModel):
    inner: Any = None
    colour: Colour = Colour.RED


class Box(Entity):
    """Holds anything, anywhere."""

    value: Any = None
    wrapper: Wrapper | None = None


class Folder(Entity):
    """Every kind of place that a child can move to."""

    name: str
    size: int = 0
    log: list[str] = []
    main: "Folder | None" = None
    items: "list[Folder]" = []
    named: "dict[str, Folder]" = {}
    grid: "list[list[Folder]]" = []
    bag: "set[Folder]" = set()


def japan(title="Japan"):
    return Trip(title=title, stops=[Stop(city=city) for city in ("Tokyo", "Kyoto", "Nara")])


def copy(entity):
    return entity.model_copy(deep=True)


def cities(stops):
    return [stop.city for stop in stops]
