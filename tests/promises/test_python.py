"""The Python API keeps what `python.txt` promises. To keep a new member out of it, start its name with `_`."""

import dataclasses
import importlib.util
import inspect
import re
import sys
from pathlib import Path
from typing import get_args
from unittest import mock

import pytest

import wakeline
from tests.promises import python_api, snapshots
from wakeline.agents.define import hooks
from wakeline.agents.define import settings as config
from wakeline.agents.turn import dispatch
from wakeline.records import log
from wakeline.tools.define.tool import Options

SNAPSHOT = Path(__file__).with_name("python.txt")
RECEIVED = {
    *("AgentContext", "Approval", "ApprovalNeeded", "Blame", "Branch", "Change", "Commit", "Conflict", "ConflictError"),
    *("Continuation", "Entities", "EntityEdge", "EntityTree", "Executor", "Failure", "HistoryVersion", "MergeReport"),
    *("Result", "StateManager", "Step", "StepExecution", "ToolExecution", "Trace", "Turn", "Wakeline"),
    *("BlameRange", "BudgetSpent", "TextHunk", "TextHunkLine", "TextHunkSpan"),
}
"""Wakeline makes these, so their constructors are not promised."""
OVERRIDABLE = {"AgentComponent.install", "LanguageModel.request", "MemoryStore.write", "MongoStore.write"}
OF_STORES = re.compile(r"Store\..*|(Memory|Mongo)Store\.(?!(__init__|open|close|write)$).*")
"""These take private classes, so they are not promised."""
FOR_STORAGE = {"Commit.lineage_ids", "Commit.order", "Commit.tenant", "Outcome.note", "Output.as_loaded"}
"""Only their stored names keep these from starting with an underscore."""


def event_data():
    """What the handlers of each built-in event can ask for by name."""
    for cls in set(log.Event.__subclasses__()) - {log.CustomEvent}:
        record = cls(**{each.name: "x" for each in dataclasses.fields(cls)})
        with mock.patch.object(dispatch, "turn_of"):
            yield from (f"{cls.__name__}.{key}" for key in dispatch.event_data(mock.MagicMock(), record, 1))


def tool_defaults():
    def plain() -> None: ...

    held = vars(wakeline.tool(plain))
    return {
        f"@tool {name}": f"by default {held[name]!r}"
        for name in Options.__annotations__.keys() & held.keys() - {"name"}
    }


def wakeline_api():
    words = {"event": [*dispatch.BUILT_IN, *event_data()], "hook": get_args(hooks.HookName), "setting": config.SETTINGS}
    named = {f"{kind} {word}": "name" for kind, each in words.items() for word in each}
    api = python_api.describe(
        wakeline, received=RECEIVED, opaque={"Address", "Batch", "Options"}, overridable=OVERRIDABLE
    )
    api = {name: it for name, it in api.items() if name not in FOR_STORAGE and not OF_STORES.fullmatch(name)}
    api["Store"] = "name"
    # The default driver is not promised, and the suffix is for Wakeline's own use.
    made = re.sub(r"(driver: [^=]+= )'\w+'", r"\1...", api["MongoStore.__init__"])
    api["MongoStore.__init__"] = made.replace("_suffix: str = '', ", "")
    return api | named | tool_defaults()


def hold_to(snapshot, api):
    promised = python_api.loads(snapshot.read_text(encoding="utf-8"))
    added = python_api.dumps(dict(api.items() - promised.items())).splitlines()
    snapshots.hold({snapshot: python_api.dumps(api)}, python_api.breaks(promised, api), added)


def test_the_python_api_is_as_promised():
    hold_to(SNAPSHOT, wakeline_api())


def test_every_public_attribute_has_a_type_to_promise():
    assert [name for name, it in wakeline_api().items() if it == "attribute"] == []


def test_every_export_has_a_docstring_and_a_place_in_the_manual():
    page = (Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in wakeline.__all__ if f"`{name}`" not in page] == []
    docstrings = {name: inspect.cleandoc(getattr(wakeline, name).__doc__ or "") for name in wakeline.__all__}
    # A dataclass without one is given its signature.
    assert [name for name, text in docstrings.items() if not text or text.startswith(f"{name}(")] == []


SHOP = """
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, NamedTuple, Optional, Protocol, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel

__all__ = ["Item", "Missing", "Pair", "Price", "Shelf", "Size", "Till", "sell"]

Goods = TypeVar("Goods", bound="Item")
Coin = Literal["cent", "euro"]

class Options(TypedDict, total=False):
    wrap: bool

def sell(item, /, count=1, note="", *, rush=False, **options: Unpack[Options]): ...

class Missing(KeyError):
    code = "MISSING"

class Size(StrEnum):
    SMALL = "small"

@dataclass
class Price:
    amount: int
    unit: str = "EUR"

class Pair(NamedTuple):
    left: int

class Shelf(Protocol):
    def take(self, item): ...
    def peek(self, row: int): ...

class Item(BaseModel):
    def label(self, **more): ...

class Receipt:
    def __init__(self, printer): ...
    def text(self) -> str | None: ...

class Counter:
    def wipe(self): ...

class Till(Counter):
    def __init__(self, size=Size.SMALL):
        self.size, self._drawer = size, []
        self.clerk: str = ""
    def open(self, key): ...
    async def close(self) -> "list[Receipt]": ...
    @property
    def total(self) -> int: ...
    @classmethod
    def spare(cls): ...
    def __len__(self): ...
    def pay(self, coins: Sequence[Coin], tip: int | None, *bills: int, then: Callable[[Price], bool]): ...
    def swap(self, old: Goods, reason) -> Goods: ...
    @contextmanager
    def shift(self) -> Iterator[Any]: ...
    @overload
    def find(self, code: int) -> Item: ...
    @overload
    def find(self, code: None) -> None: ...
    def find(self, code): ...
"""


@pytest.fixture
def shop(tmp_path, monkeypatch, announce):
    """The API of `SHOP` with one piece of its source replaced."""

    def describe(old="", new=""):
        assert old in SHOP
        name = f"shop{len(list(tmp_path.glob('*.py')))}_{tmp_path.name}"
        (path := tmp_path / f"{name}.py").write_text(SHOP.replace(old, new))
        module = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location(name, path))
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return python_api.describe(module, overridable={"Till.open"})

    return describe


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        (', "sell"]', "]", "sell"),
        ("count=1", "number=1", "sell"),
        ("count=1", "count=2", "sell"),
        ("count=1", "count", "sell"),
        ('count=1, note=""', 'note="", count=1', "sell"),
        ('note="", *', '*, note=""', "sell"),
        ("/, count=1", "count=1, /", "sell"),
        ("rush=False", "hurry=False", "sell"),
        ("rush=False", "rush=False, buyer", "sell"),
        ("wrap: bool", "gift: bool", "sell"),
        ("self, **more", "self", "Item.label"),
        ("(KeyError)", "(LookupError)", "Missing<KeyError>"),
        ('"MISSING"', '"GONE"', "Missing.code"),
        ('"small"', '"s"', "Size.SMALL"),
        ("amount: int", "cents: int", "Price.amount"),
        ("amount: int", "amount: int\n    tax: int = 0", "Price.__init__"),
        ("left: int", "left: int\n    right: int = 0", "Pair"),
        ("item): ...", "item): ...\n    def put(self): ...", "Shelf"),
        ("self, item", "self, item, count=1", "Shelf.take"),
        ("self, key", "self, key, force=False", "Till.open"),
        ("def text", "def lines", "Receipt.text"),
        ("Till(Counter)", "Till", "Till.wipe"),
        ("self.size, ", "self._size, ", "Till.size"),
        ("async def close", "def close", "Till.close"),
        ("    @property\n", "", "Till.total"),
        ("    @classmethod\n", "", "Till.spare"),
        ("def __len__", "def _length", "Till.__len__"),
        ("-> int", "-> int | None", "Till.total"),
        ("-> int", "-> Any", "Till.total"),
        (" -> int", "", "Till.total"),
        ("clerk: str", "clerk: bytes", "Till.clerk"),
        ("amount: int", "amount: int | None", "Price.amount"),
        ("unit: str", "unit: Literal['EUR']", "Price.__init__"),
        ("list[Receipt]", "Sequence[Receipt]", "Till.close"),
        ("list[Receipt]", "list[Receipt | None]", "Till.close"),
        ("wrap: bool", "wrap: str", "sell"),
        (", total=False", "", "sell"),
        ("tip: int | None", "tip: int", "Till.pay"),
        ("Sequence[Coin]", "list[Coin]", "Till.pay"),
        ('"cent", "euro"', '"euro"', "Till.pay"),
        ("bills: int", "bills: str", "Till.pay"),
        ("[Price], bool", "[Price | None], bool", "Till.pay"),
        ("[Price], bool", "[Price, int], bool", "Till.pay"),
        ("[Price], bool", "[Price], None", "Till.pay"),
        ("reason)", "reason: str)", "Till.swap"),
        ("-> Goods", "-> Item", "Till.swap"),
        ('bound="Item"', 'bound="Price"', "Till.swap"),
        ("    @contextmanager\n", "", "Till.shift"),
        ("-> Item", "-> Item | None", "Till.find 1"),
        ("row: int", "row: int | None", "Shelf.peek"),
    ],
)
def test_a_break_is_named_and_cannot_be_recorded(shop, tmp_path, monkeypatch, old, new, named):
    monkeypatch.setattr(snapshots, "RECORDING", True)
    (snapshot := tmp_path / "api.txt").write_text(text := python_api.dumps(shop()))
    with pytest.raises(pytest.fail.Exception, match=f"This breaks(.*\n)+{named} was"):
        hold_to(snapshot, shop(old, new))
    assert snapshot.read_text() == text


def test_a_break_that_the_changelog_names_is_recorded(shop, tmp_path, monkeypatch, announce):
    monkeypatch.setattr(snapshots, "RECORDING", True)
    (snapshot := tmp_path / "api.txt").write_text(python_api.dumps(shop()))
    announce("Price", "Price.amount")
    hold_to(snapshot, renamed := shop("amount: int", "cents: int"))
    assert snapshot.read_text() == python_api.dumps(renamed)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('note=""', 'note="", buyer=None'),
        ("*, rush=False", "rush=False"),
        ("item, /", "thing, /"),
        ("wrap: bool", "wrap: bool\n    card: str"),
        ("(KeyError)", "(KeyError, ValueError)"),
        ('"small"', '"small"\n    LARGE = "large"'),
        ('"EUR"', '"EUR"\n    tax: int = 0'),
        ('"sell"]', '"sell", "Receipt"]'),
        ("self._drawer", "self.drawer"),
        ("tip: int | None", "tip: int | str | None"),
        ("Sequence[Coin]", "Iterable[str]"),
        ('"cent", "euro"', '"cent", "euro", "pound"'),
        ("[Price], bool", "[Price], bool | None"),
        ("-> str | None", "-> str"),
        ("Iterator[Any]", "Iterator[int]"),
    ],
)
def test_an_addition_has_to_be_recorded_and_then_passes(shop, tmp_path, monkeypatch, old, new):
    monkeypatch.setattr(snapshots, "RECORDING", False)
    (snapshot := tmp_path / "api.txt").write_text(python_api.dumps(shop()))
    grown = shop(old, new)
    with pytest.raises(pytest.fail.Exception, match="WAKELINE_RECORD=1"):
        hold_to(snapshot, grown)
    for recording in (True, False):
        monkeypatch.setattr(snapshots, "RECORDING", recording)
        hold_to(snapshot, grown)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("_drawer", "_cash"),
        ("printer", "paper, ink"),
        ("Counter", "Desk"),
        ("Goods", "T"),
        ("Coin", "Money"),
        ("Sequence[Coin]", '\'Sequence[Literal["euro", "cent"]]\''),
        ("tip: int | None", "tip: Optional[int]"),
    ],
)
def test_what_is_private_or_only_spelling_may_change(shop, old, new):
    assert shop(old, new) == shop()


def test_what_a_library_gives_a_class_is_left_out(shop):
    assert {name for name in shop() if name.startswith("Item")} == {"Item", "Item.label", "Item<BaseModel>"}
