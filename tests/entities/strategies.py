"""Random trees and random edits, with checks that do not rely on the code under test."""

from datetime import UTC, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

from hypothesis import strategies as st
from pydantic import BaseModel, SecretBytes, SecretStr

from tests.entities.models import Box, Colour, Folder, Wrapper
from wakeline import Entity, Ref

texts = st.text(st.characters(exclude_categories=()), max_size=6) | st.sampled_from(["$ref", "a.b", "a/b", "~", "\0"])
zones = st.sampled_from([None, UTC, timezone(timedelta(hours=5, minutes=30)), ZoneInfo("Europe/Paris")])
keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(2**62, 2**80),
    st.floats(allow_nan=False),
    st.decimals(allow_nan=False),
    texts,
    st.binary(max_size=4),
    st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1), timezones=zones),
    st.dates(),
    st.times(timezones=zones),
    st.timedeltas(),
    st.uuids(),
    st.sampled_from(Colour),
    st.uuids().map(lambda id: Ref(str(id))),
    st.tuples(st.integers(), texts),
)
scalars = keys | st.floats() | texts.map(SecretStr) | st.binary(max_size=4).map(SecretBytes)


def _containers(inner):
    boxes = st.builds(Box, value=inner)
    containers = st.one_of(
        boxes,
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=3).map(tuple),
        st.sets(keys | boxes, max_size=3),
        st.frozensets(keys, max_size=3),
        st.dictionaries(keys, inner, max_size=3),
        st.builds(Wrapper, inner=inner),
    )
    # Behind a function, since Hypothesis warns about the size of the nested strategies' repr.
    return st.composite(lambda draw: draw(containers))()


boxes = st.builds(Box, value=st.recursive(scalars, _containers, max_leaves=12))


def exact(value):
    """A form that is equal only for values of the same types, order, offsets and lineages."""
    if isinstance(value, BaseModel):
        return type(value), isinstance(value, Entity) and value.lineage_id, [exact(item) for _, item in value]
    if isinstance(value, dict):
        return dict, [exact(item) for item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exact(item) for item in value]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exact(item)) for item in value)
    if isinstance(value, SecretStr | SecretBytes):
        return type(value), value.get_secret_value()
    if isinstance(value, datetime | time):
        return type(value), value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)
    return type(value), repr(value)


def held(folder):
    """Each child of a folder, with the name of its place."""
    yield from [("main", folder.main)] if folder.main else []
    yield from (("items", child) for child in folder.items)
    yield from ((f"named {key}", child) for key, child in folder.named.items())
    yield from (("grid", child) for row in folder.grid for child in row)
    yield from (("bag", child) for child in sorted(folder.bag, key=lambda child: child.name))


def walk(folder):
    yield folder
    for _, child in held(folder):
        yield from walk(child)


def homes(*roots):
    """Where each folder is, by name."""
    inner = {child.name: (each.name, place) for root in roots for each in walk(root) for place, child in held(each)}
    return inner | {root.name: None for root in roots}


def take_out(roots, child):
    for folder in [folder for root in roots for folder in walk(root)]:
        folder.main = None if folder.main is child else folder.main
        folder.items = [each for each in folder.items if each is not child]
        folder.named = {key: each for key, each in folder.named.items() if each is not child}
        folder.grid = [[each for each in row if each is not child] for row in folder.grid]
        folder.bag = {each for each in folder.bag if each is not child}


def put(parent, child, number):
    place, at = number % 6, number // 6
    if place == 0 and parent.main is None:
        parent.main = child
    elif place == 1 and "abc"[at % 3] not in parent.named:
        parent.named["abc"[at % 3]] = child
    elif place == 2:
        row = at % (len(parent.grid) + 1)
        parent.grid += [[]] if row == len(parent.grid) else []
        parent.grid[row].append(child)
    elif place == 3:
        parent.bag.add(child)
    else:
        parent.items.insert(at % (len(parent.items) + 1), child)


_numbers = st.integers(0, 59)


def edits(*kinds, most=5):
    return st.lists(st.tuples(st.sampled_from(kinds), _numbers, _numbers, _numbers), min_size=1, max_size=most)


growth = edits("add", most=9)
any_edits = edits("add", "set", "log", "move", "move", "remove")


def apply(roots, steps, side):
    """Edit some trees. Every name and value that a side makes up is its own."""
    for count, (kind, first, second, place) in enumerate(steps):
        folders = [folder for root in roots for folder in walk(root)]
        folder, label = folders[first % len(folders)], f"{side}{count}"
        if kind == "add":
            put(folder, Folder(name=label), place)
        elif kind == "set":
            folder.size = int(label, 36)
        elif kind == "log":
            folder.log.append(label)
        elif all(folder is not root for root in roots):
            take_out(roots, folder)
            if kind == "move":
                others = [each for root in roots for each in walk(root)]
                put(others[second % len(others)], folder, place)
    return roots


def _by_name(roots):
    folders = [folder for root in roots for folder in walk(root)]
    assert len({f.name for f in folders}) == len({f.lineage_id for f in folders}) == len(folders), "doubled"
    return {folder.name: folder for folder in folders}


def assert_nothing_lost(base, ours, theirs, merged):
    """A merge without conflicts has every edit, move, addition and removal of both sides."""
    was, result = _by_name(base), _by_name(merged)
    a, b = _by_name(ours), _by_name(theirs)
    assert result.keys() == (a.keys() & b.keys()) | ((a.keys() | b.keys()) - was.keys())
    for side, folders in ((ours, a), (theirs, b)):
        for name, folder in folders.items():
            if name not in was or homes(*side)[name] != homes(*base)[name]:
                assert homes(*merged)[name] == homes(*side)[name]
            if name not in was or folder.size != was[name].size:
                assert result[name].size == folder.size
            if folder.log:
                assert [entry for entry in result[name].log if entry in folder.log] == folder.log


def assert_settled(base, winner, loser, merged):
    """A merge that a policy settled keeps what both sides have, and every value that the winner set."""
    was, result, won = _by_name(base), _by_name(merged), _by_name(winner)
    assert result.keys() >= won.keys() & _by_name(loser).keys()
    for name, folder in won.items():
        if name not in was or folder.size != was[name].size:
            assert result[name].size == folder.size
        if name not in was or homes(*winner)[name] != homes(*base)[name]:
            assert homes(*merged)[name] == homes(*winner)[name]
