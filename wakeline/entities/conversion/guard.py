"""`Guard`, which stands in for one of the app's validators and decides whether it may convert a value."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from pydantic import SecretBytes, SecretStr, ValidationError

from wakeline.entities.conversion.checks import only_checks
from wakeline.entities.conversion.outputs import converters_of, is_ambiguous, is_output
from wakeline.entities.conversion.rules import InField, Place, Schema, identity_of_function, is_converter
from wakeline.entities.conversion.runs import Origin, Run, current_run
from wakeline.entities.conversion.small_values import AMBIGUOUS
from wakeline.entities.conversion.values import (
    COLLECTIONS,
    Mark,
    detached,
    fields_in,
    fingerprint,
    frozen_copy,
    holds_entity,
    part_baselines,
    part_of,
    same,
)

Step = Callable[[Any], Any]


def failure_of(step: Step, value: Any) -> Exception | None:
    """Return the exception that a step raises for a copy of a value, or None."""
    try:
        step(_copied(value))
    except Exception as error:
        return error
    return None


def _copied(value: Any) -> Any:
    """Return a value that a validator can edit in place without harm."""
    return value.copy() if type(value) in (list, dict, set) else value


def _changed_info(info: Any, **changes: Any) -> Any:
    names = ("config", "context", "data", "field_name", "mode")
    return SimpleNamespace(**{name: getattr(info, name) for name in names} | changes)


def _is_of_other_type(error: ValidationError) -> bool:
    return any(each["type"].endswith(("_type", "_parsing")) for each in error.errors())


def _members(value: Any) -> list[Any] | None:
    """Return the items of a collection or the entries of a dict, and None for any other value."""
    if isinstance(value, Mapping):
        return list(value.items())
    return list(value) if type(value) in COLLECTIONS else None


def _like(value: Any, members: list[Any]) -> Any:
    return dict(members) if isinstance(value, Mapping) else type(value)(members)


class Guard:
    """A wrap validator that runs a before, after, wrap or plain validator, and lets it convert only new values."""

    def __init__(self, schema: Schema, inside: Place) -> None:
        self._inside = inside
        self._mode = schema["type"].removeprefix("function-")
        self._function = schema["function"]["function"]
        self._takes_info = schema["function"]["type"] == "with-info"
        self._converts = is_converter(schema)
        self._returns_argument = self._mode == "after" and only_checks(self._function, is_mutable=False)
        self._identity = identity_of_function(self._function)

    def __call__(self, value: Any, inner: Step, info: Any) -> Any:
        run = current_run()

        def whole(given: Any) -> Any:
            return self._apply(given, inner, info)

        if run.origin is Origin.OLD_CLASS:
            return self._fitted(value, inner, info, run)
        if same(value, run.baseline):
            return self._settled(value, inner, info, run)
        if run.origin in (Origin.MERGE, Origin.WORKER):
            return self._checked(value, inner, info, run)
        if is_output(value, self._identity) and not self._skipped_at_source(value, info):
            return self._copy(value, inner, info, run)
        if self._converts and is_ambiguous(value, self._identity):
            if not same(result := run.against(Mark.NONE, whole, value), value):
                raise ValueError(AMBIGUOUS)
            return result
        if _members(value) is not None and self._converts and not holds_entity(value):
            return self._partly_new(value, inner, whole, info, run)
        if self._converts and type(run.baseline) is type(value) and fields_in(value) and not holds_entity(value):
            return self._partly_new_model(value, whole, self._alone(info), run.baseline)
        if self._mode in ("before", "wrap") and _members(value) is None and fields_in(value) is None:
            return run.against(Mark.NONE, whole, value)  # Halfway through, it may happen to equal the baseline.
        return whole(value)

    def _apply(self, value: Any, inner: Step, info: Any) -> Any:
        """Run the validator and the schema inside it, as Pydantic would."""
        extra = (info,) if self._takes_info else ()
        if self._mode == "before":
            return inner(self._function(value, *extra))
        if self._mode == "after":
            return self._function(inner(value), *extra)
        if self._mode == "wrap":
            return self._function(value, inner, *extra)
        return self._function(value, *extra)

    def _alone(self, info: Any) -> Step:
        """Return the validator without the schema inside it."""
        return lambda value: self._apply(_copied(value), lambda given, *_: given, info)

    def _as_before(self, info: Any, run: Run) -> Step:
        """Return the validator as it would run with the baselines of the other fields in `info.data`."""
        data = {name: frozen_copy(part_of(run.model_baseline, name)) for name in info.data or ()}
        return self._alone(_changed_info(info, data=data))

    def _skipped_at_source(self, value: Any, info: Any) -> bool:
        """Return whether a copy comes from other fields, in which the validator leaves that value as it is."""
        sources = {each.name for each in converters_of(value) if isinstance(each, InField)}
        if not (self._takes_info and sources) or info.field_name in sources:
            return False
        try:
            return all(same(self._alone(_changed_info(info, field_name=name))(value), value) for name in sources)
        except Exception:
            return False

    def _copy(self, value: Any, inner: Step, info: Any, run: Run) -> Any:
        """Validate a value that has been through this validator elsewhere, but perhaps not through the steps inside."""
        if all(is_output(value, step) for step in self._inside.steps) and self._inside.steps:
            return self._settled(value, inner, info, run)
        if not all(is_output(value, each) for each in self._inside.converters):
            finish = inner if self._mode == "before" else lambda given: self._apply(given, inner, info)
            return run.against(Mark.NONE, finish, value)
        try:
            run.against(Mark.NONE, inner, value)
        except ValidationError as error:
            if _is_of_other_type(error):
                if self._mode == "before":  # What it gives is of the right type, so this was only a part of that.
                    return run.against(Mark.NONE, lambda given: self._apply(given, inner, info), value)
            elif self._mode == "before" or not self._fails_only_as_input(value, error, info):
                raise
        return self._settled(value, inner, info, run)

    def _settled(self, value: Any, inner: Step, info: Any, run: Run) -> Any:
        """Return a settled value as it is, unless the validator derives it from something that has changed."""
        refusals = run.refusals
        try:
            run.against(value, inner, value)
        except ValidationError:  # The schema inside describes the validator's input, which its output need not fit.
            if run.refusals > refusals:
                raise
        has_children = holds_entity(value)
        if not (self._takes_info or has_children):
            return value  # The validator sees nothing that it did not see when it accepted the value.
        now = self._alone(info)
        before = self._as_before(info, run)
        try:
            result = now(value)
        except Exception as error:
            if not has_children and repr(failure_of(before, value)) == repr(error):
                return value  # The validator refuses its own output.
            run.refusals += 1
            raise
        if type(result) is not type(value) or same(result, value):
            return value
        earlier = None
        if not has_children:
            with suppress(Exception):
                earlier = [before(value)]
        return result if is_derived(value, result, earlier, lambda: now(result)) else value

    def _checked(self, value: Any, inner: Step, info: Any, run: Run) -> Any:
        """Return a converted value as it is. Raise the validator's error, unless it refuses settled values too."""
        baseline = run.baseline
        error = failure_of(lambda given: self._apply(given, inner, info), value)
        if error is None:
            return value
        if type(baseline) is not type(value):
            if run.origin is Origin.MERGE and not (self._takes_info or holds_entity(value)):
                return value  # One side set the whole value, and it was accepted then.
            if self._fails_only_as_input(value, failure_of(inner, value), info):
                return value
            raise error
        if not holds_entity(value):
            refused_before = failure_of(self._as_before(info, run), baseline)
            if type(refused_before or failure_of(inner, baseline)) is type(error):
                return value
        raise error

    def _fails_only_as_input(self, value: Any, error: Exception | None, info: Any) -> bool:
        """Return whether a value breaks only constraints on the input of a validator that gives it another form."""
        if not isinstance(error, ValidationError) or _is_of_other_type(error) or not self._converts:
            return False
        alone = self._alone(info)
        return failure_of(alone, value) is not None or not same(alone(value), value)

    def _partly_new(self, value: Any, inner: Step, whole: Step, info: Any, run: Run) -> Any:
        """Validate a container that may have both settled and new members, for a validator of the whole container.

        A validator that sorts or filters gets all the members. One that would convert the settled members gets the
        new members alone.
        """
        members = _members(value) or []
        items = list(value.values()) if isinstance(value, Mapping) else members
        is_old = list(map(same, items, part_baselines(value, run.baseline)))
        fresh = [Mark.NONE if old else item for old, item in zip(is_old, items, strict=True)]
        ambiguous = [item is not Mark.NONE and is_ambiguous(item, self._identity) for item in fresh]
        copies = [
            unsure or (item is not Mark.NONE and is_output(item, self._identity))
            for unsure, item in zip(ambiguous, fresh, strict=True)
        ]
        skipped = self._skipped_entries(run.baseline, info) if any(copies) else set()
        is_settled = [
            old or (is_copy and fingerprint(item) not in skipped)
            for old, is_copy, item in zip(is_old, copies, items, strict=True)
        ]
        if not any(is_settled):
            return whole(value)
        sample = run.baseline
        if is_settled != is_old:
            sample = _like(value, [member for member, settled in zip(members, is_settled, strict=True) if settled])
        together: list[Any] = []
        try:
            after = _members(run.against(sample, whole, frozen_copy(sample)))
        except (AttributeError, TypeError):  # The validator reads another form, such as text that it splits.
            if self._mode != "after" and failure_of(whole, value):
                return inner(value)
        except (AssertionError, ValueError):  # The validator refuses its own output.
            if self._mode == "after" and not failure_of(inner, sample):
                inner(_copied(value))  # The constraints apply to all the members.
        else:
            if after is None or set(map(fingerprint, after)) <= set(map(fingerprint, _members(sample) or ())):
                return whole(value)
            together = _members(whole(_copied(value))) or []  # The checks apply to all the members.
        if any(ambiguous):
            raise ValueError(AMBIGUOUS)
        new = [member for member, settled in zip(members, is_settled, strict=True) if not settled]
        converted: list[Any] = []
        try:
            if new:
                converted = _members(run.against(Mark.NONE, whole, _like(value, new))) or []
        except (AssertionError, LookupError, ValueError):  # It may need more members than the new ones.
            if len(together) != len(members):
                raise
            converted = [each for each, settled in zip(together, is_settled, strict=True) if not settled]
        if len(converted) != len(new):
            raise ValueError("its validator would also change the items that stay. Replace all of them")
        rest = iter(converted)
        return _like(
            value, [each if settled else next(rest) for each, settled in zip(members, is_settled, strict=True)]
        )

    def _skipped_entries(self, baseline: Any, info: Any) -> set[Any]:
        """Return the fingerprints of a dict's values that the validator leaves as they are under their own keys."""
        if not isinstance(baseline, Mapping):
            return set()
        try:
            after = self._alone(info)(frozen_copy(baseline))
        except Exception:
            return set()
        return {fingerprint(item) for key, item in baseline.items() if same(item, part_of(after, key))}

    def _partly_new_model(self, model: Any, whole: Step, alone: Step, baseline: Any) -> Any:
        """Validate an edited plain model, and put back each untouched field that the validator would convert anyway."""
        fields = fields_in(model) or {}
        untouched = {name: deepcopy(value) for name, value in fields.items() if same(value, part_of(baseline, name))}
        result = whole(model)
        if type(result) is not type(model):
            return result
        try:
            earlier = alone(frozen_copy(baseline))
        except Exception:
            return result
        restored = {name: value for name, value in untouched.items() if not same(value, part_of(earlier, name))}
        if isinstance(result, tuple):
            return type(result)(**{**(fields_in(result) or {}), **restored})
        for name, value in restored.items():
            object.__setattr__(result, name, value)
        return result

    def _fitted(self, value: Any, inner: Step, info: Any, run: Run) -> Any:
        """Return a value of an older class as it was stored, unless its type shows that it was never converted."""
        alone = self._alone(info)
        try:
            typed = inner(value)
        except ValidationError as error:
            if _is_of_other_type(error) and self._mode != "after":
                return self._apply(value, inner, info)
            if self._fails_only_as_input(value, error, info):
                return value
            raise
        is_scalar = _members(value) is None and fields_in(value) is None
        if not self._converts and self._mode == "after":
            return alone(typed)
        if self._returns_argument:  # It is most likely a check, and if it edits, it edits a copy.
            alone(detached({"value": typed})["value"])
        is_widened = isinstance(typed, SecretStr | SecretBytes) or {type(value), type(typed)} <= {int, float, Decimal}
        if not is_scalar or is_widened or isinstance(typed, run.foreign):
            return typed
        if type(typed) is type(value) and self._mode != "plain":
            return value
        try:
            result = self._apply(value, inner, info)
        except Exception:
            if self._mode == "plain":
                return value
            raise
        return value if type(result) is type(value) else result


def is_derived(value: Any, result: Any, earlier: list[Any] | None, again: Callable[[], Any]) -> bool:
    """Return whether a validator changed an untouched value because of the edit, as it does with a total.

    `earlier` holds what the validator makes of the value without the edit, if that is known. If the validator changes
    the value even then, the value is either out of date or converted already. Only a derived value does not depend on
    itself, so `again`, which gives the validator its own result, tells the two apart.
    """
    if earlier and same(earlier[0], value):
        return True
    if earlier and same(earlier[0], result):
        return False
    try:
        return same(again(), result)
    except Exception:
        return False
