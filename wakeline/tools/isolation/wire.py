"""The messages that pass between a server and a worker. Each message is sent as its length, then its bytes."""

import io
import pickle
import struct
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from wakeline.entities.conversion.outputs import converters_of, note_output, portable_name, scalars_in
from wakeline.entities.conversion.small_values import SmallValues, small_values
from wakeline.entities.values.entity import Entity, Identity, identity_of, root_of, with_identity
from wakeline.errors import WakelineError

LENGTH = struct.Struct("!Q")
MAX_REPLY_BYTES = 64 * 2**20
ENTITY_TAG = "entity"
"""In a reply, the encoded value `[ENTITY_TAG, number]` stands for the entity whose `EntityState` has that number."""

_Id = Annotated[str, Field(pattern=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")]


class EntityState(NamedTuple):
    """An entity's ids and encoded fields after a tool has run in a worker."""

    number: int
    """The entity's index in `Call.entities`. An entity that the tool was not given gets a higher number."""
    type: str
    lineage_id: _Id
    ecs_id: _Id
    cloned_from: _Id | None
    fields: dict[str, Any]


class Reply(BaseModel):
    """A worker's report of how a call ended, or of how importing the tool's module ended."""

    ending: Literal["returned", "refused", "invalid", "failed", "raised", "unloadable"] = "returned"
    result: Any = None
    entities: list[EntityState] = []
    """The entities that the tool was given or made, with children before their parents."""
    text: Any = ""
    """An error message to show, or the traceback if the ending is "raised" or "unloadable"."""
    exception: Annotated[str, Field(pattern=r"^\w{1,100}$")] = "Exception"
    spent: bool = False
    """Whether the worker is unfit for another call."""


class Call(NamedTuple):
    """A request that a worker call one function of its module."""

    qualname: str
    classes: list[type]
    """The classes in the function's signature."""
    arguments: dict[str, Any]
    entities: list[Entity]
    """Every entity inside the arguments. A reply refers to an entity by its index in this list."""
    small_values: SmallValues


def dump_call(name: str, qualname: str, classes: list[type], arguments: Mapping[str, Any]) -> tuple[bytes, Call]:
    """Pickle a call for a worker, and return the message together with the `Call` that it holds.

    Raise a `WakelineError` that names the argument if one cannot be pickled.
    """
    entities: list[Entity] = []

    class EntityCollector(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if Entity in type(value).__mro__:
                entities.append(value)
            return NotImplemented

    # Each argument is pickled first on its own, to find its entities and to name it in an error. A pickler remembers
    # the objects that it has written, so an object that is reached twice still arrives as one object.
    message = io.BytesIO()
    pickler = EntityCollector(message)
    for label, value in (*arguments.items(), ("a class in its signature", classes)):
        try:
            pickler.dump(value)
        except (pickle.PicklingError, TypeError, AttributeError):
            raise WakelineError(
                f"{name} is isolated, and {label} cannot be sent to another process. "
                "Give it plain data, of classes that are defined at the top level of a module"
            ) from None
    met = small_values()
    given = {key: frozenset(map(portable_name, steps)) for key, steps in met.given.items()}
    call = Call(qualname, classes, dict(arguments), entities, SmallValues(given=given, raw=met.raw))
    root_ids = [(root.lineage_id, root.ecs_id) for root in map(root_of, entities)]
    outputs = enumerate(map(converters_of, scalars_in(call.arguments)))
    converters = {number: list(map(portable_name, each)) for number, each in outputs if each}
    pickler.dump((call, root_ids, converters))
    return message.getvalue(), call


def load_call(message: bytes) -> Call:
    """In a worker, unpickle the message that `dump_call` made, and link each entity to its root."""
    stream = io.BytesIO(message)
    unpickler = pickle.Unpickler(stream)
    while stream.tell() < len(message):  # The last pickle holds the call, and refers to objects in the earlier ones.
        last = unpickler.load()
    call: Call = last[0]
    root_ids, converters = last[1:]
    for number, scalar in enumerate(scalars_in(call.arguments) if converters else ()):
        if number in converters:
            note_output(scalar, converters[number])
    roots = {(each.lineage_id, each.ecs_id): each for each in call.entities}
    for entity, ids in zip(call.entities, root_ids, strict=True):
        if ids not in roots:  # A tool that is given a child learns nothing of its root but the ids.
            roots[ids] = with_identity(Entity(), Identity(*ids))
        is_root = ids[0] == entity.lineage_id
        identity_of(entity).root = None if is_root else roots[ids]
    return call
