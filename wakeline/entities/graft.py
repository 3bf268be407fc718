"""Plain JSON as an entity, keeping the lineages and exact values of the tree that it replaces."""

import base64
import binascii
import json
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, RootModel, SecretBytes, SecretStr

from wakeline.entities.annotations import class_of, declared_fields, field_named, inside, subclasses_among
from wakeline.entities.catalog import Catalog
from wakeline.entities.codec import MAX_DEPTH, Decoder, Misfit, too_deep
from wakeline.entities.entity import Entity, Identity, with_identity
from wakeline.entities.node import ABSENT, COLLECTIONS, Node, Value, entries, tag_of
from wakeline.entities.paths import Segment
from wakeline.entities.render import to_json
from wakeline.entities.scalars import MASK
from wakeline.entities.validation import brief, validated


def from_json(cls: type[Entity], data: Any, catalog: Catalog, replacing: Node | None = None) -> Entity:
    """A validated entity. Children of the tree that it is `replacing` are matched by dict key, then by equal data,
    then by position. Raises `Invalid`, also for a field that the class does not have."""
    grafter = _Grafter(catalog, fits=not (replacing and replacing.problem))
    if replacing and (stored := catalog.named(replacing.type)) and issubclass(stored, cls):
        cls = stored
    try:
        if not isinstance(data, dict):
            raise Misfit(f"expected an object, got {brief(data)}")
        old = replacing or ABSENT
        entity: Entity = validated(cls, grafter.fields(data, old, [cls], 0), strict=False)
    except Misfit as misfit:
        raise misfit.within(cls.__name__) from None
    except RecursionError:
        raise too_deep().within(cls.__name__) from None
    return entity if replacing is None else _in_place_of(replacing, entity)


def _in_place_of(node: Node, entity: Entity) -> Entity:
    return with_identity(entity, Identity(node.lineage_id, node.ecs_id, node))


def _text(data: Any) -> str:
    """JSON as text in which key order does not count, but 1, 1.0 and true differ."""
    return json.dumps(data, sort_keys=True, default=repr)


class _Grafter:
    def __init__(self, catalog: Catalog, *, fits: bool) -> None:
        self.catalog = catalog
        self.fits = fits
        """Whether the stored tree fits today's classes, so that its values can be kept as they are."""
        self.decoder = Decoder(catalog)

    def value(self, data: Any, old: Value, options: list[Any], depth: int) -> Any:
        """Input for validation in which whatever the JSON leaves as it was is the stored value itself."""
        if depth > 3 * MAX_DEPTH:
            raise too_deep()
        if old is not ABSENT and self.fits and _text(data) == _text(to_json(old, self.catalog)):
            return self.decoder.value(old)
        if isinstance(data, str):
            return bytes_or_text(data, options)
        if isinstance(data, list):
            olds = self.matches(data, old[1] if tag_of(old) in COLLECTIONS else [])
            return [self.part(at, item, olds[at], options, depth) for at, item in enumerate(data)]
        if not isinstance(data, dict):
            return data
        fields = self.fields(data, old, options, depth)
        if tag_of(old) == "dict":
            keys = {text: self.decoder.value(key) for (text, _), key in zip(entries(old), old[1], strict=True)}
            return {keys.get(key, key): item for key, item in fields.items()}
        if cls := self.class_of(old, data):
            try:
                model = validated(cls, fields, strict=False)
            except Misfit:
                # Another member of a union may fit. But the base of an undeclared subclass would drop its fields.
                if cls in options:
                    return fields
                raise
            return _in_place_of(old, model) if type(old) is Node else model
        return fields

    def class_of(self, old: Value, data: Mapping[str, Any]) -> type | None:
        """The class of a stored model, if the data could be of that class too."""
        name = old.type if type(old) is Node else old[1] if tag_of(old) == "model" else None
        cls = self.catalog.named(name) if name else None
        return cls if cls and not issubclass(cls, RootModel) and all(_takes(cls, key) for key in data) else None

    def fields(self, data: dict[str, Any], old: Value, options: list[Any], depth: int) -> dict[str, Any]:
        if own := self.class_of(old, data):
            options = [own, *options]
        olds = dict(entries(old.data if type(old) is Node else old))
        classes = [cls for cls in map(class_of, options) if cls is not type(None)]
        models = [cls for cls in classes if cls and declared_fields(cls) is not None]
        for key in data if models and len(models) == len(classes) else ():
            if not any(_takes(cls, key) for cls in models):
                known = ", ".join(dict.fromkeys(name for cls in models for name in declared_fields(cls) or ()))
                raise Misfit(f"there is no such field. The fields are: {known}", [key])
        computed = {name for cls in subclasses_among(models, BaseModel) for name in cls.model_computed_fields}
        given = {key: item for key, item in data.items() if key not in computed or key in olds}
        fields = {key: self.part(key, item, olds.get(key, ABSENT), options, depth) for key, item in given.items()}
        for name, field in own.model_fields.items() if own and issubclass(own, BaseModel) else ():
            if (
                field.exclude and name not in fields and name in olds
            ):  # No client has seen it, so none can have meant to drop it.
                fields[name] = self.decoder.value(olds[name])
        return fields

    def part(self, segment: Segment, data: Any, old: Value, options: list[Any], depth: int) -> Any:
        if old is ABSENT and not isinstance(data, str | list | dict):
            return data
        try:
            return self.value(data, old, inside(options, segment), depth + 1)
        except Misfit as misfit:
            raise misfit.at(segment) from None

    def matches(self, items: list[Any], olds: list[Value]) -> list[Value]:
        """The stored item that each of a list's items stands for, or `ABSENT`."""
        if not olds:
            return [ABSENT] * len(items)
        texts = [*map(_text, items)]
        found: list[int | None] = [None] * len(items)
        waiting: dict[str, deque[int]] = defaultdict(deque)
        for at, text in enumerate(_text(to_json(old, self.catalog)) for old in olds):
            if at < len(texts) and text == texts[at]:  # Of equal items, each keeps its own position if it can.
                found[at] = at
            else:
                waiting[text].append(at)
        for at, text in enumerate(texts):
            if found[at] is None and waiting.get(text):
                found[at] = waiting[text].popleft()
        free = set(range(len(olds))).difference(found)
        position = -1
        for at, match in enumerate(found):  # Position counts from the last match, as an insertion shifts the rest.
            if match is None and position + 1 in free:
                found[at] = match = position + 1
                free.remove(match)
            position = position if match is None else match
        return [ABSENT if match is None else olds[match] for match in found]


def _takes(cls: type, key: str) -> bool:
    """Whether validating this class makes use of a key, rather than silently dropping it."""
    if field_named(cls, key):
        return True
    if not issubclass(cls, BaseModel):
        return False
    reshapes = any(each.info.mode != "after" for each in cls.__pydantic_decorators__.model_validators.values())
    chosen = cls.model_config.get("extra") in ("allow", "ignore")
    return reshapes or chosen or key in cls.model_computed_fields or issubclass(cls, RootModel)


def bytes_or_text(text: str, options: list[Any]) -> str | bytes:
    """A JSON string as input for one of these types. Raises `Misfit`."""
    if text == MASK and str not in options and (SecretStr in options or SecretBytes in options):
        raise Misfit("this is the mask that hides a secret. Give the secret itself")
    if str in options or not (bytes in options or SecretBytes in options):
        return text
    try:
        return base64.b64decode(text.replace("-", "+").replace("_", "/"), validate=True)
    except (binascii.Error, ValueError):
        raise Misfit(f"expected bytes as base64, got {brief(text)}") from None
