"""Recognising copies of *small* values, such as `1` and `True`, for which Python has one object wherever they occur.

Identity says nothing about them, so what counts is which of them the running code has been given.
"""

import dis
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any, NamedTuple

from wakeline.entities.conversion.checks import codes_in
from wakeline.entities.conversion.runs import is_running
from wakeline.entities.conversion.values import fingerprint

AMBIGUOUS = (
    "this value may be a copy of one that is converted already, or else new input, and Python cannot tell which. "
    "Copy a field directly, as in `a.x = b.y`, or assign the input that it was converted from. "
    "Give a new number in another form, such as a float"
)
_LOADS_NAME = ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_NAME", "LOAD_GLOBAL")


class _Read(NamedTuple):
    """An instruction that has read a small value from a field, with the steps that the value has been through."""

    code: CodeType
    offset: int
    value: Any
    steps: frozenset[Any]


@dataclass
class SmallValues:
    """The small values that one tool call has met, or other code since its last commit. They go by fingerprint."""

    of_call: bool = True
    given: dict[Any, frozenset[Any]] = field(default_factory=dict)
    """The converted values in the call's arguments, with the steps that each has been through."""
    raw: frozenset[Any] = frozenset()
    """The values that the call has as input too: those that its caller sent, and those in the tool's code."""
    read: frozenset[tuple[Any, Any]] = frozenset()
    """Each value that was read from a field, with a step that it has been through."""
    last_read: _Read | None = None

    def add_given(self, values: Iterable[tuple[Any, frozenset[Any]]]) -> None:
        """Record converted values that the call gets, each with its steps."""
        for value, steps in values:
            self.given[fingerprint(value)] = self.given.get(fingerprint(value), frozenset()) | steps

    def steps_of(self, value: Any) -> frozenset[Any]:
        """Return the steps that a value has been through, if it is one of the call's converted arguments."""
        key = fingerprint(value)
        return frozenset() if key in self.raw else self.given.get(key, frozenset())

    def may_be_copy(self, value: Any, converter: Any) -> bool:
        """Return whether the code has met an equal output of a converter."""
        key = fingerprint(value)
        return converter in self.given.get(key, ()) or (key, converter) in self.read

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Run a block as part of the call that these values belong to."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


_CURRENT: ContextVar[SmallValues] = ContextVar("wakeline_small_values")


def small_values() -> SmallValues:
    """Return the small values that the running code has met."""
    return _CURRENT.get(None) or SmallValues(of_call=False)


def note_reads(values: list[tuple[Any, frozenset[Any]]], frame: FrameType | None) -> None:
    """Record small values that code has read: a field's items, or its own value if the reading `frame` is given."""
    if not values or is_running():  # What a validator reads does not reach the code that edits.
        return
    met = small_values()
    if not met.of_call:  # Other tasks may have inherited the object.
        _CURRENT.set(met := replace(met))
    met.read |= {(fingerprint(value), step) for value, steps in values for step in steps}
    if frame is not None:
        met.last_read = _Read(frame.f_code, frame.f_lasti, *values[0])


@lru_cache(maxsize=1024)
def only_writes(code: CodeType, offset: int) -> bool:
    """Return whether the instruction at an offset gets a container only to put something into it."""
    following = [each for each in dis.get_instructions(code) if each.offset > offset][:2]
    if following and following[0].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return following[0].argval in ("add", "append", "extend", "insert", "update")
    return [each.opname for each in following[1:]] == ["STORE_SUBSCR"]


def forget_reads() -> None:
    """Start afresh after a commit, unless a tool call is still running."""
    if not small_values().of_call:
        _CURRENT.set(SmallValues(of_call=False))


def steps_of_direct_copy(value: Any, frame: FrameType) -> frozenset[Any]:
    """Return the steps that a value has been through, if `frame` is assigning it straight from a field."""
    read = small_values().last_read
    if read is None or read.value is not value or read.code is not frame.f_code:
        return frozenset()
    between = [each.opname for each in dis.get_instructions(read.code) if read.offset < each.offset <= frame.f_lasti]
    names = [name for name in between if name != "EXTENDED_ARG"]
    if len(names) > 1 and names[0] in _LOADS_NAME and set(names[1:-1]) <= {"LOAD_ATTR"} and names[-1] == "STORE_ATTR":
        return read.steps
    return frozenset()


def literals_in(function: Callable[..., Any]) -> list[Any]:
    """Return the constants in a function's code, except for those that it only compares or calculates with."""
    code = getattr(function, "__code__", None)
    return [
        step.argval
        for each in (codes_in(code) if code else ())
        for step, following in pairwise(dis.get_instructions(each))
        if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and following.opname not in ("COMPARE_OP", "BINARY_OP")
    ]
