"""The state of one guarded validation, which the guards in its schema share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from wakeline.entities.conversion.values import Mark


class Origin(Enum):
    """Where the values that differ from their baselines come from."""

    PYTHON = auto()
    """Code has set them. They are converted, except that `Json[...]` and `Base64` types are given decoded."""
    JSON = auto()
    """A client has sent them. They are converted."""
    MERGE = auto()
    """They combine values that were valid. They are checked."""
    WORKER = auto()
    """Another process has converted them. They are checked."""
    OLD_CLASS = auto()
    """They were stored under another form of the class, so they have no baselines. They are fitted and checked."""


@dataclass(slots=True)
class Run:
    """One validation in progress."""

    origin: Origin
    baseline: Any = Mark.NONE
    """The baseline of the value that is being validated at this moment."""
    model_baseline: Any = Mark.NONE
    """The baseline of the model whose field is being validated."""
    members: dict[str, Iterator[Any]] = field(default_factory=dict)
    """The baselines of the items, keys or values that the innermost container has yet to validate."""
    refusals: int = 0
    """How many times a validator has refused a settled value because of something else that has changed."""
    assigned_to: Any = None
    """The object that is being assigned to, for a class with `validate_assignment`."""
    of_arguments: bool = False
    """Whether the values are a tool's, among which may be some that references have named."""
    foreign: tuple[type, ...] = ()
    """The classes that are stored as their JSON."""

    @property
    def may_have_copies(self) -> bool:
        """Whether a small value may be a copy, which it cannot be in a client's JSON."""
        return self.origin is Origin.PYTHON or self.of_arguments

    def against(self, baseline: Any, validate: Callable[[Any], Any], value: Any) -> Any:
        """Validate a value against another baseline than the current."""
        outer, self.baseline = self.baseline, baseline
        try:
            return validate(value)
        finally:
            self.baseline = outer


_RUN: ContextVar[Run] = ContextVar("wakeline_validation")


def current_run() -> Run:
    """Return the validation in progress. An `Iterable` is validated as it is read, which may be after that ended."""
    return _RUN.get(None) or Run(Origin.JSON)


def is_running() -> bool:
    """Return whether a guarded validation is in progress."""
    return _RUN.get(None) is not None


@contextmanager
def running(origin: Origin, baselines: Mapping[str, Any] | None, **settings: Any) -> Iterator[None]:
    """Let a guarded validator be called, for a model whose fields have these baselines."""
    token = _RUN.set(Run(origin, baselines or Mark.NONE, **settings))
    try:
        yield
    finally:
        _RUN.reset(token)
