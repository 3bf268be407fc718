"""`approval_when`: a function of a call's resolved arguments."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from wakeline.errors import DefinitionError
from wakeline.tools.injection import Signature


class Condition:
    """Gives a function the arguments that it names. One whose only parameter names none gets them all as a dict."""

    def __init__(self, tool_name: str, function: Callable[..., Any], signature: Signature) -> None:
        if not callable(function):
            raise DefinitionError(f"{tool_name}: approval_when must be a function, such as lambda amount: amount > 50")
        self._function = function
        known = [*(parameter.name for parameter in signature.given), *signature.injected]
        parameters = inspect.signature(function).parameters.values()
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        unknown = [each.name for each in named if each.name not in known and each.default is each.empty]
        self._as_dict = len(named) == 1 and unknown in (["arguments"], ["args"])
        if unknown and not self._as_dict:
            raise DefinitionError(
                f"{tool_name}: approval_when takes {unknown[0]}, which the tool does not. "
                f"Name any of {', '.join(known) or 'its arguments'}, or take them all as `arguments`"
            )
        self._names = known if takes_all else [each.name for each in named if each.name in known]

    async def holds(self, arguments: Mapping[str, Any]) -> bool:
        """What the function says of a call."""
        named = {name: arguments[name] for name in self._names}
        answer = self._function(dict(arguments)) if self._as_dict else self._function(**named)
        return bool(await answer if inspect.isawaitable(answer) else answer)
