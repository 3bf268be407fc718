"""`Meter`, which counts the tokens and the time that a turn spends, and holds the turn to its limits and budgets."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from wakeline.errors import BudgetSpent, NotFound, TurnFailed
from wakeline.ledger.budgets import Accounting, Budget, require_budgets
from wakeline.ledger.charges import store_charges
from wakeline.ledger.prices import cost_of
from wakeline.records import log
from wakeline.records.executions import StopReason, StopSignal
from wakeline.records.ledger import Charge
from wakeline.records.messages import Usage
from wakeline.records.principal import Principal
from wakeline.records.record import now
from wakeline.storage.store import Store
from wakeline.threads.log.turn_writer import TurnTakenOver, TurnWriter

_MOST_TOKENS = 10**12
"""A bound on each figure of one request, so that a provider's wild figure cannot overflow the stored totals."""


class LimitReached(TurnFailed):
    """Raised when a limit or a budget ends a turn: in its step, and in its code that has called another agent."""

    def __init__(self, signal: StopSignal) -> None:
        super().__init__(signal.message)
        self.signal = signal


class Payer(NamedTuple):
    """The caller that a turn's requests are charged to, with the store that has the ledger."""

    store: Store
    principal: Principal
    thread_id: str | None
    """The thread of the outermost turn, or None if that thread is only in memory."""
    accounting: Accounting


def limit_signal(reason: StopReason, setting: str, limit: float, unit: str) -> StopSignal:
    """Return the signal that stops a turn at the limit which the named setting gives."""
    return StopSignal(reason, f"The turn reached its limit of {limit:,} {unit}", setting)


class Meter:
    """The count of what one holder's turn spends.

    `outer` is the meter of the turn that started this turn, as a sub-agent, a guest or a fork. A request counts for
    every turn around it, and is held to the limits of them all. Only the outermost turn's log charges the ledger.
    """

    def __init__(
        self,
        turn_writer: TurnWriter,
        agent: str,
        config: Callable[[], Mapping[str, Any]],
        payer: Payer,
        outer: "Meter | None",
    ) -> None:
        turn = turn_writer.turn
        self.usage = turn.usage
        """The turn's usage, including the records that are not stored yet."""
        self.inner_stop: StopSignal | None = None
        """The latest stop at which a limit of this turn, or a budget, ended a turn that it had started."""
        self.budget_stop: StopSignal | None = None
        self._writer = turn_writer
        self._agent = agent
        self._config = config
        self._payer: Payer = outer._payer if outer else payer
        self._chain: list[Meter] = [self, *outer._chain] if outer else [self]
        """This meter, and then the meters around it."""
        self._started_at = time.monotonic() - turn.earlier_seconds
        self._streaming = 0
        """The estimated tokens that the unfinished requests of this turn, and of the turns within it, have written."""
        self._budgets: Sequence[Budget] | None = None
        self._budgets_checked = False
        """Whether the budgets were checked for this step, and no request has been sent since."""
        self._unlogged: list[Charge] = []
        """The charges that no stored log will take."""

    @property
    def seconds(self) -> float:
        """The time for which the turn has been running, without its pauses."""
        return time.monotonic() - self._started_at

    def outer_stop(self) -> StopSignal | None:
        """Return the signal of a limit that a turn around this turn has reached, or None."""
        return self._first_stop(self._chain[1:])

    def shared_stop(self, reason: StopReason | None) -> StopSignal | None:
        """Given why a turn within this turn ended, return the signal of the limit that ends this turn too, or None."""
        for signal in (self._first_stop(self._chain), self.inner_stop):
            if signal and signal.reason is reason:
                self.inner_stop = signal
                return signal
        return None

    def _first_stop(self, meters: Sequence["Meter"], *, only_time: bool = False) -> StopSignal | None:
        for meter in meters:
            config = meter._config()
            tokens, seconds = config.get("max_tokens"), config.get("max_seconds")
            if not only_time and tokens is not None and meter.usage.total_tokens + meter._streaming >= tokens:
                return self._noted(limit_signal(StopReason.TOKEN_LIMIT, "max_tokens", tokens, "tokens"), meter)
            if seconds is not None and meter.seconds >= seconds:
                return self._noted(limit_signal(StopReason.TIME_LIMIT, "max_seconds", seconds, "seconds"), meter)
        return None

    def _noted(self, signal: StopSignal, owner: "Meter") -> StopSignal:
        """Tell the turns around this turn, up to the limit's owner, that the limit has stopped this turn."""
        for meter in self._chain[1 : self._chain.index(owner) + 1]:
            meter.inner_stop = signal
        return signal

    def require_within_limits(self, *, only_time: bool = False) -> None:
        """Raise `LimitReached` if this turn, or a turn around it, has used up its tokens or its time."""
        if signal := self._first_stop(self._chain, only_time=only_time):
            raise LimitReached(signal)

    async def begin_step(self) -> None:
        """Raise `LimitReached` if a budget or an outer turn's limit forbids a step. The loop checks its own limits."""
        if signal := self.outer_stop():
            raise LimitReached(signal)
        await self._require_budgets()
        self._budgets_checked = True

    async def begin_request(self, model: str | None) -> None:
        """Raise `LimitReached` if no request may be sent, or `DefinitionError` if a budget could not count its cost."""
        self.require_within_limits()
        if not self._budgets_checked:
            await self._require_budgets()
        self._budgets_checked = False
        if model is not None:
            self._payer.accounting.require_price(model, self._chain[-1]._budgets or ())

    async def _require_budgets(self) -> None:
        outermost, payer = self._chain[-1], self._payer
        if outermost._budgets is None:
            outermost._budgets = await payer.accounting.budgets_of(payer.principal)
        if not outermost._budgets:
            return
        await outermost._store_charges()
        try:
            await require_budgets(payer.store, payer.principal, payer.thread_id, outermost._budgets)
        except BudgetSpent as spent:
            self.budget_stop = self._noted(StopSignal(StopReason.BUDGET_LIMIT, str(spent), "budget"), outermost)
            raise LimitReached(self.budget_stop) from None

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        """Cancel the block, raising `LimitReached`, when this turn or a turn around it runs out of time."""
        limits = {meter: limit for meter in self._chain if (limit := meter._config().get("max_seconds")) is not None}
        if not limits:
            yield
            return
        owner = min(limits, key=lambda meter: limits[meter] - meter.seconds)
        try:
            async with asyncio.timeout(limits[owner] - owner.seconds) as scope:
                yield
        except TimeoutError:
            if not scope.expired():
                raise
            signal = limit_signal(StopReason.TIME_LIMIT, "max_seconds", limits[owner], "seconds")
            raise LimitReached(self._noted(signal, owner)) from None

    def add_streaming(self, tokens: int) -> None:
        """Count tokens that an unfinished request has written. The request takes them off again when it ends."""
        for meter in self._chain:
            meter._streaming += tokens

    async def spend(self, usage: Usage, model: str | None) -> Usage:
        """Price the usage of one request, log it in this turn and in every turn around it, and charge the ledger.

        Return the usage with its cost.
        """
        usage = _within_bounds(usage)
        if not (usage.total_tokens or usage.cost):
            return usage
        outermost, payer = self._chain[-1], self._payer
        usage = replace(usage, cost=cost_of(usage, model, payer.accounting.prices))
        user, thread_id = payer.principal.user, payer.thread_id
        charge = Charge(day=now().date(), user=user, thread_id=thread_id, agent=self._agent, model=model, usage=usage)
        logs_charge = thread_id is not None and not outermost._writer.closed
        for meter in self._chain:
            meter.usage += usage
            meter._budgets_checked = False  # A hook may call another agent between a step's check and its request.
            if not meter._writer.closed:
                meter._writer.add(log.Spent(usage=usage))
        if logs_charge:
            outermost._writer.unstored_charges.append(charge)
        else:
            outermost._unlogged.append(charge)
        # The outermost turn logs its reply after the charge. Another log could keep a reply whose charge was lost.
        if self is not outermost or not logs_charge:
            await outermost._store_charges()
        payer.accounting.on_charge()
        return usage

    async def _store_charges(self) -> None:
        """Store the charges that are so far only in memory."""
        charges, self._unlogged = self._unlogged, []
        await store_charges(self._payer.store, self._payer.principal.tenant, charges)
        if self._writer.unstored_charges:
            with suppress(TurnTakenOver, NotFound):  # The writer stores them as it closes.
                await self._writer.flush()


def _within_bounds(usage: Usage) -> Usage:
    """Return a usage with no figure below 0, which would pay a budget back, or too large to store."""
    names = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
    figures: dict[str, Any] = {name: min(max(getattr(usage, name), 0), _MOST_TOKENS) for name in names}
    if usage.cost is not None and not 0 <= usage.cost <= _MOST_TOKENS:
        figures["cost"] = None
    return replace(usage, **figures)
