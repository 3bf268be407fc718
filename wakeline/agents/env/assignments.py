"""Context values and settings that are assigned during a turn, and last for it under any holder."""

from collections.abc import Iterable, Set
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import pydantic_core

from wakeline.agents.env.scopes import layers_of
from wakeline.agents.model import LanguageModel
from wakeline.errors import DefinitionError, Invalid, LimitExceeded
from wakeline.records import log
from wakeline.records.text import plain_copy, plain_json, require_size, well_formed
from wakeline.tools.injection import Lazy

if TYPE_CHECKING:
    from wakeline.agents.env.env import AgentEnv


class Lost(Lazy):
    """Stands for a context value that could not be stored, and raises when it is read, even in a fork."""


class LostModel(LanguageModel):
    """Stands for a model instance that could not be stored. A hook may assign it again before the next request."""

    async def _open(self) -> NoReturn:
        raise _lost(log.Assigned(name="model", config=True), "Assign its name, or assign it in each before_step")


def record(env: "AgentEnv", name: str, value: Any = None, *, config: bool = False, deleted: bool = False) -> None:
    """Log an assignment, unless it ends with the code that made it or is a mode's, which is made again."""
    if (run := env.run) is None:
        return
    last = next(each for each in reversed(layers_of(env.key)) if each.kind in ("place", _kind(config)))
    if last.kind != "place" or last.value.in_handler:
        return
    assigned = log.Assigned(name=well_formed(str(name)), config=config, deleted=deleted)
    try:
        stored = plain_json(list(value) if config and isinstance(value, Set) else value, "value")
        require_size("The value", len(pydantic_core.to_json(stored)))
        assigned = replace(assigned, value=stored)
    except (Invalid, LimitExceeded):
        assigned = replace(assigned, lost=True)
    env.on_loop(partial(run.note, "assignment", assigned))


def restore(env: "AgentEnv", assigned: Iterable[log.Assigned]) -> None:
    """Make an earlier holder's assignments again. Raises `DefinitionError` if a setting was lost."""
    for each in {(each.config, each.name): each for each in assigned}.values():
        layer = env.scoped("config")[-1] if each.config else env.innermost_context
        if each.deleted:
            layer.pop(each.name, None)
        elif not each.lost:
            layer[each.name] = plain_copy(each.value)
        elif not each.config:
            layer[each.name] = Lost(partial(_read_lost, each))
        elif each.name == "model":
            layer["model"] = LostModel(None)
        elif env.run and not env.run.turn.cancel_requested:
            raise _lost(each, "Give it to Agent(...), or set it with a scope in a mode's handler")


async def _read_lost(assigned: log.Assigned) -> None:
    raise _lost(assigned, "Assign JSON, such as an id, and make the object in a context provider")


def _lost(assigned: log.Assigned, fix: str) -> DefinitionError:
    return DefinitionError(
        f"agent.{_kind(assigned.config)}[{assigned.name!r}] was assigned a value that is not JSON or is too large to "
        f"store, so it was lost when the turn waited or moved to another server. {fix}"
    )


def _kind(config: bool) -> str:
    return "config" if config else "context"
