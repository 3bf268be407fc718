"""The ledger's records: the charge for each request to a model, and the totals that charges are added to."""

from dataclasses import dataclass
from datetime import date

from wakeline.records.messages import Usage
from wakeline.records.record import Record


@dataclass(frozen=True, slots=True, kw_only=True)
class Charge:
    """The usage of one request, with the user, thread and agent that it counts for."""

    day: date
    """The day in UTC on which the request ended."""
    user: str
    thread_id: str | None
    """The thread whose turn led to the request, or None if no stored thread did."""
    agent: str
    model: str | None
    usage: Usage


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageTotal(Record):
    """The sum of some charges of one day. Its id starts with the kind of total, and then the day.

    A total of the kind `line` is for one user, agent and model. The kinds `tenant`, `user` and `thread` sum the same
    charges again, so that checking a budget reads one total for each day.
    """

    user: str | None = None
    """Only a line has a user, an agent and a model."""
    agent: str | None = None
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    known_cost: str = "0"
    """The US dollars of the charges that have a price, as a decimal number."""
    unpriced: int = 0
    """The number of charges that have no price."""
    charges: int = 0
    """The number of charges. It rises with every write, so a writer can tell that it has read the latest total."""
