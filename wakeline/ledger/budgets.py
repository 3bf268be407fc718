"""`Budget`, and the check of budgets against the ledger."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Literal

from wakeline.errors import BudgetSpent, DefinitionError
from wakeline.ledger.prices import Dollars, Price, cost_of, dollars
from wakeline.ledger.reading import read_totals
from wakeline.ledger.totals import total_id
from wakeline.records.ledger import UsageTotal
from wakeline.records.messages import Usage
from wakeline.records.principal import Principal
from wakeline.records.record import now
from wakeline.storage.store import Store, Where


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most US dollars or tokens that each tenant, user or thread may spend in a calendar day or month, in UTC."""

    per: Literal["tenant", "user", "thread"]
    period: Literal["day", "month"]
    cost: Dollars | None = None
    tokens: int | None = None

    def __post_init__(self) -> None:
        if self.per not in ("tenant", "user", "thread"):
            raise DefinitionError(f'Budget(per={self.per!r}): use "tenant", "user" or "thread"')
        if self.period not in ("day", "month"):
            raise DefinitionError(f'Budget(period={self.period!r}): use "day" or "month"')
        if self.cost is None and self.tokens is None:
            raise DefinitionError("A Budget needs cost=, in US dollars, or tokens=, or both")
        if self.cost is not None:
            dollars(self.cost, "Budget(cost=...)")
        if self.tokens is not None and (type(self.tokens) is not int or self.tokens < 0):
            raise DefinitionError(f"Budget(tokens={self.tokens!r}): use a whole number of 0 or more")


BudgetsOf = Callable[[Principal], Iterable[Budget] | Awaitable[Iterable[Budget]]]


@dataclass(frozen=True)
class Accounting:
    """An app's budgets and its own prices. A script has neither."""

    budgets: Sequence[Budget] | BudgetsOf = ()
    prices: Mapping[str, Price] = field(default_factory=dict)
    on_charge: Callable[[], None] = lambda: None
    """Called after each charge is made."""

    @classmethod
    def checked(cls, budgets: Iterable[Budget] | BudgetsOf, prices: Mapping[str, Price] | None) -> "Accounting":
        """Return the accounting for the arguments of `App`. Raise `DefinitionError` if they have the wrong types."""
        prices = prices or {}
        if not isinstance(prices, Mapping) or not all(isinstance(each, Price) for each in prices.values()):
            raise DefinitionError('prices must be a dict, as in App(prices={"ollama:qwen": Price(input=0, output=0)})')
        return cls(budgets if callable(budgets) else _budget_list(budgets), dict(prices))

    async def budgets_of(self, principal: Principal) -> Sequence[Budget]:
        """Return the budgets that apply to a caller."""
        if not callable(self.budgets):
            return self.budgets
        budgets = self.budgets(principal)
        if inspect.isawaitable(budgets):
            budgets = await budgets
        return _budget_list(budgets)

    def require_price(self, model: str | None, budgets: Iterable[Budget]) -> None:
        """Raise `DefinitionError` if one of the budgets is in dollars, and the model has no price."""
        if any(budget.cost is not None for budget in budgets) and cost_of(Usage(1, 1), model, self.prices) is None:
            raise DefinitionError(
                f"A budget is in dollars, and the model {model!r} has no known price. Give it one with "
                f"App(prices={{{model!r}: Price(input=..., output=...)}}), or set the budget in tokens"
            )


def _budget_list(given: object) -> list[Budget]:
    budgets = list(given) if isinstance(given, Iterable) else None
    if budgets is None or not all(isinstance(each, Budget) for each in budgets):
        raise DefinitionError("budgets must be a list of Budget, even of one, or a function that returns such a list")
    return budgets


async def require_budgets(store: Store, principal: Principal, thread_id: str | None, budgets: Sequence[Budget]) -> None:
    """Raise `BudgetSpent` if any of a caller's budgets is spent. Of several, name the last to reset."""
    today = now().date()
    names = {"tenant": "", "user": principal.user, "thread": thread_id}
    ids_by_budget = {}
    for budget in budgets:
        if (name := names[budget.per]) is not None:
            ids_by_budget[budget] = [total_id(budget.per, day, name) for day in _days(budget, today)]
    if not ids_by_budget:
        return
    wanted = sorted({id for ids in ids_by_budget.values() for id in ids})
    totals = await read_totals(store, principal.tenant, Where("id", "in", wanted))
    for budget in sorted(ids_by_budget, key=lambda budget: _reset_time(budget, today), reverse=True):
        if amount := _exhausted_amount(budget, [totals[id] for id in ids_by_budget[budget] if id in totals]):
            resets_at = _reset_time(budget, today)
            raise BudgetSpent(
                f"This {budget.per}'s budget of {amount} a {budget.period} is spent. "
                f"It resets at {resets_at:%Y-%m-%dT%H:%M:%SZ}",
                resets_at,
            )


def _days(budget: Budget, today: date) -> list[date]:
    """Return the days of a budget's current period, up to today."""
    if budget.period == "day":
        return [today]
    return [today.replace(day=day) for day in range(1, today.day + 1)]


def _reset_time(budget: Budget, today: date) -> datetime:
    day = today + timedelta(days=1)
    if budget.period == "month":
        day = (today.replace(day=1) + timedelta(days=31)).replace(day=1)
    return datetime.combine(day, time(), UTC)


def _exhausted_amount(budget: Budget, totals: Sequence[UsageTotal]) -> str | None:
    """Return, in words, the budget's amount that the totals have reached, or None if they have reached neither."""
    if budget.cost is not None:
        cost = dollars(budget.cost, "Budget(cost=...)")
        if sum(Decimal(total.known_cost) for total in totals) >= cost:
            return f"${cost:,f}"
    if budget.tokens is not None and sum(each.input_tokens + each.output_tokens for each in totals) >= budget.tokens:
        return f"{budget.tokens:,} tokens"
    return None
