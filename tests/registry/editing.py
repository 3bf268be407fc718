"""These functions make commits and summarise their results, to keep the tests short."""

from tests.entities.models import Stop, Trip, cities
from wakeline.registry.branches.branches import new_branch
from wakeline.registry.branches.pins import pins
from wakeline.registry.registry import view_of
from wakeline.storage.store import Batch


async def last(registry):
    (commit,) = await registry.commits(limit=1)
    return commit


async def change(registry, entity, author=None, **values):
    """Set fields of an entity's head, and return the commit."""
    async with registry.edit(author=author, merge=True) as entities:
        head = await entities.get(type(entity), entity.lineage_id)
        for name, value in values.items():
            setattr(head, name, value)
    return await last(registry)


async def remove(registry, entity):
    async with registry.edit() as entities:
        entities.remove(await entities.get(type(entity), entity.lineage_id))
    return await last(registry)


async def move(registry, stop, trip, author=None):
    """Move a stop to the end of a trip."""
    async with registry.edit(author=author, merge=True) as entities:
        head = await entities.get(Stop, stop.lineage_id)
        entities.remove(head)
        (await entities.get(Trip, trip.lineage_id)).stops.append(head)
    return await last(registry)


async def fork(registry, root_ids, order):
    """Return a new branch that holds these roots as they were at a point in the store's order."""
    view = view_of(registry)
    made = new_branch(view)
    await view.store.write(Batch(inserts=[made]) + await pins(view, made, root_ids, order))
    return await registry.branch(made.id)


async def nights(registry, trip):
    return [stop.nights for stop in (await registry.get(trip.lineage_id)).stops]


async def routes(registry):
    return {trip.title: cities(trip.stops) for trip in await registry.of_type(Trip)}


def told(conflicts):
    return [(each.path, each.base, each.current, each.incoming) for each in conflicts]


def shown(changes):
    return [(each.path, each.before, each.after) for each in changes]
