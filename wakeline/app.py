"""`App`, the object that `wakeline serve` serves."""

import copy
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Self

from wakeline.agents.copies import bind_copy
from wakeline.agents.env.conversation import Conversation
from wakeline.agents.model.language_model import LanguageModel
from wakeline.agents.step.drivers import DriverFactory
from wakeline.registry.registry import view_of
from wakeline.runtime.app_definition import AppDefinition
from wakeline.server.embed.open_app import Wakeline, running
from wakeline.server.settings import read_settings
from wakeline.storage.store import Store

if TYPE_CHECKING:
    from wakeline.server.embed.mount import AsgiApp


class App(AppDefinition):
    """An application: entity types and the agents that work on them.

    A mistake in declaring either is raised here, before anything is served.

    Args:
        entities: The root entity types. The types inside them, and the types that tools take or return, are included.
        agents: The agents. Each thread talks to its own copy of one agent.
        tools: Tools that `toolInvoke` can call, beside the agents' own tools.
        seed: An async function that takes `Entities` and fills a new database. Its edits are committed once.
        state_saving: How thread state is saved, for agents that do not set this themselves. See `StateManager`.
        authenticate: An async function from a client's token to its `Principal`, or to None if it is not valid.
        budgets: The budgets that every caller has, or a function, plain or async, from a `Principal` to its budgets.
        prices: The app's own prices, by the model's `provider:name`. They come before the published prices.
    """

    def with_driver(self, driver: DriverFactory) -> Self:
        """Return a copy of the app whose agents and sub-agents all use the given driver.

        In a test, pass `DeterministicDriver.playing(script)`. To give each agent its own replies, play a dict of
        scripts by agent name.
        """
        app = copy.copy(self)
        app.agents = {}
        for name, agent in self.agents.items():
            # Bound, and not just copied, so that a tool or hook that names the original agent still finds its turn.
            env = bind_copy(agent, Conversation.new(view_of(agent.entities), name), LanguageModel(None)).env
            env.definition.driver = driver
            env.definition.imposes_driver = True
            env.definition.check(name)
            app.agents[name] = env.agent
        return app

    def asgi(self, *, store: Store | None = None, **settings: Any) -> "AsgiApp":
        """Return the server as an ASGI application. `settings` are those of `wakeline serve`, such as `mongo_url=`."""
        from wakeline.server.embed.mount import AsgiApp

        return AsgiApp(self, read_settings(**settings), store)

    @asynccontextmanager
    async def open(self, *, store: Store | None = None, **settings: Any) -> AsyncIterator[Wakeline]:
        """Run the app without a server, for a job, a webhook or a test. It shares the database with any servers.

        The open app runs the turns of only the threads that it acts on. Turns that are unfinished when the block ends
        are left for a server to finish.
        """
        async with (
            running(self, read_settings(**settings), store, sweeping=False) as runtime,
            Wakeline._on(runtime) as wakeline,
        ):
            yield wakeline
