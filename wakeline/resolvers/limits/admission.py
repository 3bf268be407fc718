"""The checks that every operation passes before it runs, on any transport: request rate, validity and size."""

import time
from collections.abc import Iterator

import graphql
from cachetools import LRUCache
from graphql import DocumentNode, GraphQLError, GraphQLSyntaxError
from strawberry.extensions import SchemaExtension

from wakeline.errors import LimitExceeded
from wakeline.limits import flag, limits, require_within
from wakeline.records.principal import Principal
from wakeline.resolvers.limits.estimate import measure

_MOST_DOCUMENTS = 256
_LONGEST_KEPT = 8_000
"""The length, in characters, of the longest query whose document is cached."""
_MOST_USERS = 100_000


class TooManyRequests(LimitExceeded):
    """A user has made more requests a second than the limit allows."""


class Admission:
    """The state that one schema's operations share: the documents known to be valid, and each user's request allowance.

    Strawberry calls this object to get the extension for each operation.
    """

    def __init__(self) -> None:
        self.valid: LRUCache[str, DocumentNode] = LRUCache(_MOST_DOCUMENTS)
        self._allowances: LRUCache[tuple[str, str], tuple[float, float]] = LRUCache(_MOST_USERS)
        """By tenant and user: how many requests were left, and when."""

    def __call__(self) -> SchemaExtension:
        return _AdmissionExtension(self)

    def count(self, principal: Principal) -> None:
        """Take one request from a user's allowance, or raise `TooManyRequests`.

        The allowance is a token bucket that holds a second's worth of requests, and at least one.
        """
        rate = limits().max_requests_per_second
        capacity = max(rate, 1)
        now = time.monotonic()
        user = principal.tenant, principal.user
        left, counted_at = self._allowances.get(user, (capacity, now))
        left = min(left + (now - counted_at) * rate, capacity)
        if left < 1:
            self._allowances[user] = left, now
            raise TooManyRequests(
                f"A user can make {rate:g} requests a second ({flag('max_requests_per_second')}). Slow down"
            )
        self._allowances[user] = left - 1, now


class _AdmissionExtension(SchemaExtension):
    """A Strawberry extension that parses, validates and measures one operation, in place of Strawberry."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._refusal: LimitExceeded | None = None
        self._known_valid = False
        self._client_named_operation = False

    def on_parse(self) -> Iterator[None]:
        context = self.execution_context
        # Once Strawberry has the document, `operation_name` falls back to the name of the first operation.
        self._client_named_operation = context.operation_name is not None
        try:
            if not context.context.principal.local:
                self._admission.count(context.context.principal)
            cached = self._admission.valid.get(context.query or "")
            self._known_valid = cached is not None
            context.graphql_document = cached or _parse(context.query or "")
        except LimitExceeded as error:
            # Strawberry has no way to refuse here, so a stand-in document goes on and is refused in validation.
            self._refusal = error
            context.graphql_document = _stand_in(context.operation_name)
        yield

    def on_validate(self) -> Iterator[None]:
        try:
            self.execution_context.pre_execution_errors = self._validate()
        except LimitExceeded as error:
            self.execution_context.pre_execution_errors = [GraphQLError(str(error), original_error=error)]
        yield

    def _validate(self) -> list[GraphQLError]:
        """Return the document's validation errors. Raise `LimitExceeded` if the operation is past a limit."""
        context = self.execution_context
        schema = context.schema._schema
        document = context.graphql_document
        assert document is not None
        if self._refusal:
            raise self._refusal
        try:
            if not self._known_valid and (errors := graphql.validate(schema, document, context.validation_rules)):
                return errors
            if not self._client_named_operation and graphql.get_operation_ast(document) is None:
                return [GraphQLError("This document has several operations. Name one as operationName")]
            size = measure(schema, document, context.operation_name, context.variables)
        except RecursionError:
            raise _too_deep() from None
        text = context.query or ""
        if not self._known_valid and len(text) <= _LONGEST_KEPT:
            self._admission.valid[text] = document
        require_within("max_query_depth", size.depth, "This query is {} deep", "Ask for the rest in another")
        require_within("max_query_aliases", size.aliases, "This query has {} aliases", "Split it up")
        require_within("max_answer_objects", size.objects, "The answer could have {} objects", "Ask for smaller pages")
        return []


def _parse(text: str) -> DocumentNode | None:
    """Parse a query, or raise `LimitExceeded`. Return None for a syntax error, which Strawberry then reports."""
    try:
        return graphql.parse(text, max_tokens=limits().max_query_tokens)
    except RecursionError:
        raise _too_deep() from None
    except GraphQLSyntaxError as error:
        # graphql-core gives these two errors no type or code. tests/resolvers/test_admission.py holds their wording.
        if "nested too deeply" in error.message:
            raise _too_deep() from None
        if "Parsing aborted" not in error.message:
            return None
    most = f"{limits().max_query_tokens:,} tokens ({flag('max_query_tokens')})"
    raise LimitExceeded(f"A query can have {most}. Send its data as variables")


def _too_deep() -> LimitExceeded:
    return LimitExceeded(f"A query can be {limits().max_query_depth} deep ({flag('max_query_depth')}). Flatten it")


def _stand_in(name: str | None) -> DocumentNode:
    """Return an empty query with the operation name that the client asked for."""
    operation = graphql.OperationDefinitionNode(
        operation=graphql.OperationType.QUERY,
        name=graphql.NameNode(value=name) if name else None,
        selection_set=graphql.SelectionSetNode(selections=()),
    )
    return DocumentNode(definitions=(operation,))
