"""The process that runs tools, one call at a time."""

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
from types import ModuleType
from typing import Any, BinaryIO

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import Encoder, FieldError, too_deep
from wakeline.entities.values.entity import Entity, identity_of, model_values
from wakeline.entities.values.node import Node
from wakeline.errors import Invalid, ToolError, WakelineError
from wakeline.limits import limits
from wakeline.tools.isolation.sandbox import SCRATCH
from wakeline.tools.isolation.source import function_in
from wakeline.tools.isolation.supervisor import adopt_orphans, has_children
from wakeline.tools.isolation.wire import HELD, LENGTH, Call, EntityState, Reply, load_call


def main(calls_fd: int, replies_fd: int) -> None:
    """Load the module that the first message names, then answer calls until the server stops this process."""
    for fd in (calls_fd, replies_fd):
        os.set_inheritable(fd, False)
    with open(calls_fd, "rb") as calls, open(replies_fd, "wb") as replies:
        kind, sys.path[:] = pickle.loads(_receive(calls))
        sys.argv[:] = [kind.source.file]
        adopt_orphans()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        try:
            if kind.memory_mb:  # RLIMIT_AS would count address space that threads only reserve.
                resource.setrlimit(resource.RLIMIT_DATA, (kind.memory_mb * 2**20,) * 2)
            module = kind.source.load()
        except BaseException as error:
            return _send(replies, _unloadable(error))
        _send(replies, Reply())
        pid, runner = os.getpid(), asyncio.Runner()
        while True:
            message = _receive(calls)
            with _scratch_folder() if kind.sandbox else nullcontext():
                reply = _answer(message, module, runner)
                if os.getpid() != pid:  # A fork of the tool's, which must not answer too.
                    os._exit(0)
            if has_children():
                left = "The tool left a process running, so no entity changed. It must wait for those that it starts."
                reply = Reply(ending="failed", text=left) if reply.ending == "returned" else reply
                reply.spent = True
            _send(replies, reply)
            del message, reply  # They would count against the next call's memory.


def _receive(calls: BinaryIO) -> bytes:
    if not (header := calls.read(LENGTH.size)):
        os._exit(0)
    return calls.read(*LENGTH.unpack(header))


def _send(replies: BinaryIO, reply: Reply) -> None:
    data = json.dumps(vars(reply), separators=(",", ":"), default=lambda node: [HELD, int(node.lineage_id)]).encode()
    replies.writelines([LENGTH.pack(len(data)), data])
    replies.flush()


@contextmanager
def _scratch_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory(dir=SCRATCH, ignore_cleanup_errors=True) as folder, chdir(folder):
        yield


def _answer(message: bytes, module: ModuleType, runner: asyncio.Runner) -> Reply:
    try:
        call = load_call(message)
        if (function := function_in(module, call.qualname)) is None:
            raise ImportError(f"{module.__file__} does not define {call.qualname} when it is imported")
    except Exception as error:
        return _unloadable(error)
    try:
        result = function(**call.arguments)
        if inspect.isawaitable(result):  # Always on one loop, to which a module's clients may be bound.
            result = runner.run(_awaited(result))
        return _returned(call, list(result) if isinstance(result, Iterator | ValuesView) else result)
    except ToolError as error:
        return Reply(ending="refused", text=str(error))
    except WakelineError as error:
        return Reply(ending="invalid" if isinstance(error, Invalid) else "failed", text=str(error))
    except MemoryError:
        pass  # Leaving this block frees what the tool held.
    except BaseException as error:
        return _raised(error)
    return Reply(ending="failed", text="The tool ran out of memory. No entity changed.", spent=True)


async def _awaited(awaitable: Any) -> Any:
    return await awaitable


def _raised(error: BaseException) -> Reply:
    text = "".join(traceback.format_exception(error))
    return Reply.model_construct(ending="raised", exception=type(error).__name__, text=text)


def _unloadable(error: BaseException) -> Reply:
    return _raised(error).model_copy(update={"ending": "unloadable", "spent": True})


def _returned(call: Call, result: Any) -> Reply:
    """The result, with the state of every entity that the tool was given or that can be reached from those."""
    numbers = {id(entity): number for number, entity in enumerate(call.entities)}
    states: dict[int, EntityState] = {}
    holders: list[int] = []
    seen = []  # An id is only unique while its object lives.

    def child(entity: Entity) -> Node:
        number = numbers.setdefault(id(entity), len(numbers))
        if number in holders:
            raise FieldError(f"this {type(entity).__name__} holds itself. Link to it with a Ref field instead")
        if len(holders) >= limits().max_nesting:
            raise too_deep()
        if number not in states:
            seen.append(entity)
            holders.append(number)
            name, fields = encoder.name_of(type(entity)), encoder.fields(model_values(entity))
            holders.pop()
            source = identity_of(entity).source
            original = source.origin.ecs_id if source and source.origin else None
            states[number] = EntityState(number, name, entity.lineage_id, entity.ecs_id, original, fields)
        return Node("", str(number), {})

    encoder = Encoder(Catalog(call.classes, open=True), child)
    for where, value in (*((type(each).__name__, each) for each in call.entities), ("The result", result)):
        try:
            encoded = encoder.value(value)
        except FieldError as field_error:
            raise field_error.within(where) from None
    return Reply.model_construct(result=encoded, entities=list(states.values()))
