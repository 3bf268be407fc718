"""Building a validated entity from a client's JSON.

When the JSON replaces a stored tree, child entities keep their lineages, and values that the JSON only repeats are
taken from the stored tree. Such a *kept* value is exact, even if its JSON is masked or rounded.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, RootModel

from wakeline.entities.classes.annotations import class_of, declared_fields, field_named, subclasses_among
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.baselines import BaselineDecoder
from wakeline.entities.codec.codec import Decoder
from wakeline.entities.codec.field_errors import FieldError, short_repr, too_deep
from wakeline.entities.codec.json_keys import with_typed_keys
from wakeline.entities.codec.json_scalars import as_input, choice_shown_as, options_at
from wakeline.entities.codec.unfit_errors import without_hidden_values
from wakeline.entities.codec.validation import Validation
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.conversion.notes import mark_settled
from wakeline.entities.conversion.outputs import note_outputs
from wakeline.entities.conversion.rules import rules_of
from wakeline.entities.conversion.runs import Origin
from wakeline.entities.conversion.values import fields_in, same
from wakeline.entities.json_input.matching import MatchedJson, StoredValue
from wakeline.entities.json_input.patch import patched
from wakeline.entities.tracking.frozen import frozen_fields
from wakeline.entities.values.entity import Entity, Identity, with_identity
from wakeline.entities.values.locations import entries
from wakeline.entities.values.node import Node, Value, fields_of, tag_of
from wakeline.entities.values.paths import Segment
from wakeline.entities.values.pydantic_internals import config_of, model_validators
from wakeline.entities.values.scalars import BY_TAG, MASK, SECRETS
from wakeline.limits import limits


def from_json(cls: type[Entity], data: Any, visibility: Visibility, replacing: Node | None = None) -> Entity:
    """Build a validated entity from JSON, either as a new entity or as an edit of the stored node `replacing`.

    Stored children are matched by dict key, or in a list by equal data and then by position. Raise `Invalid` if the
    JSON does not fit the class, or has a field that the class lacks.
    """
    catalog = visibility.catalog
    if replacing is None:
        return from_matched(cls, MatchedJson(data), catalog, None)
    stored_class = catalog.named(replacing.type)
    if stored_class and issubclass(stored_class, cls):
        cls = stored_class
    return from_matched(cls, MatchedJson(data, StoredValue.of(replacing, visibility)), catalog, replacing)


def from_patch(node: Node, patch: Any, visibility: Visibility) -> Entity:
    """Apply an RFC 6902 patch to a stored entity's JSON, and return the validated entity or raise `Invalid`."""
    catalog = visibility.catalog
    return from_matched(catalog.entity_type(node.type), patched(node, patch, visibility), catalog, node)


def from_matched(cls: type[Entity], matched: MatchedJson, catalog: Catalog, replacing: Node | None) -> Entity:
    """Build a validated entity from JSON that is already matched with the stored tree, or raise `Invalid`."""
    builder = _InputBuilder(catalog, tree_fits=not (replacing and replacing.problem))
    try:
        parts = matched.parts()
        if not isinstance(parts, dict):
            raise FieldError(f"expected an object, got {short_repr(matched.data)}")
        entity: Entity = builder.model(cls, builder.fields(matched, parts, [cls], 0), matched)
    except FieldError as field_error:
        if replacing and replacing.problem:  # The value at fault may be a stored one.
            field_error = without_hidden_values(field_error, cls, catalog)
        raise field_error.within(cls.__name__) from None
    except RecursionError:
        raise too_deep().within(cls.__name__) from None
    if replacing is None:
        return entity
    return _as_edit_of(replacing, entity)


def _as_edit_of(node: Node, entity: Entity) -> Entity:
    """Give a new object the identity of a stored version, so that committing the object edits that entity."""
    return with_identity(entity, Identity(node.lineage_id, node.ecs_id, node))


@dataclass(frozen=True, slots=True)
class _Kept:
    """A wrapper that marks a value in the input for validation as taken from the stored tree, not from the client."""

    value: Any


class _InputBuilder:
    """A converter from matched JSON to input for Pydantic. `options` is always the list of types that are allowed."""

    def __init__(self, catalog: Catalog, *, tree_fits: bool) -> None:
        self._tree_fits = tree_fits
        """Whether the stored tree fits today's classes, so that any of its values can be kept."""
        self._decoder = Decoder(catalog)
        self._baseline_decoder = BaselineDecoder(catalog)
        self._has_outputs = False
        self._hidden: dict[int, Entity] = {}
        """The other users' children that were put back into lists, by their `id`."""

    def value(self, matched: MatchedJson, options: list[Any], depth: int) -> Any:
        """Return the input for one JSON value. Each part that the JSON leaves unchanged becomes the stored value."""
        if depth > 3 * limits().max_nesting:
            raise too_deep()
        unchanged = matched.unchanged()
        if unchanged and (self._tree_fits or _still_fits(unchanged, options)):
            return _Kept(self._stored(unchanged))
        if unchanged and unchanged.shown == MASK:  # The field has become a secret since this value was stored.
            return self._stored(unchanged)
        parts = matched.parts()
        if parts is None:
            return as_input(matched.data, options)
        if matched.opened is None and (choice := choice_shown_as(matched.data, options)) is not None:
            return choice
        if isinstance(parts, list):
            items = [self._part(at, part, options, depth) for at, part in enumerate(parts)]
            for at, part in matched.hidden_items(parts):
                items.insert(at, self._part(at, part, options, depth))
                child = _unwrapped(items[at])
                self._hidden[id(child)] = child
            return items
        fields = self.fields(matched, parts, options, depth)
        old: Value = matched.stored.content.value if matched.stored else None
        if tag_of(old) == "dict":  # JSON keys are text, so the stored keys are put back with their own types.
            keys = {text: self._decoder.value(key) for (text, _), key in zip(entries(old), old[1], strict=True)}
            return with_typed_keys({keys.get(key, key): item for key, item in fields.items()}, options)
        cls = _matching_class(matched, fields)
        if cls is None:
            return with_typed_keys(fields, options)
        try:
            model = self.model(cls, fields, matched)
        except FieldError:
            # Another member of the union may fit, so the parent's validation decides. That is unsafe for a subclass
            # which the annotation does not name, because its base class would drop the subclass's fields.
            if cls in options and not matched.cls:
                return fields
            raise
        if type(old) is Node:
            return _as_edit_of(old, model)
        self._refuse_frozen_edits(model, matched)
        return model

    def fields(
        self, matched: MatchedJson, parts: dict[str, MatchedJson], options: list[Any], depth: int
    ) -> dict[str, Any]:
        """Return the input for a JSON object, without computed fields. Raise `FieldError` for an unknown field."""
        parts = _undo_serialisers(matched, parts)
        if own_class := _matching_class(matched, parts):
            options = [own_class] if matched.cls else [own_class, *options]
        classes = [cls for cls in map(class_of, options) if cls is not type(None)]
        models = [cls for cls in classes if cls and declared_fields(cls) is not None]
        if models and len(models) == len(classes):  # If a dict or `Any` is allowed too, any key is valid.
            _refuse_unknown_keys(parts, models)
        computed = {name for cls in subclasses_among(models, BaseModel) for name in cls.model_computed_fields}
        if matched.stored:
            computed.difference_update(matched.stored.fields)
        return {key: self._part(key, part, options, depth) for key, part in parts.items() if key not in computed}

    def _stored(self, stored: StoredValue) -> Any:
        """Decode a stored value, so that its validators know it even where a patch has moved it."""
        value = self._decoder.value(stored.value)
        if stored.place and stored.place.converts:
            note_outputs(value, stored.place)
            self._has_outputs = True
        return value

    def model(self, cls: type, fields: dict[str, Any], matched: MatchedJson) -> Any:
        """Validate input as a model, converting only the values that differ from those of the stored model."""
        baselines = {}
        if rules_of(cls).needs_guards:
            baselines = self._stored_fields(cls, matched, fields)
        # If a date that has passed is new and not a kept value, the commit refuses it later.
        validation = Validation(
            Origin.JSON,
            lambda _: _has_kept_value(fields),
            has_outputs=self._has_outputs,
            hidden=self._hidden,
            catalog=self._decoder.catalog,
        )
        model = validation.build(cls, _unwrapped(fields), baselines)
        if isinstance(model, Entity):
            mark_settled(model)  # The commit would otherwise take all that differs from the stored version as new.
        return model

    def _stored_fields(self, cls: type, matched: MatchedJson, fields: dict[str, Any]) -> dict[str, Any]:
        """Return the values of the stored model that the JSON stands for. Children appear only by their lineages."""
        stored = matched.stored and matched.stored.content
        if not stored or stored.cls is not cls:
            return {}
        data = stored.value.data if type(stored.value) is Node else fields_of(stored.value)
        if not self._tree_fits:
            data = {name: value for name, value in data.items() if type(fields.get(name)) is _Kept}
        return self._baseline_decoder.fields(cls, data)

    def _refuse_frozen_edits(self, model: Any, matched: MatchedJson) -> None:
        """Raise `FieldError` for an edit inside a stored plain model that Python would refuse as an assignment.

        A plain model is a value, so a whole new one may take its place.
        """
        if matched.opened is None or matched.stored is None or not self._tree_fits:
            return
        cls = type(model)
        names = frozen_fields(cls)
        if config_of(cls).get("frozen") and _is_partial(matched, cls):
            names = tuple(declared_fields(cls) or ())
        if not names:
            return
        values = fields_in(model) or {}
        for name, old in self._stored_fields(cls, matched, {}).items():
            if name in names and not same(values.get(name), old):
                raise FieldError(f"this field is frozen. Replace the whole {cls.__name__} instead", [name])

    def _part(self, segment: Segment, matched: MatchedJson, options: list[Any], depth: int) -> Any:
        """Return the input for one field or item of a container whose type is one of `options`."""
        if not (matched.stored or matched.candidates or isinstance(matched.data, str | int | list | dict)):
            return matched.data
        try:
            return self.value(matched, options_at(options, segment), depth + 1)
        except FieldError as field_error:
            raise field_error.at(segment) from None


def _is_partial(matched: MatchedJson, cls: type) -> bool:
    """Return whether input edits a stored model, and does not give all the fields of a new one."""
    assert matched.stored is not None
    if matched.data is matched.stored.shown or not isinstance(matched.data, dict):
        return True
    given = {field_named(cls, key) or key for key in (*matched.data, *getattr(matched.data, "implied", ()))}
    shown = {name for name, old in matched.stored.fields.items() if not old.hidden}
    return bool(shown.intersection(matched.opened or ()) - given)


def _still_fits(stored: StoredValue, options: list[Any]) -> bool:
    """Return whether a stored value can be kept as it is, although other parts of its tree no longer fit."""
    value = stored.value
    if type(value) is Node:
        return bool(value.stamp) and not value.problem and stored.cls in options
    tag = tag_of(value)
    if tag in BY_TAG:
        return tag in SECRETS or BY_TAG[tag].cls in options or Any in options
    return type(value) in options


def _refuse_unknown_keys(keys: Iterable[str], models: list[type]) -> None:
    """Raise `FieldError` for the first key that none of these model classes accepts."""
    for key in keys:
        if not any(_accepts_key(cls, key) for cls in models):
            known = ", ".join(dict.fromkeys(name for cls in models for name in declared_fields(cls) or ()))
            raise FieldError(f"there is no such field. The fields are: {known}", [key])


def _matching_class(matched: MatchedJson, keys: Iterable[str]) -> type | None:
    """Return the class that the client named, or else the stored model's class, if that class accepts all the keys."""
    cls = matched.cls
    if cls is None and matched.stored:
        cls = matched.stored.content.cls
    if cls and all(_accepts_key(cls, key) for key in keys):
        return cls
    return None


def _undo_serialisers(matched: MatchedJson, parts: dict[str, MatchedJson]) -> dict[str, MatchedJson]:
    """Return a JSON object's entries without the keys that serialisers added, and with the fields that they hid."""
    if matched.stored is None:
        return parts
    stored = matched.stored.content
    if not isinstance(stored.shown, dict):
        return parts
    cls = stored.cls
    added = stored.shown.keys() - stored.fields.keys() - getattr(cls, "model_computed_fields", {}).keys()
    # If the client edited a key that a serialiser added, a validator has to read that key. The key may then stand for
    # fields that the serialiser hid.
    added_edited = any(key not in parts or parts[key].opened or parts[key].data != stored.shown[key] for key in added)
    parts = {key: part for key, part in parts.items() if added_edited or key not in added}
    if tag_of(stored.value) != "dict" and not _matching_class(matched, parts):
        return parts
    names = {key: (cls and field_named(cls, key)) or key for key in parts}
    for key, name in names.items():
        if name != key and parts[key].stored is None and parts[key].opened is None:  # The key is an alias.
            parts[key] = matched.part(name, parts[key].data)
    excluded = {name for name, field in getattr(cls, "model_fields", {}).items() if field.exclude}
    # No client has seen the hidden fields, so leaving them out cannot mean that they should be dropped.
    hidden = [name for name, old in stored.fields.items() if old.hidden and (name in excluded or not added_edited)]
    return parts | {name: matched.hidden_field(name) for name in hidden if name not in names.values()}


def _unwrapped(given: Any) -> Any:
    """Return input with each `_Kept` wrapper replaced by the stored value inside it."""
    if type(given) is dict:
        return {key: _unwrapped(item) for key, item in given.items()}
    if type(given) is list:
        return list(map(_unwrapped, given))
    if type(given) is _Kept:
        return given.value
    return given


def _has_kept_value(given: Any) -> bool:
    """Return whether any part of some input was taken from the stored tree."""
    if type(given) is dict:
        return any(map(_has_kept_value, given.values()))
    if type(given) is list:
        return any(map(_has_kept_value, given))
    return type(given) is _Kept


def _accepts_key(cls: type, key: str) -> bool:
    """Return whether a class uses an input key or has chosen to ignore it. Pydantic silently drops any other key."""
    if field_named(cls, key):
        return True
    if not issubclass(cls, BaseModel):
        return False
    reads_raw_input = any(mode != "after" for mode in model_validators(cls).values())
    expects_extras = cls.model_config.get("extra") in ("allow", "ignore")
    return reads_raw_input or expects_extras or key in cls.model_computed_fields or issubclass(cls, RootModel)
