"""Which stored value each part of some JSON stands for.

JSON says less than what is stored: it masks secrets, and serialisers round, mask or leave out what they like. So JSON
is compared with what was shown of a value, and a mask in a list counts only where one stored item can be meant.
"""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import BaseModel, RootModel

from wakeline.entities.classes.catalog import Catalog, plan_of
from wakeline.entities.codec.codec import FieldError
from wakeline.entities.codec.render import render
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import COLLECTIONS, CONTAINERS, SETS, Node, Value, fields_of, tag_of
from wakeline.entities.values.scalars import MASK, SECRETS


def _text(data: Any) -> str:
    """JSON as text in which key order does not count, but 1, 1.0 and true differ."""
    return json.dumps(data, sort_keys=True, default=repr)


def _revealed(value: Value) -> Any:
    """A value as JSON that hides nothing, to compare and never to show."""
    value = value.data if type(value) is Node else value
    if (tag := tag_of(value)) in CONTAINERS:
        return {segment: _revealed(item) for segment, item in entries(value)}
    return value if tag in SECRETS else render(value)


@dataclass(eq=False)
class Stored:
    """A stored value, with the JSON that clients are shown of it."""

    value: Value
    shown: Any
    catalog: Catalog
    serialised: bool = False
    """Whether a serialiser of something that holds it had a say in how it is shown."""
    hidden: bool = False
    """Whether it is left out. `shown` is then what it would look like."""

    @classmethod
    def of(cls, value: Value, catalog: Catalog, *, hidden: bool = False) -> "Stored":
        """A value as it is shown on its own."""
        return cls(value, render(value, catalog), catalog, hidden=hidden)

    @cached_property
    def text(self) -> str:
        """What is shown, for comparing."""
        return _text(self.shown)

    @property
    def disguised(self) -> bool:
        """Whether it would be shown differently in another place."""
        return self.serialised and self.text != _text(render(self.value, self.catalog))

    @cached_property
    def cls(self) -> Any:
        """The class of an entity or a model, or None."""
        name = self.value.type if type(self.value) is Node else tag_of(self.value) == "model" and self.value[1]
        return self.catalog.named(name) if name else None

    def _serialises(self, name: str) -> bool:
        if self.serialised or not (self.cls and issubclass(self.cls, BaseModel)):
            return self.serialised
        return bool(self.cls.__pydantic_decorators__.model_serializers) or name in plan_of(self.cls).serialised

    @cached_property
    def content(self) -> "Stored":
        """This, or what a root model wraps."""
        if self.cls and issubclass(self.cls, RootModel) and "root" in fields_of(self.value):
            return Stored(fields_of(self.value)["root"], self.shown, self.catalog, self._serialises("root")).content
        return self

    @cached_property
    def fields(self) -> dict[str, "Stored"]:
        """The parts of a dict, model or entity."""
        if self.content is not self:
            return self.content.fields
        value = self.value.data if type(self.value) is Node else self.value
        shown = self.shown if isinstance(self.shown, dict) else {}
        return {
            name: Stored(item, shown[name], self.catalog, self._serialises(name))
            if name in shown
            else Stored.of(item, self.catalog, hidden=shown is self.shown)
            for name, item in entries(value)
            if isinstance(name, str)
        }

    @cached_property
    def items(self) -> list["Stored"] | None:
        """The parts of what is shown as a list, in that order. None if a serialiser obscures which is which."""
        if self.content is not self:
            return self.content.items
        if tag_of(self.value) not in COLLECTIONS and not (self.cls and issubclass(self.cls, tuple)):
            return []
        values = [item for _, item in entries(self.value)]
        if not isinstance(self.shown, list):
            return [Stored.of(value, self.catalog) for value in values]
        if len(values) != len(self.shown):
            return None
        if self.serialised:  # It may have sorted them.
            found = _equals([*map(_text, self.shown)], [_text(render(value, self.catalog)) for value in values])
            rest = deque(sorted(set(range(len(values))).difference(found)))
            if len(rest) > 1 and tag_of(self.value) in SETS:
                return None
            values = [values[rest.popleft() if at is None else at] for at in found]
        return [Stored(*pair, self.catalog, self.serialised) for pair in zip(values, self.shown, strict=True)]


class Rivals:
    """The stored values that a part of some JSON could stand for, where its pairing is a guess."""

    def __init__(self, members: Iterable[Stored]) -> None:
        self.members = list(members)
        self._inside: dict[str | None, Rivals] = {}

    @cached_property
    def by_text(self) -> dict[str | None, dict[str, Stored]]:
        """The distinct values that are shown as each text, with the hidden ones under None."""
        found: dict[str | None, dict[str, Stored]] = defaultdict(dict)
        for each in self.members:
            found[None if each.hidden else each.text][_text(_revealed(each.value))] = each
        return found

    def inside(self, name: str | None) -> "Rivals":
        """The rivals for a field, or without a name for any item."""
        if name not in self._inside:
            self._inside[name] = Rivals(
                (item for each in self.members for item in each.items or ())
                if name is None
                else (each.fields[name] for each in self.members if name in each.fields)
            )
        return self._inside[name]


def _ambiguous() -> FieldError:
    return FieldError(
        "this is masked or left out, and more than one stored item could be meant. "
        "Give the value itself, or patch the item by its position"
    )


@dataclass(eq=False)
class Paired:
    """Some JSON, with the stored value that it stands for, if any."""

    data: Any
    stored: Stored | None = None
    rivals: Rivals | None = None
    opened: "dict[str, Paired] | list[Paired] | None" = field(default=None, repr=False)
    """The parts, once a patch has reached inside. They then count instead of `data`."""
    cls: type | None = None
    """The class of an object, where the client has said which."""

    def unchanged(self) -> Stored | None:
        """The stored value that the JSON merely repeats. Raises `FieldError` if it could repeat several."""
        if self.opened is not None or not (self.stored or self.rivals):
            return None
        text, nested = _text(self.data), isinstance(self.data, dict | list)
        alike = list(self.rivals.by_text.get(text, {}).values()) if self.rivals else []
        if len(alike) > 1:
            if nested:
                return None
            raise _ambiguous()
        if self.stored and self.stored.text == text:
            return self.stored
        return alike[0] if alike and not nested and self.data != MASK else None

    def parts(self) -> "dict[str, Paired] | list[Paired] | None":
        """The parts of an object or a list, each with its stored value. None for a scalar."""
        if self.opened is not None:
            return self.opened
        if isinstance(self.data, dict):
            return {name: self.part(name, item) for name, item in self.data.items()}
        return self._items() if isinstance(self.data, list) else None

    def part(self, name: str, data: Any) -> "Paired":
        """JSON for the stored field or dict key of this name."""
        return Paired(data, self.stored.fields.get(name) if self.stored else None, self._rivals_for(name))

    def unseen(self, name: str) -> "Paired":
        """A stored field that no client was shown, as it is. Raises `FieldError` if another item's could be meant."""
        assert self.stored is not None
        if (rivals := self._rivals_for(name)) and len(rivals.by_text.get(None, ())) > 1:
            raise _ambiguous().at(name)
        return Paired(self.stored.fields[name].shown, self.stored.fields[name])

    def _rivals_for(self, name: str | None) -> Rivals | None:
        return self.rivals.inside(name) if self.rivals else None

    def _items(self) -> list["Paired"]:
        """Items are paired by equal JSON, then by position."""
        olds = (self.stored.items if self.stored else None) or []
        inherited = self._rivals_for(None)
        if not olds:
            return [Paired(item, None, inherited) for item in self.data]
        texts, old_texts = [*map(_text, self.data)], [old.text for old in olds]
        found = _equals(texts, old_texts)
        free = set(range(len(olds))).difference(found)
        position = -1
        for at, match in enumerate(found):  # Position counts from the last match, as an insertion shifts the rest.
            if match is None and position + 1 in free:
                found[at] = match = position + 1
                free.remove(match)
            position = position if match is None else match
        # Items that look alike are taken to be in their old order only if just as many are there.
        now, before = Counter(texts), Counter(old_texts)
        rivals = Rivals(old for old in olds if now[old.text] != before[old.text])
        paired = []
        for item, text, match in zip(self.data, texts, found, strict=True):
            old = None if match is None else olds[match]
            sure = now[text] == before[text] or rivals.members in ([], [old])
            paired.append(Paired(item, old, inherited or (None if sure else rivals)))
        return paired


def _equals(texts: list[str], olds: list[str]) -> list[int | None]:
    """For each text, the position of an equal old one: in order if there are as many, and else its own if it can."""
    now, before = Counter(texts), Counter(olds)
    found: list[int | None] = [None] * len(texts)
    waiting: dict[str, deque[int]] = defaultdict(deque)
    for at, text in enumerate(olds):
        if now[text] != before[text] and at < len(texts) and text == texts[at]:
            found[at] = at
        else:
            waiting[text].append(at)
    for at, text in enumerate(texts):
        if found[at] is None and waiting.get(text):
            found[at] = waiting[text].popleft()
    return found
