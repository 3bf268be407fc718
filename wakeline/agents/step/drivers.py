"""Drivers, which decide how a step gets its reply: from a model's native tool calls, or from a script."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

from wakeline.agents.define.state import AgentState
from wakeline.agents.step.executor import Executor, agent_name_of
from wakeline.errors import DefinitionError
from wakeline.records.messages import Reply
from wakeline.tools.registry import CallableRegistry


class Driver(Protocol):
    """An object that runs one step. It is made anew for each step, from the agent's tools and an `Executor`."""

    async def use_tools(self, state: AgentState) -> AgentState:
        """Get a reply, run its calls, and return the state that the executor last returned."""


DriverFactory = Callable[[CallableRegistry, Executor], Driver]
Script = Sequence[Reply] | Callable[[AgentState], Reply | Awaitable[Reply]]


class ToolCallingDriver:
    """The default driver, which uses the model's native tool calls and streams the model's text."""

    def __init__(self, tools: CallableRegistry, executor: Executor) -> None:
        self._tools = tools
        self._executor = executor

    async def use_tools(self, state: AgentState) -> AgentState:
        state = await self._executor.reply(state, partial(self._executor.ask_model, tools=self._tools.values()))
        return await self._executor.execute_tools(state)


class DeterministicDriver:
    """A driver for tests that takes its replies from a script instead of a model. Tools and hooks really run."""

    def __init__(self, tools: CallableRegistry, executor: Executor, script: Script | Mapping[str, Script] = ()) -> None:
        self._executor = executor
        self._script = script

    @classmethod
    def playing(cls, script: Script | Mapping[str, Script]) -> DriverFactory:
        """Return a driver for `Agent(driver=...)` that plays a script.

        A script is a list with a reply for each step of a turn, or a function from state to reply. A step past the end
        of the list gets an empty reply, which ends the turn. For several agents, as in `App.with_driver`, give a dict
        of scripts by agent name.
        """
        scripts = script.values() if isinstance(script, Mapping) else [script]
        if not all(map(_is_script, scripts)):
            raise DefinitionError(
                'A script is a list such as [Reply("Done.")], or a function from state to Reply. '
                "For several agents, give a dict of scripts by name"
            )
        return partial(cls, script=script)

    async def use_tools(self, state: AgentState) -> AgentState:
        state = await self._executor.reply(state, self._next_reply)
        return await self._executor.execute_tools(state)

    async def _next_reply(self, state: AgentState) -> Reply:
        script = self._script_for_agent()
        if callable(script):
            reply = script(state)
            if inspect.isawaitable(reply):
                return await reply
            return reply
        if state.execution.step_count < len(script):
            return script[state.execution.step_count]
        return Reply()

    def _script_for_agent(self) -> Script:
        if not isinstance(self._script, Mapping):
            return self._script
        name = agent_name_of(self._executor)
        if name not in self._script:
            known = ", ".join(map(repr, self._script)) or "none"
            raise DefinitionError(f"There is no script for the agent {name!r}. Add one to those for: {known}")
        return self._script[name]


def _is_script(given: object) -> bool:
    return callable(given) or (isinstance(given, Sequence) and all(isinstance(item, Reply) for item in given))


def is_scripted(driver: DriverFactory) -> bool:
    """Return whether a driver factory makes a `DeterministicDriver`, which needs no model."""
    return getattr(driver, "func", driver) is DeterministicDriver
