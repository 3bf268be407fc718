"""Encoded values as JSON, for clients and models. Secrets are masked."""

import logging
from typing import Any

from pydantic import BaseModel, RootModel

from wakeline.entities.catalog import Catalog, plan_of
from wakeline.entities.codec import Decoder
from wakeline.entities.node import ABSENT, COLLECTIONS, Fields, Node, Value, key_text
from wakeline.entities.scalars import BY_TAG

logger = logging.getLogger("wakeline")
_logged: set[type] = set()


def to_json(value: Value, catalog: Catalog | None = None) -> Any:
    """A value as JSON. With a catalog, the classes' own serialisers and computed fields apply as in `model_dump`,
    and a field for which one raises is left out."""
    if type(value) is Node:
        return _model(value, value.type, value.data, None if value.problem else catalog)
    if type(value) is not list:
        return None if value is ABSENT else value
    tag = value[0]
    if scalar := BY_TAG.get(tag):
        return scalar.show(scalar.decode(value[1]))
    if tag in COLLECTIONS:
        return [to_json(item, catalog) for item in value[1]]
    if tag == "dict":
        return {key_text(key): to_json(item, catalog) for key, item in zip(value[1], value[2], strict=True)}
    return to_json(value[2]) if tag == "enum" else _model(value, value[1], value[2], catalog)


def _model(value: Value, name: str, fields: Fields, catalog: Catalog | None) -> Any:
    data = {field: item if type(item) is str else to_json(item, catalog) for field, item in fields.items()}
    if catalog is None or (cls := catalog.named(name)) is None:
        return data
    if BaseModel not in cls.__mro__:
        return list(data.values()) if issubclass(cls, tuple) else data
    serialised = plan_of(cls).serialised
    if cls.__pydantic_decorators__.model_serializers or (serialised and RootModel in cls.__mro__):
        dumped = _dump(value, cls, catalog)
        if dumped is ABSENT and cls.model_computed_fields:
            dumped = _dump(value, cls, catalog, exclude=set(cls.model_computed_fields))
        return {} if dumped is ABSENT else dumped  # There is no telling which fields the serialiser masks.
    if serialised:
        if (dumped := _dump(value, cls, catalog, include=set(serialised))) is ABSENT:
            singly = (_dump(value, cls, catalog, include={field}) for field in sorted(serialised))
            dumped = {field: item for each in singly if each is not ABSENT for field, item in each.items()}
        return {field: item for field, item in data.items() if field not in serialised or field in dumped} | dumped
    return data["root"] if RootModel in cls.__mro__ else data


def _dump(value: Value, cls: type, catalog: Catalog, **fields: set[str]) -> Any:
    """What Pydantic dumps, or `ABSENT` if the class's own code raises: stored data must stay readable, to be mended."""
    try:
        return Decoder(catalog).value(value).model_dump(mode="json", by_alias=False, **fields)
    except Exception:
        if cls not in _logged:
            _logged.add(cls)
            logger.exception(
                "A computed field or serialiser of %s raised. What it would show is left out. This is logged once",
                cls.__name__,
            )
        return ABSENT
