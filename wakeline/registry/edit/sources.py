"""This module finds where the values that came through `@` references have ended up, for blame to name their sources.

An equal value proves nothing. Each referenced value is therefore handed out as new objects, which are recognised by
their identity. Where Python shares one object between equal values, or the tool ran in another process, a value counts
only if the tool's code assigns the parameter to that field.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from wakeline.entities.classes.catalog import is_named
from wakeline.entities.codec.codec import Decoder, values_of
from wakeline.entities.conversion.outputs import is_shared
from wakeline.entities.merge.blame import BlameMark, Source, source_of_part
from wakeline.entities.merge.copies import marks_of_copies
from wakeline.entities.references import Reference
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import ABSENT, SEQUENCES, SETS, Node, Value, only_nodes, tag_of
from wakeline.entities.values.paths import Path, Segment
from wakeline.registry.edit.assignments import Writes, writes_of


@dataclass(frozen=True, slots=True)
class _Referenced:
    """A referenced value, or a part of one, with the object that was handed out for it."""

    object: Any
    value: Value
    source: Source
    container: "_Referenced | None" = None


class _Copy(NamedTuple):
    """A location in an edited entity that holds a referenced value."""

    lineage_id: str
    path: Path
    referenced: _Referenced


class Sources:
    """The values that one unit of work has handed out for references."""

    def __init__(self) -> None:
        self._by_reference: dict[Reference, _Referenced] = {}
        self._by_identity: dict[int, _Referenced] = {}
        self._by_parameter: dict[str, _Referenced] = {}
        self._arguments: Mapping[str, Any] = {}
        self._writes = Writes([], [])

    def __bool__(self) -> bool:
        return bool(self._by_reference)

    def hand_out(self, reference: Reference, value: Value, source: Source, decoder: Decoder) -> Any:
        """Decode the value that a reference names into objects that nothing else has, and remember those."""
        decoded = decoder.value(_unshared(value))
        if value is not None and type(value) is not Node:
            self._by_reference[reference] = _Referenced(decoded, value, source)
            self._remember(self._by_reference[reference])
        return decoded

    def passed_to(
        self, function: Callable[..., Any], arguments: Mapping[str, Any], references: Mapping[str, Reference | None]
    ) -> None:
        """Note the validated arguments that a function will get, and the reference that was given for each, if any."""
        for name, reference in references.items():
            if reference is not None and (referenced := self._by_reference.get(reference)):
                self._by_parameter[name] = referenced
                if type(arguments.get(name)) in (list, dict, set):  # Validation has built the container anew.
                    self._by_identity[id(arguments[name])] = referenced
        if self._by_parameter:
            self._arguments = arguments
            self._writes = writes_of(function)

    def marks(self, nodes: Iterable[Node], tree_encoder: TreeEncoder) -> dict[str, BlameMark]:
        """Return the sources of the values in these nodes, which `tree_encoder` has made, as marks by lineage id."""
        search = _Search(self._by_identity, self._by_parameter, self._arguments, self._writes)
        objects = tree_encoder.objects()
        for node in nodes:
            for entity in objects.get(node.lineage_id, ()):
                if node.stamp is None and tree_encoder.node(entity).data == node.data:
                    search.entity(node, entity)
        return marks_of_copies((each.lineage_id, each.path, each.referenced.source) for each in search.results())

    def _remember(self, referenced: _Referenced) -> None:
        if not is_shared(referenced.object):
            self._by_identity[id(referenced.object)] = referenced
        for segment, part, value in _parts(referenced.object, referenced.value):
            self._remember(_Referenced(part, value, source_of_part(referenced.source, segment), referenced))


class _Search:
    """A walk through edited entities that collects the locations of referenced values."""

    def __init__(
        self,
        by_identity: Mapping[int, _Referenced],
        by_parameter: Mapping[str, _Referenced],
        arguments: Mapping[str, Any],
        writes: Writes,
    ) -> None:
        self._by_identity = by_identity
        self._by_parameter = by_parameter
        self._arguments = arguments
        self._writes = writes
        self._copies: list[_Copy] = []
        self._candidates: dict[Segment, list[_Copy]] = defaultdict(list)
        """By field name, the locations that fit an assignment to an object which the code does not identify."""

    def results(self) -> list[_Copy]:
        """Return the copies that were found. An assignment that fits several locations proves none of them."""
        return self._copies + [fitting[0] for fitting in self._candidates.values() if len(fitting) == 1]

    def entity(self, node: Node, entity: Any) -> None:
        """Search the fields of an entity that differ from the version which it was edited from."""
        before = node.base.data if node.base else {}
        for name, part, value in _parts(entity, node.data):
            if value != before.get(str(name), ABSENT) and not self._visit(node, (name,), part, value):
                self._check_code(node, (name,), entity, value)

    def _visit(self, node: Node, path: Path, found: Any, value: Value) -> _Referenced | None:
        """Search an object and its parts by identity. Return the referenced value that the whole object is, if any."""
        referenced = self._by_identity.get(id(found))
        if referenced is None or referenced.value != value:
            referenced = None
            for segment, part, part_value in _parts(found, value):
                inner = self._visit(node, (*path, segment), part, part_value)
                if inner is None and tag_of(value) == "model":
                    self._check_code(node, (*path, segment), found, part_value)
                elif inner and inner.container and inner.container.value == value:
                    referenced = inner.container  # Pydantic copies a container, but keeps the objects in it.
                    break
        if referenced:
            self._copies.append(_Copy(node.lineage_id, path, referenced))
        return referenced

    def _check_code(self, node: Node, path: Path, holder: Any, value: Value) -> None:
        """Collect a model's field if each place in the tool that may have set it assigns the same referenced value."""
        field = path[-1]
        parameters = set()
        identified = False
        for assignment in self._writes.assignments:
            if assignment.field == field:
                target = self._object_at(assignment.holder)
                if target is holder or target is None:
                    parameters.add(assignment.parameter)
                    identified = identified or target is holder
        if len(path) > 1 or node.base is None:  # A loaded entity was not built by the tool.
            for construction in self._writes.constructions:
                if construction.class_name == type(holder).__name__ and not identified:
                    parameters.add(construction.parameters.get(str(field)))
        if len(parameters) != 1:
            return
        referenced = self._by_parameter.get(parameters.pop() or "")
        if referenced is None or referenced.value != value:
            return
        if identified:
            self._copies.append(_Copy(node.lineage_id, path, referenced))
        else:
            self._candidates[field].append(_Copy(node.lineage_id, path, referenced))

    def _object_at(self, names: tuple[str, ...]) -> Any:
        """Return the object that a parameter and its attributes name, or None. No property is run."""
        found = None
        attributes = self._arguments
        for name in names:
            found = attributes.get(name)
            attributes = getattr(found, "__dict__", {})
        return found


def _parts(found: Any, value: Value) -> Iterator[tuple[Segment, Any, Value]]:
    """Yield the segment, the object and the encoded value of each part of a container, except for child entities."""
    tag = tag_of(value)
    parts = dict(entries(value))
    objects: list[Any] = []
    if tag == "model" and (type(value) is dict or is_named(type(found))):
        objects = list(map(values_of(found).get, map(str, parts)))
    elif tag == "dict" and isinstance(found, Mapping):
        objects = list(found.values())
    elif tag in SEQUENCES and isinstance(found, list | tuple) and not only_nodes(value[1]):
        objects = list(found)
    elif tag in SETS and isinstance(found, set | frozenset):
        # A set has another order than its encoding, but texts and integers encode as themselves.
        members = {member: member for member in found}
        objects = [None if type(part) is list else members.get(part) for part in parts.values()]
    if len(objects) == len(parts):  # A validator may have added or dropped parts.
        for (segment, part), part_object in zip(parts.items(), objects, strict=True):
            if type(part) is not Node:
                yield segment, part_object, part


def _unshared(value: Value) -> Value:
    """Return an equal encoded value whose texts and integers are new objects, as far as Python allows."""
    if type(value) is str:
        return "".join([value[:1], value[1:]])
    if type(value) is int:
        return value + 1 - 1
    if type(value) is list:
        return [_unshared(item) for item in value]
    if type(value) is dict:
        return {name: _unshared(item) for name, item in value.items()}
    return value
