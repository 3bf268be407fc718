"""Assignments to `agent.context` and `agent.config` during a turn, which are logged for the turn's later holders."""

import secrets
from collections.abc import Iterable, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pydantic_core

from wakeline.agents.env.context_values import decode_value, update_in_place
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.env.lost_values import LostHeaders, LostModel, lost_error, lost_value
from wakeline.agents.env.scopes import Kind, layers_of
from wakeline.errors import Invalid, LimitExceeded
from wakeline.records import log
from wakeline.records.text import plain_copy, plain_json, require_size, well_formed


def record(env: AgentEnv[Any], name: str, value: Any = None, *, config: bool = False, deleted: bool = False) -> None:
    """Log an assignment to the context, or with `config` to a setting, if a later holder of the turn would need it."""
    run = env.run
    if run is None or not _needs_record(env, "config" if config else "context"):
        return
    if config and isinstance(value, Set):
        value = list(value)
    assigned = log.Assigned(name=well_formed(str(name)), config=config, deleted=deleted)
    if config and name == "extra_headers" and value:  # Headers tend to be credentials, so only this process keeps them.
        token = secrets.token_hex(8)
        run.turn.unstored[token] = value
        env.on_loop(partial(run.note, "assignment", replace(assigned, value=token, lost=True)))
        return
    try:
        stored = plain_json(value, "value")
        require_size("The value", len(pydantic_core.to_json(stored)))
        assigned = replace(assigned, value=stored)
    except (Invalid, LimitExceeded):
        assigned = replace(assigned, lost=True)
    if not config:
        run.context_watch.watch(name, None if assigned.lost else value)
    env.on_loop(partial(run.note, "assignment", assigned))


def _needs_record(env: AgentEnv[Any], kind: Kind) -> bool:
    """Return whether an assignment by the running task, which is part of a turn, has to be logged.

    An assignment inside the code's own scope ends with that scope, and a mode's handler repeats its own in a replay.
    """
    innermost = [layer for layer in layers_of(env.key) if layer.kind in ("turn", kind)][-1]
    return innermost.kind == "turn" and not innermost.value.in_handler


def restore(env: AgentEnv[Any], assignments: Iterable[log.Assigned]) -> None:
    """Repeat an earlier holder's assignments. Raise `DefinitionError` if a setting other than the model was lost."""
    for assigned in _in_force(assignments):
        if assigned.edited:
            _restore_edit(env, assigned)
            continue
        layer = env.scoped("config")[-1] if assigned.config else env.innermost_context
        if assigned.deleted:
            layer.pop(assigned.name, None)
        elif not assigned.lost:
            layer[assigned.name] = plain_copy(assigned.value)
        elif not assigned.config:
            layer[assigned.name] = lost_value(assigned)
        elif assigned.name == "model":
            layer["model"] = LostModel(None)
        elif assigned.name == "extra_headers" and env.run:
            layer["extra_headers"] = env.run.turn.unstored.get(assigned.value, LostHeaders())
        elif env.run and not env.run.turn.cancel_requested:
            raise lost_error(assigned, "Give it to Agent(...), or set it with a scope in a mode's handler")


def _in_force(assignments: Iterable[log.Assigned]) -> list[log.Assigned]:
    """Return each name's latest assignment, followed by the latest edit to the value that it assigned."""
    latest: dict[tuple[bool, str, bool], log.Assigned] = {}
    for each in assignments:
        latest.pop((each.config, each.name, True), None)
        latest[each.config, each.name, each.edited] = each
    return list(latest.values())


def _restore_edit(env: AgentEnv[Any], edit: log.Assigned) -> None:
    """Repeat an edit in place, so that a mode's handler which has the value already sees the edit too."""
    layer = next((each for each in env.context.maps if edit.name in each), env.innermost_context)
    held = layer.get(edit.name)
    layer[edit.name] = lost_value(edit)
    if not edit.lost:
        with suppress(LookupError, ValueError, TypeError, Invalid):  # The value's class is gone, or has changed.
            layer[edit.name] = update_in_place(held, decode_value(edit.value, held), set())
    if env.run:
        env.run.context_watch.watch(edit.name, layer[edit.name])
