"""Evaluates a tool's `approval_when` function, which says whether a call needs a person's approval."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from wakeline.errors import DefinitionError
from wakeline.tools.injection import Injectables, Signature, mentions_context


class Condition:
    """An `approval_when` function, checked against the parameters of its tool.

    The function receives the tool's arguments that it names, or all of them if it takes `**kwargs`. If its only
    parameter is `arguments` or `args`, and the tool has no such parameter, it receives all the arguments as a dict.
    It may also have `Context()` parameters of its own.
    """

    def __init__(self, tool_name: str, function: Callable[..., Any], signature: Signature) -> None:
        if not callable(function):
            raise DefinitionError(f"{tool_name}: approval_when must be a function, such as lambda amount: amount > 50")
        self._function = function
        known = [parameter.name for parameter in signature.given] + list(signature.injected)
        parameters = inspect.signature(function).parameters.values()
        self.signature: Signature | None = None
        """The function's signature, if the function has `Context()` parameters."""
        if any(map(mentions_context, parameters)):
            self.signature = Signature(function, variadic=True)
            self.signature.check_can_await()
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        named = [each for each in named if not (self.signature and each.name in self.signature.injected)]
        unknown = [each.name for each in named if each.name not in known and each.default is each.empty]
        self._as_dict = len(named) == 1 and unknown in (["arguments"], ["args"])
        if unknown and not self._as_dict:
            raise DefinitionError(
                f"{tool_name}: approval_when takes {unknown[0]}, which the tool does not. "
                f"Name any of {', '.join(known) or 'its arguments'}, or take them all as `arguments`"
            )
        self.names = set(known)
        """The names of the tool's arguments that the function receives."""
        if not (self._as_dict or any(each.kind is each.VAR_KEYWORD for each in parameters)):
            self.names &= {each.name for each in named}

    async def holds(self, arguments: Mapping[str, Any], injectables: Injectables) -> bool:
        """Return whether a call with these resolved arguments needs approval."""
        injected = await self.signature.inject(injectables) if self.signature else {}
        if self._as_dict:
            answer = self._function(dict(arguments), **injected)
        else:
            given = {name: value for name, value in arguments.items() if name in self.names}
            answer = self._function(**given | injected)
        if inspect.isawaitable(answer):
            answer = await answer
        return bool(answer)
