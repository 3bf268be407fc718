"""Hooks: an app's functions that the loop calls at fixed points, each of which may return a changed `AgentState`."""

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
    """An immutable collection of an agent's hooks, highest priority first and otherwise in the order of adding."""

    _hooks: tuple[_Hook, ...] = ()

    def adding(
        self, name: str, priority: int, function: Callable[..., Any], injectable_types: Collection[type]
    ) -> "Hooks":
        """Return a copy with one more hook. Raise `DefinitionError` for an unknown name or an unsuitable signature."""
        if name not in get_args(HookName):
            raise DefinitionError(f"There is no hook {name!r}. The hooks are: {', '.join(get_args(HookName))}")
        signature = Signature(function)
        signature.check(injectable_types)
        if not signature.given:
            raise DefinitionError(f"{signature.name} is a hook, so it takes the state: def {signature.name}(state)")
        signature.require_injected("a hook, which takes the state alone", 1)
        hooks = [*self._hooks, _Hook(name, priority, signature)]
        hooks.sort(key=lambda hook: -hook.priority)
        return Hooks(tuple(hooks))

    def has(self, name: HookName) -> bool:
        """Return whether any hook is registered under this name."""
        return name in map(_name_of, self._hooks)

    async def run(self, name: HookName, state: AgentState, injectables: Injectables) -> AgentState:
        """Pass the state through each hook called `name`, and return it. A hook that returns None changes nothing."""
        for hook in self._hooks:
            if hook.name == name:
                result = await hook.signature.call(injectables, {hook.signature.given[0].name: state})
                if result is not None:
                    state = _checked_result(result, state, hook.signature.name)
        return state


def _checked_result(result: object, before: AgentState, hook_name: str) -> AgentState:
    """Check the state that a hook returned, and return it with the hook's name as the source of its new signals."""
    if not isinstance(result, AgentState):
        raise DefinitionError(f"The hook {hook_name} returned a {type(result).__name__}. Return an AgentState, or None")
    if result.usage is before.usage and result.execution is before.execution:
        return result
    # The hook may have used `dataclasses.replace`, which checks nothing, so pass its changes through `with_`.
    changed = {}
    for field in fields(result.execution):
        value = getattr(result.execution, field.name)
        if value is not getattr(before.execution, field.name):
            changed[field.name] = value
    result = result.with_(usage=result.usage, **changed)
    if "signals" not in changed:
        return result
    signals = [replace(signal, source=signal.source or hook_name) for signal in result.execution.signals]
    return result.with_(signals=signals)
