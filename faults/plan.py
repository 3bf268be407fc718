"""What a seed decides: the messages, the errands, and the faults between them."""

import itertools
import random
from dataclasses import dataclass

from faults.bank import ACCOUNTS, NEEDS_APPROVAL
from faults.club import IDEMPOTENT
from faults.rules import COUPLES, COURSES, NICKNAMES, ROOMS

SERVERS, THREADS = 3, 20
LEASE_SECONDS = 2
_ERRANDS_PER_TURN = 2
_SHARES = {
    "kill_server": 4,
    "freeze_server": 4,
    "step_down_primary": 2,
    "kill_primary": 1,
    "drop_subscriber_sockets": 2,
    "drop_database_sockets": 3,
    "hide_commit_results": 4,
}
KINDS = list(_SHARES)


@dataclass(frozen=True)
class Fault:
    """`kind` names a method of the `Injector`. `strength`, from 0 to 1, sets how long it lasts."""

    kind: str
    delay: float
    strength: float


@dataclass(frozen=True)
class Plan:
    """`orders` are the messages, each with the index of its thread. `errands` are done outside any thread."""

    orders: list[tuple[int, dict]]
    errands: list[list[dict]]
    faults: list[Fault]


def plan_for(seed: int, turns: int, faults: int) -> Plan:
    """The same plan for the same arguments. Every kind of fault comes once before any comes again."""
    rng = random.Random(seed)
    makers = itertools.cycle([_order, _order, _club_order])
    orders = [(rng.randrange(THREADS), next(makers)(rng, number)) for number in range(turns)]
    errands = [_errand(rng, turns + number) for number in range(_ERRANDS_PER_TURN * turns)]
    deck = [kind for kind, share in _SHARES.items() for _ in range(share)]
    decks = (rng.sample(deck, len(deck)) for _ in itertools.count())
    kinds = itertools.chain(rng.sample(KINDS, len(KINDS)), itertools.chain.from_iterable(decks))
    chosen = [Fault(kind, rng.uniform(0, 0.2), rng.random()) for kind in itertools.islice(kinds, faults)]
    return Plan(orders, errands, chosen)


def _order(rng: random.Random, number: int) -> dict:
    source, target = rng.sample(ACCOUNTS, 2)
    return {
        "tool": rng.choice(["wire", "transfer"]),
        "source": source,
        "target": target,
        "amount": rng.randint(1, NEEDS_APPROVAL + 1),  # Few amounts, so that two writers often make the same edit.
        "number": number,
        "seconds": round(rng.uniform(0, 0.4), 3),
    }


def _club_order(rng: random.Random, number: int) -> dict:
    """A call of one of the club's tools. There are few roots, so that most calls have a rival."""
    course, room, couple = rng.choice(COURSES), rng.choice(ROOMS), rng.sample(rng.choice(COUPLES), 2)
    giver, taker = rng.sample([name for each in COUPLES for name in each], 2)
    nickname = rng.choice(NICKNAMES)
    choices = [
        ("enrol", {"course": course, "member": number}, 2),
        ("graduate", {"course": course}, 1),
        ("withdraw", {"wallets": couple, "amount": rng.randint(5, 20)}, 3),
        ("share", {"giver": giver, "taker": taker, "amount": rng.randint(5, 15)}, 2),
        ("reserve", {"room": room, "booking": f"B{number}"}, 2),
        ("book", {"room": room, "booking": f"B{number}"}, 2),
        ("close", {"room": room}, 2),
        ("clear", {"room": room}, 3),
        ("claim", {"nickname": nickname, "unless": rng.choice(NICKNAMES)}, 2),
        ("give_up", {"nickname": nickname}, 2),
        ("audit", {"wallets": [giver, *couple, taker], "room": room}, 2),
    ]
    ((rule, arguments, _),) = rng.choices(choices, weights=[weight for *_, weight in choices])
    return {
        "tool": rule + rng.choice(["", IDEMPOTENT]),
        "arguments": arguments,
        "named": couple if rule == "withdraw" else [],
        "number": number,
        "seconds": round(rng.uniform(0, 0.05), 3),
    }


def _errand(rng: random.Random, number: int) -> list[dict]:
    """The steps that one member takes: mostly a tool call, and otherwise edits by hand."""

    def edit(rule: str, type: str, **arguments: object) -> dict:
        return {"rule": rule, "number": number, "arguments": {"type": type, **arguments}}

    if rng.random() < 0.85:
        return [_club_order(rng, number)]
    room, booking = rng.choice(ROOMS), f"B{number}"
    # Every edit sets the note, so that every edit makes a commit.
    return rng.choice(
        [
            [edit("patch", "Room", name=room, values={"open": True, "note": number})],
            [edit("patch", "Wallet", name=rng.choice(rng.choice(COUPLES)), values={"balance": 20, "note": number})],
            [edit("create", "Booking", values={"name": booking, "room": room})],
            [
                edit("create", "Booking", values={"name": booking, "room": "undecided"}),
                edit("patch", "Booking", name=booking, values={"room": room, "note": number}),
            ],
        ]
    )
