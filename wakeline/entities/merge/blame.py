"""Blame marks, which say which commit set each value of a version.

Each version stores its own marks, so reading blame never walks the history. A mark has the shape of the value that it
describes, but goes only as deep as the blame differs between parts. It has one of four forms:

    commit id                                   that commit set the whole value
    [commit id, [ecs id, pointer]]              that commit set the whole value, by copying it from that source
    [commit id, source or None, runs]           that commit last changed a text; `runs` has the commit of each line
    [commit id, source or None, rest, parts]    that commit last changed something inside the value; `parts` holds
                                                marks by path segment, and every other part has the mark `rest`

Child entities carry their own marks, which is how blame follows them when they move.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from wakeline.entities.merge.align import pairs, same_kind
from wakeline.entities.merge.line_blame import BlamedText, Runs, line_count, runs_after_edit
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import (
    ABSENT,
    CONTAINERS,
    Children,
    Node,
    Value,
    children_of,
    fingerprint,
    only_nodes,
    tag_of,
)
from wakeline.entities.values.paths import Segment, pointer
from wakeline.entities.values.sharing import lineage_of

BlameMark = Any
"""The blame of one value as JSON: a commit id, or a list that also names a source or the blame of the value's parts."""


class Source(NamedTuple):
    """The origin of a copied value: a version, and a JSON Pointer into that version."""

    ecs_id: str
    path: str


def source_of_part(source: Source, segment: Segment) -> Source:
    """Return the source of one part of a copied value."""
    return Source(source.ecs_id, source.path + pointer([segment]))


def commit_of(blame: BlameMark) -> str:
    """Return the id of the commit that last changed anything in the value that a blame mark describes."""
    return str(blame if isinstance(blame, str) else blame[0])


def source_of(blame: BlameMark) -> Source | None:
    """Return the source from which a blame mark's value was copied, or None if the value is no copy."""
    if isinstance(blame, str) or blame[1] is None:
        return None
    return Source(*blame[1])


def _has_parts(blame: BlameMark) -> bool:
    """Return whether a blame mark has the long form, which blames the parts of a container separately."""
    return not isinstance(blame, str) and len(blame) == 4


def _has_runs(blame: BlameMark) -> bool:
    """Return whether a blame mark blames the lines of a text separately."""
    return not isinstance(blame, str) and len(blame) == 3


def runs_of(blame: BlameMark, text: str) -> Runs:
    """Return the commits behind the lines of a text, given the text's blame mark."""
    if _has_runs(blame):
        runs: Runs = blame[2]
        return runs
    if not text:
        return []
    return [[line_count(text), commit_of(blame)]]


def _whole_mark(commit_id: str, source: Source | None) -> BlameMark:
    """Return the blame mark of a value that one commit set as a whole."""
    return [commit_id, list(source)] if source else commit_id


def blame_of_part(blame: BlameMark, segment: Segment) -> BlameMark:
    """Return the blame mark of one part of a container, given the mark of the whole container."""
    if isinstance(blame, str):
        return blame
    if len(blame) == 4:
        _, _, rest, parts = blame
        if str(segment) in parts:
            return parts[str(segment)]
        if isinstance(rest, str):
            return rest
        blame = rest
    commit_id, (ecs_id, path) = blame
    return [commit_id, [ecs_id, path + pointer([segment])]]


class BlamedValue(NamedTuple):
    """An encoded value together with its blame mark."""

    value: Value = ABSENT
    mark: BlameMark = None

    def parts(self, edited: Value) -> dict[Segment, "BlamedValue"]:
        """Return the parts of this value that live on in `edited`, with their marks, by their segment in `edited`."""
        if not same_kind(self.value, edited):
            return {}
        if type(edited) is dict and type(self.value) is dict:
            return {
                name: BlamedValue(old, blame_of_part(self.mark, name))
                for name, old in self.value.items()
                if name in edited
            }
        return {
            pair.new_segment: BlamedValue(pair.old, blame_of_part(self.mark, pair.old_segment))
            for pair in pairs(self.value, edited)
            if pair.new_segment is not None and pair.old_segment is not None
        }


NO_VALUE = BlamedValue()
"""The stand-in for an earlier value, with its blame mark, where there is no earlier value."""


def _text_mark(text: str, commit_id: str, source: Source | None, *earlier: BlamedValue) -> BlameMark:
    """Return the blame mark of a text that a commit sets. The lines that `earlier` texts have keep their commits."""
    texts = [BlamedText(value, runs_of(mark, value)) for value, mark in earlier if type(value) is str and value]
    if texts and ("\n" in text or any("\n" in each.text for each in texts)):
        runs = runs_after_edit(text, commit_id, texts)
        if any(id != commit_id for _, id in runs):
            return [commit_id, source and list(source), runs]
    return _whole_mark(commit_id, source)


@dataclass(frozen=True)
class BlameBuilder:
    """A builder of the blame marks for the versions that one commit writes."""

    commit_id: str
    touched: Set[str]
    """The lineages in which the commit changes anything."""

    def mark(
        self,
        value: Value,
        old: BlamedValue = NO_VALUE,
        original: BlamedValue = NO_VALUE,
        source: Source | None = None,
        copies: BlamedValue = NO_VALUE,
    ) -> BlameMark:
        """Return the blame mark for a value that replaces `old`.

        `original` is the same value in the entity that was cloned, or on the branch that is being merged. Any part that
        equals it takes over its blame. `source` is given if the whole value is already known to be a copy. `copies`
        is the same value as the commit's author proposed it, with the sources of the parts that came by reference.
        """
        # A plain dict is an entity's own fields, and the caller passes those only if something in them has changed.
        is_fields = type(value) is dict
        if not is_fields and value == old.value and self.touched.isdisjoint(map(lineage_of, _children_in(value))):
            return old.mark
        commit_id = self.commit_id
        if value == original.value:
            # A container or text is still gone through: its unchanged parts keep their marks, which can be newer.
            if not (same_kind(old.value, value) or type(old.value) is type(value) is str):
                return original.mark
            commit_id, source = commit_of(original.mark), source_of(original.mark)
        elif source is None and value == copies.value:
            source = source_of(copies.mark)
        if type(value) is str and (old is not NO_VALUE or original is not NO_VALUE):
            return _text_mark(value, commit_id, source, old, original)
        whole = _whole_mark(commit_id, source)

        if isinstance(copies.mark, str):
            copies = NO_VALUE  # Nothing in this value came by reference.
        if old is NO_VALUE and original is NO_VALUE and (source or copies is NO_VALUE):
            return whole  # No part can have a blame of its own.
        tag = tag_of(value)
        if tag not in CONTAINERS or (tag != "model" and only_nodes(value[-1])):
            return whole

        old_parts, original_parts, copied_parts = old.parts(value), original.parts(value), copies.parts(value)
        if not old_parts:
            rest = whole
        elif _has_parts(old.mark):
            rest = old.mark[2]
        else:
            rest = old.mark
        parts = {}
        for segment, part in entries(value):
            if type(part) is not Node:
                blame = self.mark(
                    part,
                    old_parts.get(segment, NO_VALUE),
                    original_parts.get(segment, NO_VALUE),
                    source and source_of_part(source, segment),
                    copied_parts.get(segment, NO_VALUE),
                )
                if blame != blame_of_part(rest, segment):
                    parts[str(segment)] = blame
        if not parts and rest == whole:
            return whole
        return [commit_id, source and list(source), rest, parts]


def _children_in(value: Value) -> Iterable[Node]:
    """Return the child entities in a value, without copying a list that is known to hold nothing else."""
    if type(value) is list and type(value[-1]) is Children:
        return value[-1]
    return children_of(value)


def blame_after_upgrade(blame: BlameMark, old: Value, new: Value) -> BlameMark:
    """Return the blame mark of an entity's fields, or of one value, after an upgrade has turned `old` into `new`.

    A new field with the value of a removed field counts as that field renamed, and takes over its blame. A line that
    the upgrade wrote is blamed on the commit that last changed its text.
    """
    if _has_runs(blame) and old != new:
        if type(new) is str:
            return _text_mark(new, commit_of(blame), source_of(blame), BlamedValue(old, blame))
        return _whole_mark(commit_of(blame), source_of(blame))
    if not _has_parts(blame) or old == new:
        return blame
    old_parts = {str(segment): part for segment, part in entries(old)}
    new_parts = {str(segment): part for segment, part in entries(new)}
    removed = {fingerprint(part): name for name, part in old_parts.items() if name not in new_parts}
    parts = {}
    for name, part in new_parts.items():
        if name not in old_parts and (old_name := removed.get(fingerprint(part))) is not None:
            parts[name] = blame_of_part(blame, old_name)
        elif name in blame[3]:
            parts[name] = blame_after_upgrade(blame[3][name], old_parts.get(name, ABSENT), part)
    return [*blame[:3], parts]
