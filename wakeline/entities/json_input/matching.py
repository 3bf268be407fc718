"""Matching each part of a client's JSON with the stored value that the part stands for.

JSON holds less than the stored data: secrets are masked, and serialisers may round, mask or leave out values. So input
is compared with the JSON that clients were *shown* for a stored value. A mask inside a list is accepted only if
exactly one stored value can be meant.
"""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import BaseModel, RootModel

from wakeline.entities.classes.annotations import declared_fields
from wakeline.entities.classes.catalog import special_fields
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.codec.render import render, render_plain
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.conversion.rules import Place, rules_of
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import COLLECTIONS, CONTAINERS, SETS, Node, Value, fields_of, tag_of
from wakeline.entities.values.pydantic_internals import has_model_serialiser
from wakeline.entities.values.scalars import MASK, SECRETS


def _text(data: Any) -> str:
    """Return JSON as text for comparing. The order of keys is ignored, but 1, 1.0 and true all differ."""
    return json.dumps(data, sort_keys=True, default=repr)


def _unmasked(value: Value) -> Any:
    """Return an encoded value as JSON that includes its secrets. Use the result only to compare, and never show it."""
    if type(value) is Node:
        value = value.data
    tag = tag_of(value)
    if tag in CONTAINERS:
        return {segment: _unmasked(item) for segment, item in entries(value)}
    if tag in SECRETS:
        return value
    return render_plain(value)


@dataclass(eq=False)
class StoredValue:
    """An encoded value from the stored tree, together with the JSON that clients are shown for that value."""

    value: Value
    shown: Any
    visibility: Visibility
    serialised: bool = False
    """Whether `shown` went through a serialiser of a model that contains the value."""
    hidden: bool = False
    """Whether the parent's JSON leaves the value out. `shown` is then the JSON that the value has on its own."""
    is_anothers: bool = False
    """Whether the value is another user's entity. Input can only leave it as it is, and never reaches its fields."""
    holder: "tuple[StoredValue, Any] | None" = field(default=None, repr=False)
    """The stored value that this value is a part of, with the segment that leads here."""

    @cached_property
    def place(self) -> Place | None:
        """The place in its model's class where the value is stored, which says what has converted the value."""
        if self.holder is None:
            return None
        holder, segment = self.holder
        if holder.cls and declared_fields(holder.cls):
            return rules_of(holder.cls).top.part(segment)
        return holder.place and holder.place.part(segment)

    @classmethod
    def of(cls, value: Value, visibility: Visibility, *, hidden: bool = False) -> "StoredValue":
        """Pair an encoded value with the JSON that it has on its own, outside any parent's serialiser."""
        return cls(value, render(value, visibility), visibility, hidden=hidden)

    def _part(self, value: Value) -> "StoredValue":
        """Pair a part that this value's JSON does not show with the JSON that it has on its own."""
        if self.visibility.hides(value):
            return StoredValue(value, None, self.visibility, hidden=True, is_anothers=True)
        return StoredValue.of(value, self.visibility, hidden=isinstance(self.shown, dict))

    @cached_property
    def text(self) -> str:
        """The shown JSON as text, for comparing with input."""
        return _text(self.shown)

    @property
    def is_hidden_by_place(self) -> bool:
        """Whether a parent's serialiser, `exclude` or annotation changes this value's JSON, which a move would undo."""
        return self.hidden or self.text != _text(render(self.value, self.visibility))

    @cached_property
    def cls(self) -> Any:
        """The app's class for this value if the value is an entity or a model, and otherwise None."""
        if self.is_anothers:
            return None
        if type(self.value) is Node:
            return self.visibility.catalog.named(self.value.type)
        if tag_of(self.value) == "model":
            return self.visibility.catalog.named(self.value[1])
        return None

    def is_shown_as(self, base: type) -> bool:
        """Return whether this is a plain model of a subclass of `base`, whose JSON hides what that subclass adds."""
        cls = self.content.cls
        return tag_of(self.value) == "model" and bool(cls) and issubclass(cls, base) and self.is_hidden_by_place

    def _serialises(self, name: str) -> bool:
        """Return whether a field of this value goes through a serialiser, of this value's class or of a parent."""
        if self.serialised or not (self.cls and issubclass(self.cls, BaseModel)):
            return self.serialised
        return has_model_serialiser(self.cls) or name in special_fields(self.cls).serialised

    @cached_property
    def content(self) -> "StoredValue":
        """The value that a `RootModel` wraps, if this value is a `RootModel`, and otherwise this value itself."""
        if self.cls and issubclass(self.cls, RootModel) and "root" in fields_of(self.value):
            return StoredValue(
                fields_of(self.value)["root"],
                self.shown,
                self.visibility,
                self._serialises("root"),
                holder=(self, "root"),
            ).content
        return self

    @cached_property
    def fields(self) -> dict[str, "StoredValue"]:
        """The entries of a stored dict, model or entity, by key or field name. Other values have no entries."""
        if self.content is not self:
            return self.content.fields
        if self.is_anothers:
            return {}
        value = self.value.data if type(self.value) is Node else self.value
        is_shown_as_object = isinstance(self.shown, dict)
        fields = {}
        for name, item in entries(value):
            if not isinstance(name, str):
                continue
            if is_shown_as_object and name in self.shown and not self.visibility.hides(item):
                fields[name] = StoredValue(item, self.shown[name], self.visibility, self._serialises(name))
            else:
                fields[name] = self._part(item)
            fields[name].holder = self, name
        return fields

    @cached_property
    def items(self) -> list["StoredValue"] | None:
        """The items of a stored collection or named tuple, in the order in which they are shown.

        None if a serialiser makes it impossible to tell which shown item is which stored item.
        """
        if self.content is not self:
            return self.content.items
        items = self._shown_items()
        names = getattr(self.cls, "_fields", None)
        for at, item in enumerate(items or ()):
            item.holder = self, names[at] if names else at
        return items

    def _shown_items(self) -> list["StoredValue"] | None:
        if tag_of(self.value) not in COLLECTIONS and not (self.cls and issubclass(self.cls, tuple)):
            return []
        values = [item for _, item in entries(self.value)]
        if not isinstance(self.shown, list):
            return [self._part(value) for value in values if not self.visibility.hides(value)]
        if len(values) != len(self.shown):
            values = [value for value in values if not self.visibility.hides(value)]
        if len(values) != len(self.shown):
            return None
        if self.serialised:  # The serialiser may have sorted the items.
            own_texts = [_text(render(value, self.visibility)) for value in values]
            found = _match_equal_texts(list(map(_text, self.shown)), own_texts)
            rest = deque(sorted(set(range(len(values))).difference(found)))
            if len(rest) > 1 and tag_of(self.value) in SETS:
                return None
            values = [values[rest.popleft() if at is None else at] for at in found]
        return [
            self._part(value)
            if self.visibility.hides(value)
            else StoredValue(value, shown, self.visibility, self.serialised)
            for value, shown in zip(values, self.shown, strict=True)
        ]


class Candidates:
    """The stored values that a piece of JSON might stand for, when its match with a list item is only a guess."""

    def __init__(self, members: Iterable[StoredValue]) -> None:
        self.members = list(members)
        self._inside: dict[str | None, Candidates] = {}

    @cached_property
    def by_text(self) -> dict[str | None, dict[str, StoredValue]]:
        """The candidates grouped by the text of their shown JSON, with hidden candidates under None.

        Each group is keyed by the unmasked text, so candidates with equal stored values count once.
        """
        found: dict[str | None, dict[str, StoredValue]] = defaultdict(dict)
        for member in self.members:
            shown_text = None if member.hidden else member.text
            found[shown_text][_text(_unmasked(member.value))] = member
        return found

    def inside(self, name: str | None) -> "Candidates":
        """Return the candidates one level down: each member's field `name`, or all its items if `name` is None."""
        if name not in self._inside:
            if name is None:
                values = [item for member in self.members for item in member.items or ()]
            else:
                values = [member.fields[name] for member in self.members if name in member.fields]
            self._inside[name] = Candidates(values)
        return self._inside[name]


def _ambiguous() -> FieldError:
    return FieldError(
        "this is masked or left out, and more than one stored item could be meant. "
        "Give the value itself, or patch the item by its position"
    )


@dataclass(eq=False)
class MatchedJson:
    """A piece of a client's JSON, together with the stored value that it stands for, if there is such a value."""

    data: Any
    stored: StoredValue | None = None
    candidates: Candidates | None = None
    """All the stored values that the JSON might stand for, if `stored` is only a guess."""
    opened: "dict[str, MatchedJson] | list[MatchedJson] | None" = field(default=None, repr=False)
    """The matched parts, once a patch or a partial update has edited them. They then replace `data`."""
    cls: type | None = None
    """The class of a JSON object, if the client has named the class."""

    def unchanged(self) -> StoredValue | None:
        """Return the stored value that this JSON only repeats, or None if the JSON is new or edited.

        Raise `FieldError` if the JSON is a scalar, such as a mask, that could stand for several stored values.
        """
        if self.opened is not None or not (self.stored or self.candidates):
            return None
        text = _text(self.data)
        is_container = isinstance(self.data, dict | list)
        alike = list(self.candidates.by_text.get(text, {}).values()) if self.candidates else []
        if len(alike) > 1:
            if is_container:  # Its parts are matched one by one instead.
                return None
            raise _ambiguous()
        if self.stored and self.stored.text == text:
            return self.stored
        if alike and not is_container and self.data != MASK:
            return alike[0]
        return None

    def parts(self) -> "dict[str, MatchedJson] | list[MatchedJson] | None":
        """Return the entries of a JSON object or the items of a list, each matched in turn. A scalar gives None."""
        if self.opened is not None:
            return self.opened
        if isinstance(self.data, dict):
            return {name: self.part(name, item) for name, item in self.data.items()}
        if isinstance(self.data, list):
            return self._items()
        return None

    def part(self, name: str, data: Any) -> "MatchedJson":
        """Match `data` with the stored value's field or dict entry that has this name."""
        stored = self.stored.fields.get(name) if self.stored else None
        return MatchedJson(data, stored, self._candidates_for(name))

    def hidden_field(self, name: str) -> "MatchedJson":
        """Return input that keeps the stored value of a field which clients are not shown.

        Raise `FieldError` if this object could stand for several list items that differ in that field.
        """
        assert self.stored is not None
        candidates = self._candidates_for(name)
        if candidates and len(candidates.by_text.get(None, ())) > 1:
            raise _ambiguous().at(name)
        return MatchedJson(self.stored.fields[name].shown, self.stored.fields[name])

    def hidden_items(self, parts: list["MatchedJson"]) -> Iterator[tuple[int, "MatchedJson"]]:
        """Yield input that keeps each of other users' entities in a stored list, with the position to insert it at.

        Each stays after the item that it followed, or after an earlier one if the new `parts` lack that item.
        """
        stored = self.stored.content if self.stored else None
        if stored is None or stored.visibility.user is None or tag_of(stored.value) not in COLLECTIONS:
            return
        positions = {id(part.stored.value): at for at, part in enumerate(parts) if part.stored}
        after = inserted = 0
        for value in stored.value[1]:
            if id(value) in positions:
                after = max(after, positions[id(value)] + 1)
            elif stored.visibility.hides(value):
                yield after + inserted, MatchedJson(None, stored._part(value))
                inserted += 1

    def _candidates_for(self, name: str | None) -> Candidates | None:
        return self.candidates.inside(name) if self.candidates else None

    def _items(self) -> list["MatchedJson"]:
        """Match the items of a JSON list with the stored items: first by equal JSON, and then by position."""
        old_items = self.stored.items if self.stored else None
        inherited = self._candidates_for(None)
        if not old_items:
            return [MatchedJson(item, None, inherited) for item in self.data]
        texts = list(map(_text, self.data))
        old_texts = [old.text for old in old_items]
        matches = _match_equal_texts(texts, old_texts)
        _match_rest_by_position(matches, len(old_items))
        # Items that look alike are taken to be in their old order only if their number is unchanged.
        new_counts = Counter(texts)
        old_counts = Counter(old_texts)
        uncertain = Candidates(old for old in old_items if new_counts[old.text] != old_counts[old.text])
        matched = []
        for item, text, match in zip(self.data, texts, matches, strict=True):
            old = None if match is None else old_items[match]
            is_certain = new_counts[text] == old_counts[text] or uncertain.members in ([], [old])
            candidates = inherited
            if candidates is None and not is_certain:
                candidates = uncertain
            matched.append(MatchedJson(item, old, candidates))
        return matched


def _match_equal_texts(texts: list[str], old_texts: list[str]) -> list[int | None]:
    """Return, for each text, the position of an equal old text or None. No old text is used twice.

    Repeated texts are matched in order. If their number has changed, a text that kept its position is matched first.
    """
    new_counts = Counter(texts)
    old_counts = Counter(old_texts)
    matches: list[int | None] = [None] * len(texts)
    unused: dict[str, deque[int]] = defaultdict(deque)
    for at, text in enumerate(old_texts):
        if new_counts[text] != old_counts[text] and at < len(texts) and text == texts[at]:
            matches[at] = at
        else:
            unused[text].append(at)
    for at, text in enumerate(texts):
        if matches[at] is None and unused.get(text):
            matches[at] = unused[text].popleft()
    return matches


def _match_rest_by_position(matches: list[int | None], old_length: int) -> None:
    """Fill each None in `matches` with the old position after the previous match, if that position is still free.

    Counting from the previous match, and not from the start, allows for insertions that shift the later items.
    """
    free = set(range(old_length)).difference(matches)
    previous = -1
    for at, match in enumerate(matches):
        if match is not None:
            previous = match
        elif previous + 1 in free:
            previous += 1
            matches[at] = previous
            free.remove(previous)
