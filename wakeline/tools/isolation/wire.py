"""What passes between a server and a worker. Each message follows its length."""

import io
import pickle
import struct
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from wakeline.entities.values.entity import Entity, Identity, identity_of, root_of, with_identity
from wakeline.errors import WakelineError

LENGTH = struct.Struct("!Q")
MAX_REPLY_BYTES = 64 * 2**20
HELD = "entity"
"""The tag of an encoded value that stands for the entity with some number."""

_Id = Annotated[str, Field(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")]


class EntityState(NamedTuple):
    """An entity as a tool left it. Those that it was given keep their numbers, and others get higher ones."""

    number: int
    type: str
    lineage_id: _Id
    ecs_id: _Id
    cloned_from: _Id | None
    fields: dict[str, Any]


class Reply(BaseModel):
    """How a call, or the loading of its module, ended."""

    ending: Literal["returned", "refused", "invalid", "failed", "raised", "unloadable"] = "returned"
    result: Any = None
    entities: list[EntityState] = []
    """Children before their parents."""
    text: Any = ""
    """A message to show, or else the traceback of an `exception`."""
    exception: Annotated[str, Field(pattern=r"^\w{1,100}$")] = "Exception"
    spent: bool = False
    """The worker is unfit for another call."""


class Call(NamedTuple):
    """What a worker is asked to do."""

    qualname: str
    classes: list[type]
    arguments: dict[str, Any]
    entities: list[Entity]
    """All that the arguments hold, by number."""


def dump_call(name: str, qualname: str, classes: list[type], arguments: Mapping[str, Any]) -> tuple[bytes, Call]:
    """A call as a message, and as the worker will read it."""
    entities: list[Entity] = []

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if Entity in type(value).__mro__:
                entities.append(value)
            return NotImplemented

    # One pickler remembers what it has written, so an object that is reached twice arrives as one.
    pickler = Pickler(message := io.BytesIO())
    for what, value in (*arguments.items(), ("a class in its signature", classes)):
        try:
            pickler.dump(value)
        except (pickle.PicklingError, TypeError, AttributeError):
            raise WakelineError(
                f"{name} is isolated, and {what} cannot be sent to another process. "
                "Give it plain data, of classes that are defined at the top level of a module"
            ) from None
    call = Call(qualname, classes, dict(arguments), entities)
    pickler.dump((call, [(root_of(each).lineage_id, root_of(each).ecs_id) for each in entities]))
    return message.getvalue(), call


def load_call(message: bytes) -> Call:
    """In a worker, the call that its server sent."""
    unpickler = pickle.Unpickler(stream := io.BytesIO(message))
    while stream.tell() < len(message):
        last = unpickler.load()
    call: Call = last[0]
    roots = {(each.lineage_id, each.ecs_id): each for each in call.entities}
    for entity, ids in zip(call.entities, last[1], strict=True):
        if ids not in roots:  # A tool that is given a child learns nothing of its root but the ids.
            roots[ids] = with_identity(Entity(), Identity(*ids))
        identity_of(entity).root = None if ids[0] == entity.lineage_id else roots[ids]
    return call
