"""`App`: what `wakeline serve` serves."""

import copy
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Self

from wakeline.agents.agent import bound
from wakeline.agents.env.conversation import Conversation
from wakeline.agents.model import LanguageModel
from wakeline.agents.step.drivers import DriverFactory
from wakeline.registry.registry import view_of
from wakeline.runtime.declaration import Declaration
from wakeline.server.embed.open_app import Wakeline, running
from wakeline.server.settings import read_settings
from wakeline.storage.store import Store

if TYPE_CHECKING:
    from wakeline.server.embed.mount import AsgiApp


class App(Declaration):
    """Entity types and the agents that work on them. Mistakes in either are raised here, before anything is served.

    Args:
        entities: The root types. Those inside them, and those that tools take or give, come along.
        agents: Each thread talks to a copy of one.
        tools: Tools for `toolInvoke` beside the agents' own.
        seed: An async function of `Entities` that fills a new database. It is committed once.
        state_saving: How thread state is saved, for agents that do not say. See `StateManager`.
        authenticate: An async function from a client's token to its `Principal`, or to None if it is not valid.
    """

    def with_driver(self, driver: DriverFactory) -> Self:
        """A copy whose agents all use this driver, such as `DeterministicDriver.playing(script)` in a test.

        So do their sub-agents. To give each agent its own replies, play a dict of scripts by name.
        """
        other = copy.copy(self)
        other.agents = {}
        for name, agent in self.agents.items():
            # Bound, and not just copied, so that a tool or hook that names the original agent still finds its turn.
            env = bound(agent, Conversation.new(view_of(agent.entities), name), LanguageModel(None)).env
            env.definition.driver, env.definition.imposes_driver = driver, True
            env.definition.check(name)
            other.agents[name] = env.agent
        return other

    def asgi(self, *, store: Store | None = None, **settings: Any) -> "AsgiApp":
        """The server as an ASGI application. `settings` are those of `wakeline serve`, such as `mongo_url=`."""
        from wakeline.server.embed.mount import AsgiApp

        return AsgiApp(self, read_settings(**settings), store)

    @asynccontextmanager
    async def open(self, *, store: Store | None = None, **settings: Any) -> AsyncIterator[Wakeline]:
        """The app at work with no server, for a job, a webhook or a test. It shares the database with any servers.

        It runs the turns of the threads that it steers, and leaves those that are unfinished at its end to a server.
        """
        async with (
            running(self, read_settings(**settings), store, sweeping=False) as runtime,
            Wakeline._on(runtime) as wakeline,
        ):
            yield wakeline
