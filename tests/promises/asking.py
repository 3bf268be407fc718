"""Running a release's queries on its app, with no server to take up unfinished turns meanwhile."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from functools import cache

from graphql import OperationType, get_operation_ast, parse, print_ast, separate_operations

from tests.serving import WAIT_SECONDS
from wakeline.records.principal import LOCAL


@cache
def _operations(text):
    return {
        name: (print_ast(each), get_operation_ast(each).operation is OperationType.SUBSCRIPTION)
        for name, each in separate_operations(parse(text)).items()
    }


async def results_of(wakeline, release, query, tenant, variables, count=1):
    """The data of a query or mutation as a list of one, or of the first `count` events of a subscription."""
    text, streams = _operations(release.queries)[query]
    principal = replace(LOCAL, tenant=tenant)
    async with asyncio.timeout(WAIT_SECONDS):
        if streams:
            async with aclosing(wakeline.subscribe(text, variables, principal=principal)) as events:
                results = [await anext(events) for _ in range(count)]
        else:
            results = [await wakeline.execute(text, variables, principal=principal)]
    assert not [error for result in results for error in result.errors], (query, variables, results)
    return [result.data for result in results]
