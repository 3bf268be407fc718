"""The prices of models: an app's own, and those that the package `genai-prices` ships with."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from wakeline.errors import DefinitionError
from wakeline.records.messages import Usage

Dollars = Decimal | int | float | str
_MILLION = 1_000_000


def dollars(amount: Dollars, what: str) -> Decimal:
    """Return an amount as a `Decimal`. Raise `DefinitionError`, naming `what`, unless it is a number of 0 or more."""
    try:
        number = Decimal(str(amount))
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite() or number < 0:
        raise DefinitionError(f"{what} must be a number of US dollars, 0 or more, not {amount!r}")
    return number


@dataclass(frozen=True, kw_only=True)
class Price:
    """The US dollars that a million of a model's tokens cost."""

    input: Dollars
    output: Dollars
    cached: Dollars | None = None
    """The price of input that the provider reads from its cache. The default is the price of other input."""

    def __post_init__(self) -> None:
        self._cost_of(Usage())  # Raises now if a price is not a number.

    def _cost_of(self, usage: Usage) -> Decimal:
        cached_tokens = min(usage.cached_tokens, usage.input_tokens)
        cost = (usage.input_tokens - cached_tokens) * dollars(self.input, "Price(input=...)")
        cost += usage.output_tokens * dollars(self.output, "Price(output=...)")
        cost += cached_tokens * dollars(self.input if self.cached is None else self.cached, "Price(cached=...)")
        return cost / _MILLION


def cost_of(usage: Usage, model: str | None, own_prices: Mapping[str, Price]) -> Decimal | None:
    """Return the cost of one request to the model `provider:name`, or None if its price is unknown.

    The app's own price comes first, then a cost that the usage has already, and then the published price.
    """
    if model is None:
        return usage.cost
    provider, _, name = model.partition(":")
    without_api = f"{provider.removesuffix('-chat').removesuffix('-responses')}:{name}"
    if own := own_prices.get(model) or own_prices.get(without_api) or own_prices.get(name):
        return own._cost_of(usage)
    if usage.cost is not None or not name:
        return usage.cost
    import genai_prices  # Loading the prices takes a fifth of a second, which most commands never need to spend.

    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=min(usage.cached_tokens, usage.input_tokens),
    )
    try:
        cost = genai_prices.calc_price(tokens, name, provider_id=provider).total_price
    except (LookupError, ValueError):
        return None
    # The package also gives 0 for a model that it lists without a price, or that is paid for by the page or the minute.
    return cost if cost or name.endswith(":free") else None
