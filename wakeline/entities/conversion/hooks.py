"""Making the objects of a class note each field's baseline before code first reads or sets that field.

Only the fields that validation can convert are hooked. Pydantic runs as usual, and no class is rebuilt.
"""

import dataclasses
import gc
import sys
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, wraps
from types import FrameType
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel

from wakeline.entities.classes.annotations import alternatives, classes_within, declared_fields, field_named
from wakeline.entities.conversion.children import Children
from wakeline.entities.conversion.notes import (
    add_notes,
    mark_children_settled,
    mark_settled,
    notes_of,
    set_notes,
    stored_version,
)
from wakeline.entities.conversion.outputs import is_shared, note_outputs, small_outputs
from wakeline.entities.conversion.rules import InField, rules_of
from wakeline.entities.conversion.runs import Origin, running
from wakeline.entities.conversion.schemas import guarded_validator
from wakeline.entities.conversion.small_values import note_reads, only_writes, steps_of_direct_copy
from wakeline.entities.conversion.values import (
    Mark,
    detached,
    entities_below,
    fields_in,
    frozen_copy,
    holds_entity,
    same,
)
from wakeline.entities.conversion.whole_models import restored_fields
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.pydantic_internals import (
    assigned_fields,
    config_of,
    field_infos,
    fields_set_of,
    is_fully_defined,
    set_assignment_handler,
)

Baselines = Callable[[Any], Mapping[str, Any]]
_HOOKED = "__wakeline_hooked__"
_MISSING: Any = object()


def hook_classes(cls: type, baselines_of: Baselines) -> None:
    """Hook a class, the plain models and dataclasses inside it, and their subclasses, present and to come."""
    pending = [cls]
    for each in pending:  # The loop appends to `pending`.
        is_model = issubclass(each, BaseModel)
        if _HOOKED in vars(each) or each in (BaseModel, RootModel) or not (is_model or _is_dataclass(each)):
            continue
        # A class that names something undefined is hooked when Pydantic completes it, or is refused by the catalog.
        with suppress(NameError, PydanticUserError):
            if is_model and not issubclass(each, Entity):
                _hook_later_subclasses(each, baselines_of)
                pending += each.__subclasses__()
            if issubclass(each, BaseModel) and not is_fully_defined(each):
                continue
            inside = classes_within(*(declared_fields(each) or {}).values())
            _hook(each, baselines_of)
            pending += [inner for inner in inside if not issubclass(inner, Entity)]
            if not is_model:
                pending += each.__subclasses__()


def _is_dataclass(cls: type) -> bool:
    return dataclasses.is_dataclass(cls)


def _replace_method(cls: type, name: str, make: Callable[[Any], Any], *, of_class: bool = False) -> None:
    """Replace a class's method with `make(method)`, unless the method that it has is such a replacement."""
    method = getattr(cls, name)
    method = getattr(method, "__func__", method)
    if not hasattr(method, _HOOKED):
        replacement = wraps(method)(make(method))
        setattr(replacement, _HOOKED, True)
        setattr(cls, name, classmethod(replacement) if of_class else replacement)


def _hook_later_subclasses(cls: type, baselines_of: Baselines) -> None:
    def make(on_complete: Any) -> Any:
        def hooking(subclass: type) -> None:
            on_complete(subclass)
            hook_classes(subclass, baselines_of)

        return hooking

    _replace_method(cls, "__pydantic_on_complete__", make, of_class=True)


def _hook(cls: type, baselines_of: Baselines) -> None:
    names = rules_of(cls).converted_fields
    setattr(cls, _HOOKED, True)
    if rules_of(cls).converts_extras and not config_of(cls).get("validate_assignment"):
        _replace_method(cls, "__setattr__", _noting_extras)
    if not names:
        return
    if _is_dataclass(cls) and hasattr(cls, "__slots__"):  # Its objects have no room for notes.
        if field_infos(cls):
            _replace_method(cls, "__init__", _noting_init)
        return
    _doubt_earlier_objects(cls)
    for name in names:
        setattr(cls, name, _NotedField(name, vars(cls).get(name, _MISSING)))
    validates = config_of(cls).get("validate_assignment")
    if not issubclass(cls, BaseModel):
        if validates and field_infos(cls):
            _replace_method(cls, "__setattr__", partial(_validating_setattr, baselines_of))
        return
    for method in ("model_copy", "copy", "__copy__", "__iter__"):
        _replace_method(cls, method, _noting_all)
    if rules_of(cls).has_whole_model_code:
        _replace_method(cls, "__init__", _noting_children)
    _replace_method(cls, "model_construct", _noting_construct, of_class=True)
    for name, field in cls.model_fields.items():
        if field.frozen or cls.model_config.get("frozen"):
            continue
        if validates:
            set_assignment_handler(cls, name, partial(_assign_validated, baselines_of))
        elif name in names:
            set_assignment_handler(cls, name, _assign)


def _doubt_earlier_objects(cls: type) -> None:
    """Mark the fields that code may have assigned to before the class was hooked. Nothing shows on which object."""
    if not issubclass(cls, BaseModel) or config_of(cls).get("validate_assignment"):
        return
    rules = rules_of(cls)
    names = {name for name in assigned_fields(cls) & rules.converted_fields if rules.top.part(name).converts}
    for model in gc.get_referrers(cls) if names else ():
        if type(model) is cls:
            add_notes(model, dict.fromkeys(names & fields_set_of(model), Mark.UNKNOWN))


class _NotedField:
    """A descriptor that keeps a field in the object's `__dict__`, as usual, and takes a note at its first use."""

    def __init__(self, name: str, former: Any) -> None:
        self._name = name
        self._former = former
        """What the class had under the name: a dataclass's default, or Pydantic's warning of a deprecated field."""

    def __get__(self, model: Any, cls: type | None = None) -> Any:
        name = self._name
        if model is not None:
            _note_read(model, name, sys._getframe(1))
        if hasattr(type(self._former), "__set__"):
            return self._former.__get__(model, cls)
        value = self._former if model is None else model.__dict__.get(name, self._former)
        if value is _MISSING:
            raise AttributeError(name)
        return value

    def __set__(self, model: Any, value: Any) -> None:
        name = self._name
        # A dataclass's constructor runs no field validator. Anything else that fills an object has validated it.
        is_input = not isinstance(model, BaseModel) and rules_of(type(model)).top.part(name).converts
        if name in model.__dict__ or is_input:
            _put(model, name, value)
        else:
            model.__dict__[name] = value

    def __delete__(self, model: Any) -> None:
        _touch(model, self._name)
        del model.__dict__[self._name]


def _note_read(model: Any, name: str, frame: FrameType) -> None:
    """Take the notes for a field that `frame` is reading."""
    if is_first := name not in notes_of(model).baselines:
        _touch(model, name, reading=True)
    notes, value = notes_of(model), model.__dict__.get(name)
    if name not in notes.baselines or (notes.unread.get(name) == [] and not is_shared(value)):
        return
    baseline, place = notes.baselines[name], rules_of(type(model)).top.part(name)
    if is_shared(value):
        if same(value, baseline):
            note_reads(small_outputs(value, place), frame)
    elif type(value) in (list, tuple, set, frozenset, deque, dict):
        if (items := notes.unread.get(name)) is None:
            # Items that were added since the baseline are still input.
            converted = value if is_first and baseline is Mark.STORED else baseline
            items = [] if isinstance(converted, Mark) else small_outputs(converted, place)
        if not only_writes(frame.f_code, frame.f_lasti):
            note_reads(items, None)
            items = []
        set_notes(model, dataclasses.replace(notes, unread={**notes.unread, name: items}))


def _note_assignment(model: Any, name: str, value: Any, frame: FrameType) -> None:
    """Take a small value as settled if `frame` assigns it straight from a field with the same rules."""
    _touch(model, name)
    if notes_of(model).baselines.get(name) is Mark.UNKNOWN:
        add_notes(model, {name: Mark.NONE})
    if is_shared(value) and (steps := steps_of_direct_copy(value, frame)):
        place = rules_of(type(model)).top.part(name)
        needed = place.steps - {InField(name)}
        if needed <= steps and (InField(name) in steps or not place.takes_info):
            add_notes(model, {name: value})


def _touch(model: Any, name: str, *, reading: bool = False) -> None:
    """Note a field's present value as its baseline, unless the field has a note or is being validated."""
    if name in notes_of(model).baselines:
        return
    rules = rules_of(type(model))
    if name not in rules.converted_fields:
        return
    value = model.__dict__.get(name, Mark.NONE)
    place = rules.top.part(name)
    if reading and type(value) in (str, int, float, bool) and not place.converts:
        return  # Reading cannot change it.
    if rules.has_whole_model_code and _is_being_validated(model):
        return
    field = field_infos(type(model)).get(name)
    if value is not Mark.NONE and not (field and value is field.default):
        note_outputs(value, place)
    if stored_version(model):
        baseline = value if is_shared(value) else Mark.STORED
    elif is_default_of_other_type(model, name):
        baseline = Mark.NONE
    else:
        baseline = frozen_copy(value)
        mark_children_settled(model, value)
    add_notes(model, {name: baseline})


def is_default_of_other_type(model: Any, name: str) -> bool:
    """Return whether a field holds a default that is still input, as `0` is for a `Decimal`."""
    if not isinstance(model, BaseModel) or name in fields_set_of(model):
        return False
    field = field_infos(type(model))[name]
    value = model.__dict__.get(name)
    if value is not field.default or type(value) not in (str, int, float):
        return False
    return all(isinstance(option, type) and not isinstance(value, option) for option in alternatives(field.annotation))


def _is_being_validated(model: Any) -> bool:
    """Return whether one of an object's own model validators is running. What that assigns is converted already."""
    code = rules_of(type(model)).whole_model_code
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code in code and any(each is model for each in frame.f_locals.values()):
            return True
        frame = frame.f_back
    return False


def _put(model: Any, name: str, value: Any) -> None:
    _touch(model, name)
    model.__dict__[name] = value


def _assign(model: BaseModel, name: str, value: Any) -> None:
    _note_assignment(model, name, value, sys._getframe(2))  # Pydantic's `__setattr__` stands between.
    _put(model, name, value)
    fields_set_of(model).add(name)


def _assign_validated(baselines_of: Baselines, model: Any, name: str, value: Any) -> None:
    """Assign as `validate_assignment` does, but convert only the parts of the value that are new."""
    _note_assignment(model, name, value, sys._getframe(2))
    before = dict(model.__dict__)
    baselines = baselines_of(model)
    validator = guarded_validator(type(model))
    given = {}
    if rules_of(type(model)).has_whole_model_code and not _is_being_validated(model):
        given = detached({**(fields_in(model) or {}), name: value})
    children = Children(given)  # What a model validator does to them is left to the commit.

    def validate(values: Mapping[str, Any], settled: Mapping[str, Any]) -> Any:
        with running(Origin.PYTHON, settled), Children(values).lent({}):
            return fields_in(validator.validate_python(values, by_name=True, by_alias=False))

    settled = detached(baselines) if given else baselines  # A model validator may edit the object's values in place.
    with running(Origin.PYTHON, baselines, assigned_to=model), children.lent({}):
        validator.validate_assignment(model, name, value)
    results = fields_in(model) or {}
    model.__dict__.update(restored_fields(results, given, settled, validate, can_replay=not holds_entity(given)))
    changed = [each for each, held in model.__dict__.items() if each == name or held is not before.get(each)]
    mark_settled(model, changed)
    if given:
        known = set(map(id, children.entities))
        mark_children_settled(model, [each for each in entities_below(results) if id(each) not in known])
    note_outputs(model.__dict__[name], rules_of(type(model)).top.part(name))


def _validating_setattr(baselines_of: Baselines, original: Any) -> Any:
    def assign(model: Any, name: str, value: Any) -> None:
        if name in field_infos(type(model)):
            _assign_validated(baselines_of, model, name, value)
        else:
            original(model, name, value)

    return assign


def _noting_init(init: Any) -> Any:
    def noting(model: Any, *arguments: Any, **values: Any) -> None:
        init(model, *arguments, **values)
        note_outputs(model, rules_of(type(model)).top)

    return noting


def _noting_children(init: Any) -> Any:
    """Wrap a constructor, whose caller can go on to edit the children that it gave without reading the model."""

    def noting(model: Any, /, *arguments: Any, **values: Any) -> None:
        init(model, *arguments, **values)
        for name, value in list(vars(model).items()):
            if holds_entity(value):
                _touch(model, name)

    return noting


def _noting_all(method: Any) -> Any:
    """Wrap a method that hands out a model's values without reading them as attributes, as a shallow copy does."""

    def noting(model: BaseModel, *arguments: Any, **settings: Any) -> Any:
        for name in rules_of(type(model)).converted_fields:
            _touch(model, name, reading=name not in (settings.get("update") or ()))
        result = method(model, *arguments, **settings)
        if isinstance(result, BaseModel):
            set_notes(result, notes_of(model))
        return result

    return noting


def _noting_extras(original: Any) -> Any:
    def assign(model: BaseModel, name: str, value: Any) -> None:
        extras = model.model_extra or {}
        is_extra = not (name.startswith("_") or name in type(model).model_fields)
        if is_extra and name not in notes_of(model).baselines:
            add_notes(model, {name: frozen_copy(extras.get(name, Mark.NONE))})
        original(model, name, value)

    return assign


def _noting_construct(model_construct: Any) -> Any:
    def noting(cls: type[BaseModel], *arguments: Any, **values: Any) -> BaseModel:
        model: BaseModel = model_construct(cls, *arguments, **values)
        given = {field_named(cls, key) for key in values} | fields_set_of(model)
        names = rules_of(cls).converted_fields.intersection(given, model.__dict__)
        add_notes(model, dict.fromkeys(names, Mark.NONE))
        return model

    return noting
