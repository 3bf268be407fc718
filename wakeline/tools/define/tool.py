"""`@tool`, which makes a typed function into a `Tool` that a model may call."""

import inspect
import re
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, update_wrapper
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from wakeline.entities.classes.annotations import classes_in, classes_within
from wakeline.entities.classes.catalog import refuse_serialisers
from wakeline.entities.classes.secret_fields import holds_secrets
from wakeline.entities.codec.aliases import has_ambiguous_names
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.conversion.rules import Rules
from wakeline.entities.values.entity import Entity
from wakeline.errors import DefinitionError
from wakeline.tools.define import schemas
from wakeline.tools.define.conditions import Condition
from wakeline.tools.define.track_record import track_record_of
from wakeline.tools.injection import Parameter, Signature, UndefinedName
from wakeline.tools.isolation.isolated import Isolated

P = ParamSpec("P")
T = TypeVar("T")
ApprovalKind = Literal["call", "changes"]
Isolation = Literal["process", "sandbox"]
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class Options(TypedDict, total=False):
    """The keyword options of `@tool`, whose docstring explains each."""

    name: str
    description: str
    idempotent: bool
    external: bool
    read_only: bool
    merge: bool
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
    """The validators and JSON Schemas of a tool's arguments and result, which are worked out once per tool."""

    signature: Signature
    arguments: type[BaseModel]
    result: TypeAdapter[Any]
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    approval_when: Condition | None
    validate: Callable[[dict[str, Any], Visibility], dict[str, Any]] | None = None
    """Validates resolved arguments in place of `signature` and `arguments`, if the schema came from an MCP server."""

    @property
    def injects(self) -> bool:
        """Whether the tool or its `approval_when` has a `Context()` parameter."""
        return bool(self.signature.injected or (self.approval_when and self.approval_when.signature))

    def check_injectable(self, available: Collection[type]) -> None:
        """Raise `DefinitionError` if the tool or its `approval_when` asks for a type that is not `available`."""
        self.signature.check(available)
        if self.approval_when and self.approval_when.signature:
            self.approval_when.signature.check(available)

    @cached_property
    def argument_rules(self) -> Rules:
        """The validators in the annotations of the parameters."""
        return Rules(self.arguments, TypeAdapter(self.arguments).core_schema)

    @cached_property
    def result_rules(self) -> Rules:
        """The validators in the return annotation."""
        return Rules(object, self.result.core_schema)


@dataclass(frozen=True, slots=True)
class Noted:
    """A function's result, with a remark that the model is shown before it. Only MCP tools return this."""

    result: Any
    note: str


class Tool(Generic[P, T]):
    """A function that a model may call, with its schemas and options. Calling a `Tool` runs the plain function."""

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
        self.read_only: bool = bool(options.get("read_only", False))
        self.merge: bool = bool(options.get("merge", False))
        self._record = track_record_of(function)
        self.external: bool = bool(options.get("external", False))
        self.approval_when: Callable[..., Any] | None = options.get("approval_when")
        self.approval: ApprovalKind | None = options.get("approval", "call" if self.approval_when else None)
        self.approver: str | None = options.get("approver")
        self.approval_timeout: float | None = options.get("approval_timeout")
        self.parallel: bool = options.get("parallel", False)
        self.timeout: float | None = options.get("timeout", 60)
        self.isolation: Isolation | None = options.get("isolation")
        self._isolated: Isolated | None = None
        memory_mb = options.get("memory_mb")
        if self.isolation is not None or memory_mb is not None:
            self._isolated = Isolated(self.name, function, self.isolation, memory_mb)
        self._check_options()
        # Report mistakes in the signature now. But an annotation may name a class further down the module, which will
        # exist by the time that an agent takes the tool.
        with suppress(UndefinedName):
            _ = self._contract

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    def _with(self, options: Options) -> "Tool[P, T]":
        """Return a new tool for the same function, in which `options` override this tool's options."""
        return type(self)(self.function, **(self._options | options))

    def _check_options(self) -> None:
        unknown = [name for name in self._options if name not in Options.__annotations__]
        if unknown:
            raise DefinitionError(
                f"{self.name}: @tool has no option {unknown[0]}. It has {', '.join(Options.__annotations__)}"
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
        approval_options = [name for name in self._options if name.startswith(("approval_", "approver"))]
        if approval_options and self.approval is None:
            raise DefinitionError(f'{self.name}: {approval_options[0]} needs approval="call" or approval="changes"')
        if self.approver is not None and len(self.approver.split()) != 1:
            raise DefinitionError(f'{self.name}: approver must be one scope, such as "refunds", not {self.approver!r}')
        if self.read_only and (self.merge or self.approval == "changes"):
            option = "merge=True" if self.merge else 'approval="changes"'
            raise DefinitionError(f"{self.name} is read_only, so it has no edits for {option}. Drop one of the two")
        if self.external and self.approval == "changes":
            raise DefinitionError(
                f'{self.name} is external, so it cannot run before it is approved. Use approval="call"'
            )

    @cached_property
    def _contract(self) -> Contract:
        """The tool's validators and schemas. Reading this raises `DefinitionError` for a mistake in the signature."""
        signature = Signature(self.function)
        self._check_signature(signature)
        condition = None
        if self.approval_when is not None:
            condition = Condition(self.name, self.approval_when, signature)
        try:
            arguments = schemas.arguments_model(self.name, signature.given, self._descriptions)
            result: TypeAdapter[Any] = TypeAdapter(signature.returns)
            input_schema = schemas.input_schema(arguments)
            output_schema = schemas.output_schema(result)
        except PydanticUserError as error:
            raise self._schema_error(signature, error) from None
        for cls in classes_within(signature.returns):  # Fail now, and not after the tool has done its work.
            refuse_serialisers(cls)
        return Contract(signature, arguments, result, input_schema, output_schema, condition)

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

    def _schema_error(self, signature: Signature, error: PydanticUserError) -> DefinitionError:
        """Return an error that names the parameter for which Pydantic has no JSON Schema, or else blames the result."""
        for parameter in signature.given:
            try:
                schemas.input_schema(schemas.arguments_model(self.name, [parameter], {}))
            except PydanticUserError:
                return DefinitionError(
                    f"{self.name}({parameter.name}): a model cannot give {_type_name(parameter)} as JSON. "
                    "Use a type that Pydantic can validate, or have it injected with = Context()"
                )
        cause = str(error).split(". ")[0]
        return DefinitionError(f"{self.name}: its result cannot be given as JSON ({cause}). Return a Pydantic type")

    @property
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of the tool's arguments."""
        return self._contract.input_schema

    @property
    def output_schema(self) -> dict[str, Any]:
        """The JSON Schema of the tool's result."""
        return self._contract.output_schema

    @property
    def _has_effect(self) -> bool:
        """Whether a call may do something outside the data that its edits are to record, such as a payment."""
        return self.external and not self.read_only

    @property
    def _merges(self) -> bool:
        """Whether `merge=True` is in force. An external tool's edits merge anyway, and its checks must still hold."""
        return self.merge and not self.external

    @cached_property
    def _has_entities(self) -> bool:
        return any(self._entity_types())

    def _entity_types(self) -> Iterator[type[Entity]]:
        """Return the entity classes in the annotations of the tool's arguments and result."""
        signature = self._contract.signature
        classes = classes_within(*(each.annotation for each in signature.given), signature.returns)
        return (cls for cls in classes if issubclass(cls, Entity))

    @cached_property
    def _argument_classes(self) -> list[type]:
        """The classes in the annotations of the tool's arguments, including classes nested in models."""
        return classes_within(*(each.annotation for each in self._contract.signature.given))

    @cached_property
    def _secret_parameters(self) -> list[str]:
        """The names of the arguments that are secrets, or can hold one outside any entity."""
        return [each.name for each in self._contract.signature.given if holds_secrets(each.annotation)]

    @cached_property
    def _accepts_field_names(self) -> bool:
        """Whether arguments may use a field's name as well as its alias: true unless an alias names another field."""
        return not any(map(has_ambiguous_names, self._argument_classes))


def _docstring_of(function: Callable[..., Any]) -> str | None:
    """Return a function's docstring. For a `partial` that has none of its own, return the wrapped function's."""
    while isinstance(function, partial) and "__doc__" not in vars(function):
        function = function.func
    return function.__doc__


def _type_name(parameter: Parameter) -> str:
    return getattr(parameter.annotation, "__name__", str(parameter.annotation))


@overload
def tool(function: Callable[P, T], /, **options: Unpack[Options]) -> Tool[P, T]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, T]], Tool[P, T]]: ...
def tool(function: Any = None, /, **options: Unpack[Options]) -> Any:
    """Make a sync or async function into a tool. Its edits to the entities it receives are committed when it returns.

    Args:
        name: The name by which the model calls the tool. The default is the function's name.
        description: The text that the model reads about the tool. The default is the function's docstring.
        idempotent: The tool is safe to run again: after a crash, or when a root that it read changed before its commit.
        external: The tool acts outside the data. It is refused on a branch, and listed when its turn is reverted.
        read_only: The tool never edits entities, and an edit fails its call. Its calls never wait for other calls.
        merge: The tool's edits do not depend on what it read. They are merged field by field with any change since,
            also after an approval.
        approval: `"call"` waits for a person before the tool runs. `"changes"` runs the tool, then waits for a person
            to approve the diff. Such a tool must have no outside effects, since it runs again if the data changes.
        approval_when: A function that says whether a call needs approval. It takes any of the tool's arguments by
            name, or all of them as `arguments`, and `Context()` parameters. For `"changes"` it is asked before and
            after the run, and either answer asks.
        approver: The scope that a person needs to decide the approval. The user whose turn made the call may not.
        approval_timeout: Seconds after which an undecided approval expires, which counts as a rejection.
        parallel: The tool may run at the same time as the neighbouring calls in a step.
        timeout: Seconds before the call fails; 60 unless given, and None for no limit.
        isolation: `"process"` runs the tool in a worker process, where a hang or crash ends that call alone.
            `"sandbox"` also takes away the network and the server's files.
        memory_mb: The most memory that an isolated tool's worker may take, Python and its imports included.
    """
    if function is None:
        return lambda function: tool(function, **options)
    if not isinstance(function, Tool):
        return Tool(function, **options)
    if options:
        return function._with(options)
    return function
