"""Building an app's GraphQL schema from the core's resolvers and the generated resolvers."""

import re
from functools import cache
from typing import Any

import strawberry
from graphql import GraphQLError
from strawberry.exceptions import MissingQueryError
from strawberry.schema.config import StrawberryConfig
from strawberry.schema.exceptions import CannotGetOperationTypeError, InvalidOperationTypeError
from strawberry.types.graphql import OperationType

from wakeline.errors import Invalid, WakelineError, masked
from wakeline.resolvers.entity_mutations import EntityMutations
from wakeline.resolvers.entity_queries import EntityQueries
from wakeline.resolvers.generated import RootTypes
from wakeline.resolvers.history_mutations import HistoryMutations
from wakeline.resolvers.limits.admission import Admission
from wakeline.resolvers.limits.answer_size import CountingExecutor
from wakeline.resolvers.subscriptions import Subscription
from wakeline.resolvers.thread_mutations import ThreadMutations
from wakeline.resolvers.thread_queries import ThreadQueries
from wakeline.resolvers.turn_mutations import TurnMutations
from wakeline.resolvers.usage_queries import UsageQueries
from wakeline.runtime.app_definition import AppDefinition
from wakeline.schema.decorators import object_type
from wakeline.schema.descriptions import add_descriptions
from wakeline.schema.events import EVENT_TYPES
from wakeline.schema.generated.scalars import FIELD_SCALARS
from wakeline.schema.scalars import SCALARS

_MOST_ERRORS = 100
_QUOTED_INPUT = re.compile(
    r"(?<=to be an object), found: |[,;]? [Ff]ound: [\[{]|(?<=non string value): |(?<=value): [\[{]"
    r"|(?<=Unexpected String) |(?<=, found String) "
)
"""The start of a value that GraphQL quotes: an object, a list, or what stands in place of an object or a string."""
_NO_OPERATION = MissingQueryError, CannotGetOperationTypeError, InvalidOperationTypeError
"""The errors by which streaming transports report that a request has no operation that can run."""


@object_type
class Query(EntityQueries, ThreadQueries, UsageQueries):
    """The queries. A lookup by an id that names nothing gives null."""


@object_type
class Mutation(EntityMutations, ThreadMutations, TurnMutations, HistoryMutations):
    """The mutations. A failure that the caller can act on is in the payload's errors."""


class _Schema(strawberry.Schema):
    """A Strawberry schema that gives every error a code and hides the details of unexpected errors."""

    async def execute(self, *args: Any, **options: Any) -> Any:
        """Run a query or a mutation. Refuse a subscription, which Strawberry would run as a query in a plain POST."""
        allowed = set(options.pop("allowed_operation_types", None) or OperationType) - {OperationType.SUBSCRIPTION}
        return await super().execute(*args, **{**options, "allowed_operation_types": allowed})

    def process_errors(self, errors: list[GraphQLError], execution_context: Any = None) -> None:
        """Give each error a code, and mask unexpected errors. Strawberry calls this on every transport."""
        del errors[_MOST_ERRORS:]
        for error in errors:
            cause: BaseException | None = error.original_error
            while isinstance(cause, GraphQLError):
                cause = cause.original_error
            if isinstance(cause, WakelineError):
                error.extensions = {"code": cause.code}
            elif cause is None or isinstance(cause, _NO_OPERATION) or _is_about_variables(error):
                error.message = _without_input(error.message)
                error.extensions = {"code": Invalid.code}
            elif "code" not in (error.extensions or {}):
                error.message = masked(cause, ".".join(map(str, error.path or ["the request"])))
                error.extensions = {"code": "INTERNAL"}


def _without_input(message: str) -> str:
    """Return GraphQL's message about a bad value without that value, if it could be a secret or hold one."""
    found = _QUOTED_INPUT.search(message)
    return message[: found.start()] if found else message


def _is_about_variables(error: GraphQLError) -> bool:
    return error.path is None and any(node.kind == "variable_definition" for node in error.nodes or ())


@cache
def _core() -> strawberry.Schema:
    """Build the part of the schema that every app has, only to learn which names are taken."""
    config = StrawberryConfig(scalar_map=SCALARS)
    return strawberry.Schema(Query, Mutation, Subscription, types=EVENT_TYPES.values(), config=config)


def build_schema(app: AppDefinition) -> strawberry.Schema:
    """Build the GraphQL schema of an app. Raise `DefinitionError` if generated names clash."""
    roots = RootTypes(app, _core())
    config = StrawberryConfig(scalar_map=SCALARS | FIELD_SCALARS)
    schema = _Schema(
        roots.query,
        roots.mutation,
        roots.subscription,
        types=[*EVENT_TYPES.values(), *roots.types],
        config=config,
        extensions=[Admission()],
        execution_context_class=CountingExecutor,
    )
    add_descriptions(schema)
    return schema
