"""Remembers which types a tool's function has been seen to edit, which decides where its later calls wait."""

import inspect
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary


class TrackRecord:
    """The root types that a function's calls have edited or collided on."""

    def __init__(self) -> None:
        self.types: set[str] | None = None
        """None until a call has run to its end."""

    def add(self, types: set[str]) -> None:
        """Note the types of one more call, which may have none."""
        self.types = (self.types or set()) | types


_records: WeakKeyDictionary[Callable[..., Any], TrackRecord] = WeakKeyDictionary()


def track_record_of(function: Callable[..., Any]) -> TrackRecord:
    """Return a function's record. Its tools share it, since each agent and each `invoke` may make a new tool of it."""
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return TrackRecord()
    return _records.setdefault(function, TrackRecord())
