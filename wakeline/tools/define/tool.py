"""`@tool`: a typed function that a model may call."""

import inspect
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, update_wrapper
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, cast, overload

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from wakeline.entities.classes.annotations import classes_in, classes_within
from wakeline.entities.classes.catalog import Catalog, refuse_serialisers
from wakeline.entities.codec.aliases import has_ambiguous_names
from wakeline.entities.values.entity import Entity
from wakeline.errors import DefinitionError
from wakeline.tools.define import schemas
from wakeline.tools.define.conditions import Condition
from wakeline.tools.define.narrowing import Narrower
from wakeline.tools.injection import Parameter, Signature, UndefinedName
from wakeline.tools.isolation.isolated import Isolated

P = ParamSpec("P")
T = TypeVar("T")
ApprovalKind = Literal["call", "changes"]
Isolation = Literal["process", "sandbox"]
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class Options(TypedDict, total=False):
    """See `tool`."""

    name: str
    description: str
    idempotent: bool
    external: bool
    approval: ApprovalKind | None
    approval_when: Callable[..., Any]
    approver: str
    approval_timeout: float | None
    parallel: bool
    timeout: float | None
    isolation: Isolation | None
    memory_mb: int | None


@dataclass(frozen=True)
class Contract:
    """What a tool takes and gives."""

    signature: Signature
    arguments: type[BaseModel]
    result: TypeAdapter[Any]
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    approval_when: Condition | None
    validate: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    """Checks resolved arguments in place of `signature` and `arguments`, where the schema is not from Python."""


class Tool(Generic[P, T]):
    """A function with its schemas and options. Calling it directly calls the plain function."""

    def __init__(self, function: Callable[P, T], **options: Unpack[Options]) -> None:
        if not callable(function) or isinstance(function, type):
            raise DefinitionError(f"A tool must be a function, not {function!r}. Options go by name: @tool(name=...)")
        update_wrapper(self, function, updated=())
        self.function: Callable[P, T] = function
        self._options = options
        self.name: str = options.get("name") or str(getattr(function, "__name__", ""))
        summary, self._descriptions = schemas.split_docstring(_docstring_of(function))
        self.description: str | None = options.get("description", summary)
        self.idempotent: bool = options.get("idempotent", False)
        self.external: bool = bool(options.get("external", False))
        self.approval_when: Callable[..., Any] | None = options.get("approval_when")
        self.approval: ApprovalKind | None = options.get("approval", "call" if self.approval_when else None)
        self.approver: str | None = options.get("approver")
        self.approval_timeout: float | None = options.get("approval_timeout")
        self.parallel: bool = options.get("parallel", False)
        self.timeout: float | None = options.get("timeout", 60)
        self._results = Catalog(open=True)
        """The classes that its results have held, which need not be among the app's."""
        self.isolation: Isolation | None = options.get("isolation")
        memory_mb = options.get("memory_mb")
        isolated = self.isolation is not None or memory_mb is not None
        self._isolated = Isolated(self.name, function, self.isolation, memory_mb) if isolated else None
        self._check_options()
        with suppress(UndefinedName):  # A class further down the module is there by the time an agent takes the tool.
            _ = self._contract

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    def _with(self, options: Options) -> "Tool[P, T]":
        """This tool with some options replaced."""
        return type(self)(self.function, **(self._options | options))

    def _check_options(self) -> None:
        for unknown in self._options.keys() - Options.__annotations__.keys():
            raise DefinitionError(
                f"{self.name}: @tool has no option {unknown}. It has {', '.join(Options.__annotations__)}"
            )
        if not _NAME.fullmatch(self.name):
            raise DefinitionError(f'{self.name!r} cannot name a tool. Give one like @tool(name="add_stop"), in ASCII')
        if not isinstance(self.approver, str | None):
            raise DefinitionError(f'{self.name}: approver must be the name of a scope, as in approver="refunds"')
        for name, seconds in (("timeout", self.timeout), ("approval_timeout", self.approval_timeout)):
            if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < 1e10):
                raise DefinitionError(f"{self.name}: {name} must be a number of seconds above 0, or None for no limit")
        if self.approval not in (None, "call", "changes"):
            raise DefinitionError(f'{self.name}: approval must be "call" or "changes", not {self.approval!r}')
        if self.approval is None and (
            needless := [name for name in self._options if name.startswith(("approval_", "approver"))]
        ):
            raise DefinitionError(f'{self.name}: {needless[0]} needs approval="call" or approval="changes"')
        if self.approver is not None and not (isinstance(self.approver, str) and len(self.approver.split()) == 1):
            raise DefinitionError(f'{self.name}: approver must be one scope, such as "refunds", not {self.approver!r}')
        if self.external and self.approval == "changes":
            raise DefinitionError(
                f'{self.name} is external, so it cannot run before it is approved. Use approval="call"'
            )

    @cached_property
    def _contract(self) -> Contract:
        """Raises `DefinitionError` for a mistake in the function's signature."""
        signature = Signature(self.function)
        self._check_signature(signature)
        condition = Condition(self.name, self.approval_when, signature) if self.approval_when is not None else None
        try:
            arguments = schemas.arguments_model(self.name, signature.given, self._descriptions)
            result: TypeAdapter[Any] = TypeAdapter(signature.returns)
            takes, gives = schemas.input_schema(arguments), schemas.output_schema(result)
        except PydanticUserError as error:
            raise self._unfit(signature, error) from None
        for cls in classes_within(signature.returns):  # Now, and not once the tool has done its work.
            refuse_serialisers(cls)
        return Contract(signature, arguments, result, takes, gives, condition)

    def _check_signature(self, signature: Signature) -> None:
        for name, annotation, _ in signature.given:
            if annotation is inspect.Parameter.empty and name == "self":
                raise DefinitionError(f"{self.name} is a method. Make the tool from an object's: tool(it.{self.name})")
            if annotation is inspect.Parameter.empty:
                raise DefinitionError(f"{self.name}({name}) has no annotation. Give it a type, such as {name}: str")
            if Generator in classes_in(annotation):
                raise DefinitionError(f"{self.name}({name}): a model cannot give a generator. Take a list or Iterable")
        if signature.returns is inspect.Parameter.empty:
            raise DefinitionError(f"{self.name} has no return annotation. Give it one, such as -> None")
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise DefinitionError(f"{self.name} is a generator, and a tool has one result. Return a list")
        if self._isolated:
            self._isolated.check_signature(signature)
        signature.check_can_await()

    def _unfit(self, signature: Signature, error: PydanticUserError) -> DefinitionError:
        for parameter in signature.given:
            try:
                schemas.input_schema(schemas.arguments_model(self.name, [parameter], {}))
            except PydanticUserError:
                return DefinitionError(
                    f"{self.name}({parameter.name}): a model cannot give {_spelled(parameter)} as JSON. "
                    "Use a type that Pydantic can validate, or have it injected with = Context()"
                )
        cause = str(error).split(". ")[0]
        return DefinitionError(f"{self.name}: its result cannot be given as JSON ({cause}). Return a Pydantic type")

    @property
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of its arguments."""
        return self._contract.input_schema

    @property
    def output_schema(self) -> dict[str, Any]:
        """The JSON Schema of its result."""
        return self._contract.output_schema

    @cached_property
    def _has_entities(self) -> bool:
        return any(self._entity_types())

    def _entity_types(self) -> Iterator[type[Entity]]:
        """The entity classes that it takes or gives."""
        signature = self._contract.signature
        classes = classes_within(*(each.annotation for each in signature.given), signature.returns)
        return (cls for cls in classes if issubclass(cls, Entity))

    @cached_property
    def _taken(self) -> list[type]:
        """The classes in its arguments."""
        return classes_within(*(each.annotation for each in self._contract.signature.given))

    @cached_property
    def _takes_names(self) -> bool:
        """Whether a field can go by its name as well as its alias, with no doubt about which is meant."""
        return not any(map(has_ambiguous_names, self._taken))

    @cached_property
    def _narrowed(self) -> Narrower:
        return Narrower(self._contract.signature.returns, self._results)


def _docstring_of(function: Callable[..., Any]) -> str | None:
    """A partial that was not given one inherits that of its class, which says nothing of the tool."""
    is_bare = isinstance(function, partial) and "__doc__" not in vars(function)
    return _docstring_of(cast("partial[Any]", function).func) if is_bare else function.__doc__


def _spelled(parameter: Parameter) -> str:
    return getattr(parameter.annotation, "__name__", str(parameter.annotation))


@overload
def tool(function: Callable[P, T], /, **options: Unpack[Options]) -> Tool[P, T]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, T]], Tool[P, T]]: ...
def tool(function: Any = None, /, **options: Unpack[Options]) -> Any:
    """Make a function, sync or async, a tool. Its edits to the entities that it is given are committed when it returns.

    Args:
        name: What the model calls it, instead of the function's name.
        description: What the model reads about it, instead of the docstring.
        idempotent: It is safe to run again: after a crash, or when a root that it read changed before it committed.
        external: It acts outside the data. It is refused on a branch, and listed when its turn is reverted.
        approval: `"call"` waits for a person before it runs; `"changes"` runs it, and waits with its diff.
        approval_when: Ask only if this says so. It takes any of the tool's arguments by name, or all as `arguments`.
        approver: A scope. Only its holders may decide, and not the user whose turn made the call.
        approval_timeout: Seconds after which an approval expires, as a rejection.
        parallel: It may run beside its neighbours in a step.
        timeout: Seconds before the call fails; 60 unless given, and None for no limit.
        isolation: `"process"` runs it in a worker, where a hang or crash ends that call alone. `"sandbox"` also takes
            away the network and the server's files.
        memory_mb: The most memory that an isolated tool's worker may take, Python and its imports included.
    """
    if function is None:
        return lambda function: tool(function, **options)
    if isinstance(function, Tool):
        return function._with(options) if options else function
    return Tool(function, **options)
