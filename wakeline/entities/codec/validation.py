"""Running a class's validators over data, and rewording Pydantic's errors to name the field and the fault."""

from collections import deque
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from enum import Enum
from itertools import repeat
from typing import Any, get_args

from pydantic import BaseModel, RootModel, ValidationError

from wakeline.entities.classes.annotations import (
    adapter_of,
    alternatives,
    declared_fields,
    field_named,
    inside,
    per_class,
    subclasses_among,
)
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.aliases import by_name, has_ambiguous_names
from wakeline.entities.codec.baselines import Baseline, field_baselines, stored_baselines
from wakeline.entities.codec.codec import Decoder, put_fields
from wakeline.entities.codec.field_errors import FieldError, field_error_of, short_repr
from wakeline.entities.codec.past_dates import (
    PAST_DATE_ERRORS,
    AllowPastDate,
    allow_dates_stored_in,
    without_future_rule,
)
from wakeline.entities.codec.repeated_keys import refuse_repeated_keys
from wakeline.entities.conversion.children import Children, put_value
from wakeline.entities.conversion.notes import (
    NO_NOTES,
    mark_children_settled,
    mark_settled,
    note_seen,
    notes_of,
    seen_by,
    set_notes,
    stored_version,
)
from wakeline.entities.conversion.rules import rules_of
from wakeline.entities.conversion.runs import Origin, running
from wakeline.entities.conversion.schemas import guarded_schema
from wakeline.entities.conversion.values import Mark, detached, fields_in, holds_entity, part_baselines, part_of, same
from wakeline.entities.conversion.whole_models import restored_fields
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node
from wakeline.entities.values.pydantic_internals import config_of, validator_from_schema
from wakeline.errors import Invalid


@per_class
def _validator(cls: type, guarded: bool, past_dates: bool, whole_models: bool) -> Any:
    """Return a class's validator, with or without guards, the rule against past dates, and model validators."""
    if not (guarded or past_dates):
        return adapter_of(cls)
    schema = guarded_schema(rules_of(cls), whole_models=whole_models) if guarded else adapter_of(cls).core_schema
    return validator_from_schema(without_future_rule(schema) if past_dates else schema)


@dataclass(frozen=True, slots=True)
class Validation:
    """A way to validate models so that their validators convert each new value once, and no settled value."""

    origin: Origin
    allow_past_date: AllowPastDate | None = None
    """The judge of each date that should be in the future but has passed. By default none is accepted."""
    foreign: tuple[type, ...] = ()
    converted_children: Mapping[int, Entity] = field(default_factory=dict)
    """Validated copies of child entities, by the `id` of the original, which the parent's validators are to see."""
    originals: Mapping[int, Entity] = field(default_factory=dict)
    """The originals of those copies, by the `id` of the copy."""
    edited_children: list[Entity] | None = field(default_factory=list)
    """A list that collects the children which model validators edit. With None, such edits are dropped."""
    catalog: Catalog | None = None
    """The classes of the children's stored values."""
    has_outputs: bool = False
    """Whether JSON input has stored values in it, even if there are no baselines."""
    children_changed: bool = True
    """Whether a child entity may differ from what it was when the baselines were settled."""
    hidden: Container[int] = ()
    """The `id` of each child in the input that the caller may not see, and that an error's path does not count."""

    def build(self, cls: type, values: Mapping[str, Any], baselines: Mapping[str, Any]) -> Any:
        """Validate field values and return a new instance of a class. Raise `FieldError` if they are invalid."""
        if not (rules_of(cls).has_whole_model_code and (baselines or holds_entity(values))):
            return self.run(cls, values, baselines)
        if self.origin is Origin.MERGE:
            return self.run(cls, values, baselines)
        given = detached({field_named(cls, key) or key: value for key, value in values.items()})
        children = Children(given)
        with children.lent({}) as edits:
            model = self.run(cls, values, baselines)

        def replay(start: Mapping[Any, Any], settled: Mapping[Any, Any]) -> dict[Any, Any]:
            fields = {key: each for key, each in start.items() if type(key) is str}
            with Children(fields).lent({}), children.lent(start):  # The first run may have built more children.
                replayed = self.run(cls, fields, settled)
                return {**(fields_in(replayed) or {}), **(children.values() if edits else {})}

        can_replay = not (self.children_changed and children.entities)
        if edits:  # The fields of the children are judged along with the model's own.
            given |= children.given
            baselines = {**baselines, **self._child_baselines(cls, children)}
            can_replay |= all(same(each, part_of(baselines, key)) for key, each in given.items() if holds_entity(each))
        restored = restored_fields(
            {**(fields_in(model) or {}), **edits},
            given,
            baselines,
            replay,
            all_settled=self.origin is Origin.WORKER,
            can_replay=can_replay,
        )
        if own := {key: value for key, value in restored.items() if key not in edits}:
            set_fields(model, own)
        for (at, name), result in edits.items():
            self._edit_child(cls, children.entities[at], name, restored.get((at, name), result))
        return model

    def _child_baselines(self, cls: type, children: Children) -> dict[Any, Any]:
        """Return the values of the children that are stored, or that the model validators of `cls` have converted."""
        found: dict[Any, Any] = {}
        for at, each in enumerate(children.entities):
            child = self.originals.get(id(each), each)
            stored = stored_version(child)
            old = stored_baselines(child, stored, self.catalog) if stored and self.catalog else {}
            found |= {(at, name): value for name, value in (old | seen_by(cls, child)).items()}
        return found

    def _edit_child(self, cls: type, seen: Entity, name: str, value: Any) -> None:
        """Give a child the settled value that a model validator of `cls` has made for one of its fields."""
        if self.edited_children is None or same(value, part_of(fields_in(seen), name)):
            return
        child = self.originals.get(id(seen), seen)
        put_value(child, name, value)
        mark_settled(child, [name])
        note_seen(cls, child, {name: value})
        self.edited_children.append(child)

    def run(self, cls: type, values: Mapping[str, Any], baselines: Mapping[str, Any], whole_models: bool = True) -> Any:
        """Validate as `build` does, but keep whatever a model validator does to a settled field."""
        rules = rules_of(cls)
        is_all_input = self.origin is Origin.JSON and not (baselines or self.has_outputs or rules.reads_json_text)
        guarded = rules.needs_guards and not is_all_input
        data = values.get("root") if issubclass(cls, RootModel) else dict(values)
        by_alias = None
        if has_ambiguous_names(cls):
            data = by_name(data, [cls])
            by_alias = False
        strict = False if self.origin in (Origin.JSON, Origin.OLD_CLASS) else None

        def attempt(*, past_dates: bool) -> Any:
            validate = _validator(cls, guarded, past_dates, whole_models).validate_python
            if not guarded:
                return validate(data, by_name=True, by_alias=by_alias, strict=strict)
            with running(self.origin, baselines, foreign=self.foreign):
                return validate(data, by_name=True, by_alias=by_alias, strict=strict)

        try:
            return attempt(past_dates=False)
        except ValidationError as error:
            past_dates = [detail["input"] for detail in error.errors() if detail["type"] in PAST_DATE_ERRORS]
            if not (past_dates and self.allow_past_date and all(map(self.allow_past_date, past_dates))):
                raise field_error_of(error, data, cls, self.hidden) from None
        try:
            return attempt(past_dates=True)
        except ValidationError as error:
            raise field_error_of(error, data, cls, self.hidden) from None

    def revalidated(self, model: Any, baseline: Baseline) -> Any:
        """Validate an existing model again and return the validated copy. Raise `FieldError` if it is invalid.

        The plain models inside it are validated too, which Pydantic would skip. Child entities are not.
        """
        cls = type(model)
        values = dict(fields_in(model) or {})
        baselines: dict[str, Baseline] = {}
        if self.origin is not Origin.PYTHON:
            baselines = {name: baseline.of(part_of(baseline.value, name)) for name in values}
        elif rules_of(cls).needs_guards:
            baselines = field_baselines(model, baseline)
        if self.origin is Origin.PYTHON and rules_of(cls).has_whole_model_code and not baseline.is_stored:
            noted = notes_of(model).baselines  # A field without a note is as the model's validators left it.
            unread = [name for name in values if name not in noted]
            mark_children_settled(model, [values[name] for name in unread])
            mark_settled(model, [name for name in unread if holds_entity(values[name])])
        values = self._items(values.items(), [baselines.get(name, _NO_BASELINE) for name in values])
        if config_of(cls).get("use_enum_values"):
            fields = declared_fields(cls) or {}
            values = {
                name: _with_enum_members(value, alternatives(fields.get(name, Any))) for name, value in values.items()
            }
        return self.build(cls, values, {name: each.value for name, each in baselines.items()})

    def _items(self, items: Iterable[tuple[Any, Any]], baselines: Iterable[Baseline]) -> dict[Any, Any]:
        """Return `(segment, value)` pairs as a dict, with the plain models in each value validated again."""
        checked = {}
        for (segment, item), baseline in zip(items, baselines, strict=False):
            try:
                checked[segment] = self._value(item, baseline)
            except FieldError as field_error:
                raise field_error.at(segment if isinstance(segment, int) else str(segment)) from None
        return checked

    def _value(self, value: Any, baseline: Baseline) -> Any:
        """Return a value with each plain model in it replaced by a validated copy."""
        cls = type(value)
        if cls is str or cls is int:
            return value
        if Entity in cls.__mro__:
            return self.converted_children.get(id(value), value)
        if cls not in (dict, list, tuple, set, frozenset, deque):
            if declared_fields(cls) is None:
                return value
            if isinstance(value, tuple):  # Pydantic validates a named tuple again, as a part of its holder.
                return cls(**self._named(value, baseline))
            return self.revalidated(value, baseline)
        items = value.values() if cls is dict else value
        kinds = set(map(type, items))
        if all(kind is str or kind is int or Entity in kind.__mro__ for kind in kinds):  # It is copied in bulk.
            if not self.converted_children:
                return copy(value)
            checked = list(map(self.converted_children.get, map(id, items), items))
        else:
            baselines: Iterable[Baseline] = repeat(_NO_BASELINE)
            if baseline.value is not Mark.NONE:
                baselines = map(baseline.of, part_baselines(value, baseline.value))
            checked = list(self._items(value.items() if cls is dict else enumerate(value), baselines).values())
        if cls is dict:
            return dict(zip(value, checked, strict=True))
        return deque(checked, value.maxlen) if cls is deque else cls(checked)

    def _named(self, value: Any, baseline: Baseline) -> dict[str, Any]:
        fields = value._asdict()
        return self._items(fields.items(), [baseline.of(part_of(baseline.value, name)) for name in fields])


_NO_BASELINE = Baseline()


def check_merged(node: Node, ours: Any, catalog: Catalog) -> None:
    """Raise `FieldError` if a merged entity is invalid. `ours` is one side's node of it, if that side has one."""
    refuse_repeated_keys(node.data, ours.data if type(ours) is Node else {})
    entity = Decoder(catalog).entity(node)
    baseline = _NO_BASELINE
    if type(ours) is Node and rules_of(type(entity)).converted_fields:
        baseline = Baseline(stored_baselines(entity, ours, catalog, node.data), is_stored=True)
    Validation(Origin.MERGE, allow_dates_stored_in(entity)).revalidated(entity, baseline)


def set_fields(model: Any, values: dict[str, Any]) -> None:
    """Set some fields of a model or dataclass that was just validated to settled values, even if it is frozen."""
    if isinstance(model, BaseModel):
        put_fields(model, values)
        return
    for name, value in values.items():
        object.__setattr__(model, name, value)
    set_notes(model, NO_NOTES)


def _with_enum_members(value: Any, options: list[Any]) -> Any:
    """Put back the enum members that `use_enum_values` replaced by their values, which strict validation refuses."""
    cls = type(value)
    if cls in options or Any in options:
        return value
    members = [literal for option in options for literal in get_args(option) if isinstance(literal, Enum)]
    for enum in subclasses_among(options, Enum):
        with suppress(ValueError, TypeError):
            members.append(enum(value))
    for member in members:
        if type(member.value) is cls and member.value == value:
            return member
    if cls is dict:
        key_options = alternatives(*(key for option in options for key in get_args(option)[:1]))
        return {
            _with_enum_members(key, key_options): _with_enum_members(item, inside(options, key))
            for key, item in value.items()
        }
    if cls in (list, tuple, set, frozenset):
        return cls(_with_enum_members(item, inside(options, at)) for at, item in enumerate(value))
    return value


def require_entity(value: object) -> None:
    """Raise `Invalid` if a caller's argument is not an entity."""
    if not isinstance(value, Entity):
        raise Invalid(f"Expected an entity, got {short_repr(value)}. Make its class inherit from Entity")
