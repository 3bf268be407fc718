"""What a seed decides: the messages, and the faults between them."""

import itertools
import random
from dataclasses import dataclass

from faults.bank import ACCOUNTS, NEEDS_APPROVAL

SERVERS, THREADS = 3, 20
LEASE_SECONDS = 2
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
    """`orders` are the messages, each with the index of its thread."""

    orders: list[tuple[int, dict]]
    faults: list[Fault]


def plan_for(seed: int, turns: int, faults: int) -> Plan:
    """The same plan for the same arguments. Every kind of fault comes once before any comes again."""
    rng = random.Random(seed)
    orders = [(rng.randrange(THREADS), _order(rng, number)) for number in range(turns)]
    deck = [kind for kind, share in _SHARES.items() for _ in range(share)]
    decks = (rng.sample(deck, len(deck)) for _ in itertools.count())
    kinds = itertools.chain(rng.sample(KINDS, len(KINDS)), itertools.chain.from_iterable(decks))
    return Plan(orders, [Fault(kind, rng.uniform(0, 0.2), rng.random()) for kind in itertools.islice(kinds, faults)])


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
