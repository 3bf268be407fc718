"""What every operation goes through before it runs, on any transport."""

import time
from collections import OrderedDict
from collections.abc import Iterator

import graphql
from graphql import DocumentNode, GraphQLError, GraphQLSyntaxError
from strawberry.extensions import SchemaExtension

from wakeline.errors import LimitExceeded
from wakeline.limits import flag, limits, require_within
from wakeline.records.principal import Principal
from wakeline.resolvers.limits.estimate import measure

_MOST_DOCUMENTS, _LONGEST_KEPT, _MOST_USERS = 256, 8_000, 100_000


class TooManyRequests(LimitExceeded):
    """A user has to slow down."""


class Admission:
    """What one schema's operations share: the documents that were found valid, and each user's allowance."""

    def __init__(self) -> None:
        self.valid: OrderedDict[str, DocumentNode] = OrderedDict()
        self._allowances: OrderedDict[tuple[str, str], tuple[float, float]] = OrderedDict()

    def __call__(self) -> SchemaExtension:
        return _AdmissionExtension(self)

    def keep(self, text: str, document: DocumentNode) -> None:
        """Remember a valid document."""
        if len(text) <= _LONGEST_KEPT:
            self.valid[text] = document
            self.valid.move_to_end(text)
            if len(self.valid) > _MOST_DOCUMENTS:
                self.valid.popitem(last=False)

    def count(self, principal: Principal) -> None:
        """Take a request out of a user's allowance, which holds a second's worth. Raises `TooManyRequests`."""
        rate, now, user = limits().max_requests_per_second, time.monotonic(), (principal.tenant, principal.user)
        left, at = self._allowances.pop(user, (max(rate, 1), now))
        left = min(left + (now - at) * rate, max(rate, 1))
        self._allowances[user] = left - (left >= 1), now
        if len(self._allowances) > _MOST_USERS:
            self._allowances.popitem(last=False)
        if left < 1:
            raise TooManyRequests(
                f"A user can make {rate:g} requests a second ({flag('max_requests_per_second')}). Slow down"
            )


class _AdmissionExtension(SchemaExtension):
    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._refusal: LimitExceeded | None = None
        self._known = self._named = False

    def on_parse(self) -> Iterator[None]:
        context = self.execution_context
        self._named = context.operation_name is not None  # Once it has the document, Strawberry names the first.
        try:
            if not context.context.principal.local:
                self._admission.count(context.context.principal)
            self._known = context.query in self._admission.valid
            context.graphql_document = self._admission.valid.get(context.query or "") or _parsed(context.query or "")
        except LimitExceeded as error:
            # Strawberry has no way to refuse here, so a stand-in goes on to be refused as invalid.
            self._refusal, context.graphql_document = error, _stand_in(context.operation_name)
        yield

    def on_validate(self) -> Iterator[None]:
        try:
            self.execution_context.pre_execution_errors = self._faults()
        except LimitExceeded as error:
            self.execution_context.pre_execution_errors = [GraphQLError(str(error), original_error=error)]
        yield

    def _faults(self) -> list[GraphQLError]:
        context = self.execution_context
        schema, document = context.schema._schema, context.graphql_document
        assert document is not None
        if self._refusal:
            raise self._refusal
        try:
            if not self._known and (errors := graphql.validate(schema, document, context.validation_rules)):
                return errors
            if not self._named and graphql.get_operation_ast(document) is None:
                return [GraphQLError("This document has several operations. Name one as operationName")]
            size = measure(schema, document, context.operation_name, context.variables)
        except RecursionError:
            raise _too_deep() from None
        self._admission.keep(context.query or "", document)
        require_within("max_query_depth", size.depth, "This query is {} deep", "Ask for the rest in another")
        require_within("max_query_aliases", size.aliases, "This query has {} aliases", "Split it up")
        require_within("max_answer_objects", size.objects, "The answer could have {} objects", "Ask for smaller pages")
        return []


def _parsed(text: str) -> DocumentNode | None:
    """None leaves a syntax error for Strawberry to find and report."""
    try:
        return graphql.parse(text, max_tokens=limits().max_query_tokens)
    except RecursionError:
        raise _too_deep() from None
    except GraphQLSyntaxError as error:
        if "nested too deeply" in error.message:
            raise _too_deep() from None
        if "Parsing aborted" not in error.message:
            return None
    most = f"{limits().max_query_tokens:,} tokens ({flag('max_query_tokens')})"
    raise LimitExceeded(f"A query can have {most}. Send its data as variables")


def _too_deep() -> LimitExceeded:
    return LimitExceeded(f"A query can be {limits().max_query_depth} deep ({flag('max_query_depth')}). Flatten it")


def _stand_in(name: str | None) -> DocumentNode:
    operation = graphql.OperationDefinitionNode(
        operation=graphql.OperationType.QUERY,
        name=graphql.NameNode(value=name) if name else None,
        selection_set=graphql.SelectionSetNode(selections=()),
    )
    return DocumentNode(definitions=(operation,))
