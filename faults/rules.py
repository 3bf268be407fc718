"""The rules of a club, each of which checks something and then writes.

The servers run them as tools, and the checker runs them again on a plain model. A rule gets `rows`, which has `get`,
`find`, `add` and `remove`. It reads all that it needs before it writes, and returns what it saw.
"""

from typing import Annotated

from wakeline import Entity, Key

PLACES = 3
COURSES, ROOMS, NICKNAMES = ["C0", "C1"], ["R0", "R1", "R2"], ["N0", "N1", "N2", "N3"]
COUPLES = [("W0", "W1"), ("W2", "W3"), ("W4", "W5")]


class Row(Entity):
    name: Annotated[str, Key]
    note: int = 0


class Course(Row):
    members: list[int] = []


class Wallet(Row):
    balance: int = 20


class Room(Row):
    open: bool = True


class Booking(Row):
    room: str


class Nickname(Row):
    pass


TYPES = {cls.__name__: cls for cls in (Course, Wallet, Room, Booking, Nickname)}


async def found_club(rows):
    """Add the roots that are there at the start."""
    wallets = [name for couple in COUPLES for name in couple]
    for cls, names in ((Course, COURSES), (Wallet, wallets), (Room, ROOMS)):
        for name in names:
            rows.add(cls(name=name))


async def enrol(rows, course, member):
    """A cap in one root."""
    members = (await rows.get(Course, course)).members
    if len(members) < PLACES:
        members.append(member)
    return members


async def graduate(rows, course):
    members = (await rows.get(Course, course)).members
    return members and members.pop(0)


async def withdraw(rows, wallets, amount):
    """A balance over two roots, of which only one is written."""
    own, partner = [await rows.get(Wallet, name) for name in wallets]
    if own.balance + partner.balance >= amount:
        own.balance -= amount
    return own.balance + partner.balance


async def share(rows, giver, taker, amount):
    """Two writes that a reader must see together. The roots are fetched in any order, which invites a deadlock."""
    source, target = await rows.get(Wallet, giver), await rows.get(Wallet, taker)
    source.balance -= amount
    target.balance += 2 * amount
    return [source.balance, target.balance]


async def reserve(rows, room, booking):
    """Find, then add."""
    rivals = await rows.find(Booking, room=room)
    if not rivals:
        rows.add(Booking(name=booking, room=room))
    return sorted(each.name for each in rivals)


async def book(rows, room, booking):
    """An add that does not search, and races with `close`, which does."""
    is_open = (await rows.get(Room, room)).open
    if is_open:
        rows.add(Booking(name=booking, room=room))
    return is_open


async def close(rows, room):
    bookings, own = await rows.find(Booking, room=room), await rows.get(Room, room)
    if not bookings:
        own.open = False
    return len(bookings)


async def clear(rows, room):
    bookings, own = await rows.find(Booking, room=room), await rows.get(Room, room)
    for booking in bookings:
        rows.remove(booking)
    own.open = True
    return len(bookings)


async def claim(rows, nickname, unless):
    """Take a key if neither it nor another is found. The two may be the same."""
    taken = [await rows.get(Nickname, name) is not None for name in (nickname, unless)]
    if not any(taken):
        rows.add(Nickname(name=nickname))
    return taken


async def give_up(rows, nickname):
    found = await rows.get(Nickname, nickname)
    if found:
        rows.remove(found)
    return found is not None


async def audit(rows, wallets, room):
    """Read several roots, and write none."""
    balances = [(await rows.get(Wallet, name)).balance for name in wallets]
    return [balances, len(await rows.find(Booking, room=room)), (await rows.get(Room, room)).open]


async def create(rows, type, values):
    """A person's new root."""
    rows.add(TYPES[type](**values))


async def patch(rows, type, name, values):
    """A person's edit."""
    row = await rows.get(TYPES[type], name)
    for field, value in values.items():
        setattr(row, field, value)


TOOL_RULES = [enrol, graduate, withdraw, share, reserve, book, close, clear, claim, give_up, audit]
RULES = {rule.__name__: rule for rule in (*TOOL_RULES, found_club, create, patch)}


def values_of(row: Row) -> dict:
    """Return a root as plain values, with the name of its type."""
    return {"type": type(row).__name__, **row.model_dump(include=type(row).model_fields.keys() - Entity.model_fields)}
