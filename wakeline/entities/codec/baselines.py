"""Finding the settled values that an object's fields held before code edited them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from wakeline.entities.classes.annotations import per_class
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Decoder
from wakeline.entities.codec.field_errors import FieldError
from wakeline.entities.conversion.hooks import is_default_of_other_type
from wakeline.entities.conversion.notes import notes_of, stored_version
from wakeline.entities.conversion.rules import rules_of
from wakeline.entities.conversion.values import Child, Mark, fields_in, part_of, same
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Fields, Node, Value, only_nodes, tag_of
from wakeline.errors import Invalid


class Baseline(NamedTuple):
    """The settled value that stood in a value's place."""

    value: Any = Mark.NONE
    is_stored: bool = False
    """Whether it is from a stored version. A noted baseline says nothing of the models in it, which have notes."""

    def of(self, part: Any) -> "Baseline":
        """Return the baseline of a part."""
        return Baseline(part, self.is_stored)


class BaselineDecoder(Decoder):
    """A decoder that builds no child entities."""

    def entity(self, node: Node, root: Entity | None = None) -> Any:
        return Child(node.lineage_id)


def stored_baselines(model: Any, stored: Node, catalog: Catalog, data: Fields | None = None) -> dict[str, Any]:
    """Return the stored values of an entity's fields. With its encoded `data`, an unchanged field is not decoded."""
    values = fields_in(model) or {}
    decoder = BaselineDecoder(catalog)
    changed = {name: old for name, old in stored.data.items() if data is None or data.get(name) != old}
    baselines = {name: values[name] for name in stored.data.keys() - changed.keys() if name in values}
    changed = {name: old for name, old in changed.items() if not _is_children(old)}
    try:
        return baselines | decoder.fields(type(model), changed)
    except Invalid:
        if stored.problem:
            return baselines
        raise


def _is_children(value: Value) -> bool:
    return tag_of(value) in ("list", "dict") and only_nodes(value[-1])


def field_baselines(model: Any, outer: Baseline) -> dict[str, Baseline]:
    """Return the baseline of each field of a model. `outer` is the baseline of the model as a whole."""
    noted = notes_of(model).baselines
    takes_notes = hasattr(model, "__dict__") and not (_has_slots(model) or isinstance(model, tuple))
    is_stored_entity = outer.is_stored and isinstance(model, Entity)
    found = {}
    for name, value in (fields_in(model) or {}).items():
        old = outer.of(part_of(outer.value, name))
        note = noted.get(name, Mark.STORED)
        if not takes_notes or (note is Mark.STORED and is_stored_entity) or (old.is_stored and same(value, old.value)):
            found[name] = old
        elif note is Mark.UNKNOWN:
            cls = type(model).__name__
            raise FieldError(
                f"a {cls} was edited before any entity class named {cls}, so this value may not be converted yet. "
                "Define the entity class first, or assign the input again",
                [name],
            )
        elif note is not Mark.STORED:
            found[name] = Baseline(note)
        elif name in rules_of(type(model)).converted_fields and is_default_of_other_type(model, name):
            found[name] = Baseline()
        else:
            found[name] = Baseline(value)
    return found


def _has_slots(model: Any) -> bool:
    return hasattr(model, "__dataclass_fields__") and hasattr(model, "__slots__")


def baselines_for_assignment(model: Any) -> Mapping[str, Any]:
    """Return the baselines of a model's fields, for `validate_assignment`, which has no registry at hand."""
    outer = Baseline()
    if stored := stored_version(model):
        noted = notes_of(model).baselines
        touched = [name for name in noted if noted[name] is Mark.STORED and name in stored.data]
        old = {name: stored.data[name] for name in touched if not _is_children(stored.data[name])}
        decoded = BaselineDecoder(_catalog_of(type(model))).fields(type(model), old)
        outer = Baseline({**(fields_in(model) or {}), **decoded}, is_stored=True)
    return {name: each.value for name, each in field_baselines(model, outer).items()}


@per_class
def _catalog_of(cls: type) -> Catalog:
    return Catalog([cls], open=True)
