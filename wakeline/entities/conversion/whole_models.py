"""Taking back what a model validator does to settled values, unless it derives them from what was edited."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import cache
from typing import Any

from pydantic import BaseModel

from wakeline.entities.conversion.guard import is_derived
from wakeline.entities.conversion.notes import mark_settled
from wakeline.entities.conversion.values import Mark, detached, fields_in, item_baselines, parts_in, same
from wakeline.errors import Invalid

Values = Mapping[Any, Any]


def restored_fields(
    results: Values,
    given: Values,
    baselines: Values,
    validate: Callable[[Values, Values], Any],
    *,
    all_settled: bool = False,
    can_replay: bool = True,
) -> dict[Any, Any]:
    """Return the right value of each field in which a model validator has converted something settled again.

    `validate` makes a model's fields from values and their baselines, as it made `results` from `given`. `all_settled`
    says that all of `given` is converted, and `can_replay` that the baselines show the whole model before the edit.
    """
    changed = {
        name: results[name]
        for name, value in given.items()
        if name in results and type(results[name]) is type(value) and not same(results[name], value)
    }
    if not changed:
        return {}
    untouched = {name: value for name, value in given.items() if same(value, baselines.get(name, Mark.NONE))}
    before = {**baselines, **untouched}

    def fields_from(values: Values, settled: Values) -> Values:
        with suppress(Exception):
            return validate(detached(values), settled) or {}
        return {}

    earlier = cache(lambda: fields_from(before, before) if can_replay else {})
    again = cache(lambda: fields_from({**given, **changed}, {**baselines, **changed}))

    def restored(result: Any, value: Any, old: Any, path: tuple[Any, ...], old_path: tuple[Any, ...]) -> Any:
        if type(result) is not type(value) or same(result, value):
            return result
        is_untouched = same(value, old)
        if is_untouched or all_settled:
            known = _at(earlier(), old_path) if is_untouched else Mark.NONE
            if is_derived(value, result, None if known is Mark.NONE else [known], lambda: _at(again(), path)):
                return result
            return value
        parts, news = dict(parts_in(value)), dict(parts_in(result))
        if parts.keys() != news.keys() or not (type(value) in (list, tuple, dict) or _is_model(value)):
            return result
        olds = dict(parts_in(old))
        places = {key: key for key in parts}
        if isinstance(value, list | tuple):
            positions = {id(each): at for at, each in olds.items()}
            places = {at: positions.get(id(each)) for at, each in enumerate(item_baselines(value, old))}
        kept = {
            key: restored(news[key], parts[key], olds[place], (*path, key), (*old_path, place))
            for key, place in places.items()
            if place in olds
        }
        return _with_parts(result, {key: part for key, part in kept.items() if part is not news[key]})

    fields = {
        name: restored(result, given[name], before.get(name, Mark.NONE), (name,), (name,))
        for name, result in changed.items()
    }
    fields = {name: value for name, value in fields.items() if value is not changed[name]}

    def follows_edit(name: str) -> bool:
        """Return whether an untouched field is made from other fields alone, and the edit may have changed it."""
        result = {name: changed[name]}
        if same(changed[name], earlier().get(name, Mark.NONE)):
            return False
        return same(changed[name], fields_from({**given, **result}, {**baselines, **result}).get(name, Mark.NONE))

    own = [name for name in fields if type(name) is str and name in untouched and not all_settled]
    derived = list(filter(follows_edit, own))
    if derived and len(derived) < len(fields):
        raise Invalid(
            f"{derived[0]}: a model validator derives this from values that it also converts, so it cannot follow "
            "the edit. Convert those values in validators of their own fields"
        )
    return {} if derived else fields


def _is_model(value: Any) -> bool:
    return fields_in(value) is not None and not isinstance(value, tuple)


def _at(value: Any, path: tuple[Any, ...]) -> Any:
    for segment in path:
        if type(value) in (list, tuple) and type(segment) is int:
            value = value[segment] if segment < len(value) else Mark.NONE
        else:
            parts = value if isinstance(value, Mapping) else fields_in(value)
            value = (parts or {}).get(segment, Mark.NONE)
    return value


def _with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    """Return a copy of a list, tuple, dict or plain model with some parts replaced by settled values."""
    if not parts:
        return value
    if isinstance(value, dict):
        return value | parts
    if isinstance(value, list | tuple):
        return type(value)(parts.get(at, item) for at, item in enumerate(value))
    if isinstance(value, BaseModel):
        model = value.model_copy(update=parts)
    else:
        model = copy(value)
        for name, part in parts.items():
            object.__setattr__(model, name, part)
    mark_settled(model, parts)
    return model
