"""Servers without HTTP in this process, each on a store that a test can interfere with."""

from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace

from wakeline import LanguageModel
from wakeline.records.principal import LOCAL
from wakeline.runtime.runtime import Runtime
from wakeline.runtime.verify import Verifier


class Wrapped:
    """Passes everything on to a store, except what a subclass overrides."""

    def __init__(self, store):
        self.store = store

    def __getattr__(self, name):
        return getattr(self.store, name)


@asynccontextmanager
async def running(app, store, tenant, lease_seconds):
    """A runtime that ends as if it were killed."""
    runtime = Runtime(app, store, LanguageModel(None), lease_seconds, replace(LOCAL, tenant=tenant))
    async with runtime.running():
        try:
            yield runtime
        finally:
            await runtime.scheduler.stop(0)


async def thread_log_of(runtime, thread_id):
    return (await runtime.hub.thread_logs(runtime.local.tenant, [thread_id]))[thread_id]


async def problems_of(runtime):
    """What `wakeline verify` would say."""
    return [each async for each in Verifier(runtime.view(runtime.local), runtime.app.agents, Counter()).problems()]
