"""Functions that take the loop's state and return one."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import Any, Literal, get_args

from wakeline.agents.define.state import AgentState
from wakeline.errors import DefinitionError
from wakeline.tools.injection import Injectables, Signature

HookName = Literal[
    "before_turn",
    "before_step",
    "before_model",
    "after_model",
    "before_tool",
    "after_tool",
    "after_step",
    "on_error",
    "on_stop",
    "after_turn",
]
_name_of = attrgetter("name")


@dataclass(frozen=True, slots=True)
class _Hook:
    name: str
    priority: int
    signature: Signature


@dataclass(frozen=True, slots=True)
class Hooks:
    """An agent's hooks, highest priority first and otherwise in the order of adding."""

    _hooks: tuple[_Hook, ...] = ()

    def adding(
        self, name: str, priority: int, function: Callable[..., Any], injectable_types: Collection[type]
    ) -> "Hooks":
        """These hooks and one more. Raises `DefinitionError`."""
        if name not in get_args(HookName):
            raise DefinitionError(f"There is no hook {name!r}. The hooks are: {', '.join(get_args(HookName))}")
        signature = Signature(function)
        signature.check(injectable_types)
        if not signature.given:
            raise DefinitionError(f"{signature.name} is a hook, so it takes the state: def {signature.name}(state)")
        signature.require_injected("a hook, which takes the state alone", 1)
        return Hooks(tuple(sorted((*self._hooks, _Hook(name, priority, signature)), key=lambda hook: -hook.priority)))

    def has(self, name: HookName) -> bool:
        """Whether there is a hook of this name."""
        return name in map(_name_of, self._hooks)

    async def run(self, name: HookName, state: AgentState, injectables: Injectables) -> AgentState:
        """The state after the hooks of a name. One that returns None leaves it as it is."""
        for hook in self._hooks:
            if hook.name == name:
                result = await hook.signature.call(injectables, {hook.signature.given[0].name: state})
                if result is not None:
                    state = _signed(result, state, hook.signature.name)
        return state


def _signed(result: object, before: AgentState, hook_name: str) -> AgentState:
    """A hook's state, with its name on the signals that it added."""
    if not isinstance(result, AgentState):
        raise DefinitionError(f"The hook {hook_name} returned a {type(result).__name__}. Return an AgentState, or None")
    if result.usage is before.usage and result.execution is before.execution:
        return result
    # It may have been made with `replace`, which checks nothing.
    now = {each.name: getattr(result.execution, each.name) for each in fields(result.execution)}
    changed = {name: value for name, value in now.items() if value is not getattr(before.execution, name)}
    result = result.with_(usage=result.usage, **changed)
    if "signals" not in changed:
        return result
    return result.with_(signals=[replace(each, source=each.source or hook_name) for each in result.execution.signals])
