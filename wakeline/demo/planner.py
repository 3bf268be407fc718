"""A trip planner, written as any app would be."""

from typing import Annotated

from pydantic import Field

from wakeline import (
    Agent,
    App,
    CallableRegistry,
    Context,
    DeterministicDriver,
    Driver,
    Entities,
    Entity,
    Executor,
    Key,
    ToolCallingDriver,
    ToolError,
    tool,
)
from wakeline.demo.commands import EXAMPLES, obey

Nights = Annotated[int, Field(ge=1, le=365)]


class Stop(Entity):
    """A stay in one city."""

    city: str
    nights: Nights


class Trip(Entity):
    """A journey, with its stops in order."""

    title: Annotated[str, Key]
    stops: list[Stop] = []

    def stop_in(self, city: str) -> Stop:
        """Return the first stop in a city, or raise a `ToolError` that lists the cities of this trip."""
        for stop in self.stops:
            if stop.city.casefold() == city.casefold():
                return stop
        raise ToolError(
            f"{self.title} has no stop in {city}. It has: {', '.join(s.city for s in self.stops) or 'none'}"
        )


@tool(idempotent=True)
async def list_trips(entities: Entities = Context()) -> list[Trip]:
    """Show every trip with its stops."""
    return await entities.find(Trip)


@tool
def create_trip(title: str) -> Trip:
    """Start a new trip."""
    return Trip(title=title)


@tool
def add_stop(trip: Trip, city: str, nights: Nights) -> Trip:
    """Add a stop at the end of a trip."""
    trip.stops.append(Stop(city=city, nights=nights))
    return trip


@tool(idempotent=True)
def set_nights(trip: Trip, city: str, nights: Nights) -> Trip:
    """Change how long a trip stays in a city."""
    trip.stop_in(city).nights = nights
    return trip


@tool(approval="changes")
def remove_stop(trip: Trip, city: str) -> Trip:
    """Take a city out of a trip."""
    trip.stops.remove(trip.stop_in(city))
    return trip


@tool(external=True, approval="call")
def mail_itinerary(trip: Trip, to: str) -> str:
    """Mail a trip's stops to someone. This demo only prints the mail."""
    print(f"Mail to {to!r}: {trip.title!r}, {[stop.city for stop in trip.stops]}", flush=True)
    return f"Mailed {trip.title} to {to}."


async def seed(entities: Entities) -> None:
    """Add the two trips that the demo starts with."""
    entities.add(Trip(title="Japan", stops=[Stop(city="Tokyo", nights=4), Stop(city="Kyoto", nights=3)]))
    entities.add(Trip(title="Portugal", stops=[Stop(city="Lisbon", nights=3), Stop(city="Porto", nights=2)]))


def driver(tools: CallableRegistry, executor: Executor) -> Driver:
    """Return a driver that asks the model, or a driver that obeys a few fixed commands if no model is set."""
    if executor.model.model:
        return ToolCallingDriver(tools, executor)
    return DeterministicDriver(tools, executor, obey)


planner = Agent(
    "planner",
    description="Plans trips.",
    instructions="You plan trips. Make every change with a tool, then say briefly what you did.",
    tools=[list_trips, create_trip, add_stop, set_nights, remove_stop, mail_itinerary],
    driver=driver,
    examples=EXAMPLES,
)

app = App(entities=[Trip], agents=[planner], seed=seed)
