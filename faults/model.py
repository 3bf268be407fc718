"""Replays a serial order of the club's transactions on a dict, with no store and no concurrency."""

from faults.dependencies import Anomaly
from faults.history import Transaction
from faults.rules import RULES, TYPES, Row, values_of


class PlainRows:
    """A rule's access to a dict of plain values. Its edits change the dict when `save` is called."""

    def __init__(self, data: dict[str, dict]) -> None:
        self._data = data
        self._copies: dict[str, Row | None] = {}

    async def get(self, cls: type[Row], name: str) -> Row | None:
        return next(iter(await self.find(cls, name=name)), None)

    async def find(self, cls: type[Row], **where: object) -> list[Row]:
        wanted = {"type": cls.__name__, **where}.items()
        names = [name for name, values in self._data.items() if wanted <= values.items()]
        return [self._copies.setdefault(name, _row_of(self._data[name])) for name in names]

    def add(self, row: Row) -> None:
        self._copies[row.name] = row

    def remove(self, row: Row) -> None:
        self._copies[row.name] = None

    def save(self) -> list[dict | None]:
        """Apply the edits, and return the new values of each root that changed. A removed root gives None."""
        changed = []
        for name, row in self._copies.items():
            if row is None:
                del self._data[name]
                changed.append(None)
            elif values_of(row) != self._data.get(name):
                self._data[name] = values_of(row)
                changed.append(self._data[name])
        return changed


def _row_of(values: dict) -> Row:
    return TYPES[values["type"]](**{field: value for field, value in values.items() if field != "type"})


async def replay(order: list[Transaction], stored: list[dict]) -> None:
    """Raise `Anomaly` unless each transaction answers and writes on the model as it did, and leaves `stored` behind."""
    data: dict[str, dict] = {}
    for transaction in order:
        rows = PlainRows(data)
        answer = await RULES[transaction.rule](rows, **transaction.arguments)
        if answer != transaction.answer:
            raise Anomaly(f"{transaction.name} answered {transaction.answer}, and on the model {answer}")
        wrote, expected = [version.values for version in transaction.writes], rows.save()
        if not _same(wrote, expected):
            raise Anomaly(f"{transaction.name} wrote {wrote}, and on the model {expected}")
    if not _same(stored, list(data.values())):
        raise Anomaly(f"The data ends as {stored}, and on the model as {list(data.values())}")


def _same(one: list, other: list) -> bool:
    """Return whether two lists have the same items, in any order."""
    return len(one) == len(other) and all(one.count(item) == other.count(item) for item in one)
