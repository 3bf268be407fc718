"""The program of a worker process, which runs isolated tools one call at a time."""

import asyncio
import inspect
import json
import os
import pickle
import resource
import sys
import tempfile
import traceback
from collections.abc import Iterator, ValuesView
from contextlib import chdir, contextmanager, nullcontext
from contextvars import copy_context
from types import ModuleType
from typing import Any, BinaryIO

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Encoder
from wakeline.entities.codec.field_errors import FieldError, too_deep
from wakeline.entities.conversion.rules import rules_of
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.entity import Entity, identity_of
from wakeline.entities.values.node import Node
from wakeline.entities.values.pydantic_internals import model_values
from wakeline.errors import Invalid, ToolError, WakelineError
from wakeline.limits import limits
from wakeline.tools.isolation.running_call import running_call
from wakeline.tools.isolation.sandbox import SCRATCH
from wakeline.tools.isolation.source import function_in
from wakeline.tools.isolation.supervisor import adopt_orphans, has_children
from wakeline.tools.isolation.wire import ENTITY_TAG, LENGTH, Call, EntityState, Reply, load_call

_LEFT_A_PROCESS = "The tool left a process running, so no entity changed. It must wait for those that it starts."


def main(calls_fd: int, replies_fd: int) -> None:
    """Load the module that the first message names, then answer calls until the server stops this process."""
    for fd in (calls_fd, replies_fd):
        os.set_inheritable(fd, False)
    with open(calls_fd, "rb") as calls, open(replies_fd, "wb") as replies:
        kind, server_path = pickle.loads(_receive(calls))
        sys.path[:] = server_path
        sys.argv[:] = [kind.source.file]
        adopt_orphans()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        try:
            if kind.memory_mb:  # RLIMIT_AS would count address space that threads only reserve.
                most_bytes = kind.memory_mb * 2**20
                resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))
            module = kind.source.load()
        except BaseException as error:
            _send(replies, _unloadable_reply(error))
            return
        _send(replies, Reply())
        pid = os.getpid()
        runner = asyncio.Runner()
        while True:
            message = _receive(calls)
            with _scratch_folder() if kind.sandbox else nullcontext():
                reply = _answer(message, module, runner)
                if os.getpid() != pid:  # The tool forked, and this is the child, which must not answer too.
                    os._exit(0)
            if has_children():
                if reply.ending == "returned":
                    reply = Reply(ending="failed", text=_LEFT_A_PROCESS)
                reply.spent = True
            _send(replies, reply)
            del message, reply  # They would count against the next call's memory.


def _receive(calls: BinaryIO) -> bytes:
    """Return the server's next message. Exit if the server has closed the pipe."""
    header = calls.read(LENGTH.size)
    if not header:
        os._exit(0)
    (size,) = LENGTH.unpack(header)
    return calls.read(size)


def _send(replies: BinaryIO, reply: Reply) -> None:
    def entity_number(placeholder: Node) -> list[Any]:
        return [ENTITY_TAG, int(placeholder.lineage_id)]

    data = json.dumps(vars(reply), separators=(",", ":"), default=entity_number).encode()
    replies.writelines([LENGTH.pack(len(data)), data])
    replies.flush()


@contextmanager
def _scratch_folder() -> Iterator[None]:
    """Give one sandboxed call an empty working directory, and delete the directory afterwards."""
    with tempfile.TemporaryDirectory(dir=SCRATCH, ignore_cleanup_errors=True) as folder, chdir(folder):
        yield


def _answer(message: bytes, module: ModuleType, runner: asyncio.Runner) -> Reply:
    """Run the call in a message, and return the reply that reports its result or its error."""
    try:
        call = load_call(message)
        function = function_in(module, call.qualname)
        if function is None:
            raise ImportError(f"{module.__file__} does not define {call.qualname} when it is imported")
    except Exception as error:
        return _unloadable_reply(error)
    try:
        with running_call(), call.small_values.in_use():
            result = function(**call.arguments)
            if inspect.isawaitable(result):  # Every call uses the same loop, to which a module's clients may be bound.
                result = runner.run(_as_coroutine(result), context=copy_context())
            if isinstance(result, Iterator | ValuesView):
                result = list(result)
        with call.small_values.in_use():
            return _result_reply(call, result)
    except ToolError as error:
        return Reply(ending="refused", text=str(error))
    except Invalid as error:
        return Reply(ending="invalid", text=str(error))
    except WakelineError as error:
        return Reply(ending="failed", text=str(error))
    except MemoryError:
        pass  # The reply is built below, because leaving this block frees the memory that the tool held.
    except BaseException as error:
        return _exception_reply(error)
    return Reply(ending="failed", text="The tool ran out of memory. No entity changed.", spent=True)


async def _as_coroutine(awaitable: Any) -> Any:
    return await awaitable


def _exception_reply(error: BaseException) -> Reply:
    text = "".join(traceback.format_exception(error))
    return Reply.model_construct(ending="raised", exception=type(error).__name__, text=text)


def _unloadable_reply(error: BaseException) -> Reply:
    return _exception_reply(error).model_copy(update={"ending": "unloadable", "spent": True})


def _result_reply(call: Call, result: Any) -> Reply:
    """Return a reply with the tool's result, and the state of every entity inside the result or the arguments."""
    numbers = {id(entity): number for number, entity in enumerate(call.entities)}
    states: dict[int, EntityState] = {}
    ancestors: list[int] = []
    kept_alive: list[Entity] = []  # An `id()` is unique only while its object lives.

    def record_state(entity: Entity) -> Node:
        """Add an entity to `states`, and return a placeholder node that carries the entity's number."""
        entity = converter.original_of(entity)
        number = numbers.setdefault(id(entity), len(numbers))
        if number in ancestors:
            raise FieldError(f"this {type(entity).__name__} holds itself. Link to it with a Ref field instead")
        if len(ancestors) >= limits().max_nesting:
            raise too_deep()
        if number not in states:
            kept_alive.append(entity)
            ancestors.append(number)
            name = encoder.name_of(type(entity))
            converted = entity
            if rules_of(type(entity)).converted_fields:  # Only this process knows which of the values are new.
                converted = converter.converted(entity)
            fields = encoder.fields(model_values(converted))
            ancestors.pop()
            source = identity_of(entity).source
            cloned_from = source.origin.ecs_id if source and source.origin else None
            states[number] = EntityState(number, name, entity.lineage_id, entity.ecs_id, cloned_from, fields)
        return Node("", str(number), {})

    def encode(value: Any, label: str) -> Any:
        try:
            return encoder.value(value)
        except FieldError as field_error:
            raise field_error.within(label) from None

    catalog = Catalog(call.classes, open=True)
    converter = TreeEncoder(catalog)
    encoder = Encoder(catalog, record_state)
    for entity in call.entities:  # A parent's validator may edit a child, so no state is recorded before it has run.
        if rules_of(type(entity)).has_whole_model_code:
            converter.node(entity)
    for entity in call.entities:
        encode(entity, type(entity).__name__)
    encoded = encode(result, "The result")
    return Reply.model_construct(result=encoded, entities=list(states.values()))
