"""Drivers: how a step gets its reply."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

from wakeline.agents.define.state import AgentState
from wakeline.agents.step.executor import Executor
from wakeline.errors import DefinitionError
from wakeline.records.messages import Reply
from wakeline.tools.registry import CallableRegistry


class Driver(Protocol):
    """Runs one step through the executor that it was made with."""

    async def use_tools(self, state: AgentState) -> AgentState:
        """Get a reply, run its calls, and return the state that the executor last returned."""


DriverFactory = Callable[[CallableRegistry, Executor], Driver]
Script = Sequence[Reply] | Callable[[AgentState], Reply | Awaitable[Reply]]


class ToolCallingDriver:
    """Uses the model's own tool calls, and streams its text."""

    def __init__(self, tools: CallableRegistry, executor: Executor) -> None:
        self._tools, self._executor = tools, executor

    async def use_tools(self, state: AgentState) -> AgentState:
        state = await self._executor.reply(state, partial(self._executor.ask_model, tools=self._tools.values()))
        return await self._executor.execute_tools(state)


class DeterministicDriver:
    """Plays a script in place of a model, through the real executor. Use it to test an agent."""

    def __init__(self, tools: CallableRegistry, executor: Executor, script: Script | Mapping[str, Script] = ()) -> None:
        self._executor, self._script = executor, script

    @classmethod
    def playing(cls, script: Script | Mapping[str, Script]) -> DriverFactory:
        """A driver for `Agent(driver=...)`, from a reply for each step of a turn or a function from state to reply.

        A step past the end of the list gets an empty reply, which ends the turn. For several agents, as in
        `App.with_driver`, give a dict of scripts by agent name.
        """
        if not all(map(_is_script, script.values() if isinstance(script, Mapping) else [script])):
            raise DefinitionError(
                'A script is a list such as [Reply("Done.")], or a function from state to Reply. '
                "For several agents, give a dict of scripts by name"
            )
        return partial(cls, script=script)

    async def use_tools(self, state: AgentState) -> AgentState:
        return await self._executor.execute_tools(await self._executor.reply(state, self._next))

    async def _next(self, state: AgentState) -> Reply:
        if callable(script := self._own_script()):
            reply = script(state)
            return await reply if inspect.isawaitable(reply) else reply
        done = state.execution.step_count
        return script[done] if done < len(script) else Reply()

    def _own_script(self) -> Script:
        if not isinstance(self._script, Mapping):
            return self._script
        if (name := self._executor._env.agent.name) not in self._script:
            known = ", ".join(map(repr, self._script)) or "none"
            raise DefinitionError(f"There is no script for the agent {name!r}. Add one to those for: {known}")
        return self._script[name]


def _is_script(given: object) -> bool:
    return callable(given) or (isinstance(given, Sequence) and all(isinstance(it, Reply) for it in given))


def is_scripted(driver: DriverFactory) -> bool:
    """Whether a driver is known to ask no model."""
    return getattr(driver, "func", driver) is DeterministicDriver
