"""Changes to a thread's state and config that become log records only as they are appended.

A turn works on a copy of the state, and a client may set the state meanwhile. So the turn's write says how much of the
log its copy reflects. At the append, each change that another writer has made since then is made again on top of the
turn's value. The log holds only the result.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields, replace

from wakeline.entities.merge.json_merge import merge_json
from wakeline.records import log
from wakeline.records.threads import ThreadConfig, ThreadState
from wakeline.threads.fold.projection import ThreadProjection
from wakeline.threads.fold.settings import SettingWrite


@dataclass(frozen=True, slots=True)
class Basis:
    """The part of a thread's log that a writer's copy of the state or config reflects."""

    seq: int
    """The copy reflects every record up to this seq."""
    writers: Collection[str]
    """The names under which the writer itself writes. The copy reflects those later records too."""

    def missed(self, projection: ThreadProjection) -> Iterator[SettingWrite]:
        """Yield the writes of the state or config that the copy does not reflect, oldest first."""
        for write in projection.setting_writes:
            if write.seq > self.seq and write.writer not in self.writers:
                yield write


@dataclass(frozen=True, kw_only=True)
class StateEdit(log.StateSet):
    """A new state that was made from a copy, and must not undo what other writers have changed since."""

    basis: Basis


@dataclass(frozen=True, kw_only=True)
class ConfigEdit(log.ConfigSet):
    """A new config that was made from a copy, and must not undo what other writers have changed since."""

    basis: Basis


@dataclass(frozen=True, kw_only=True)
class ConfigPatch(log.ConfigSet):
    """New values for the named fields of a config. The other fields stay as they are."""

    names: Collection[str]


def resolved(record: log.LogRecord, projection: ThreadProjection) -> log.LogRecord:
    """Return the record to store for `record` if it is appended to this projection."""
    if isinstance(record, StateEdit):
        state = _merged_state(record, projection)
        return log.StateSet(turn_id=record.turn_id, at=record.at, source=record.source, state=state)
    if isinstance(record, ConfigEdit):
        config = _merged_config(record, projection)
    elif isinstance(record, ConfigPatch):
        config = _with_fields(projection.settings.config, record.config, record.names)
    else:
        return record
    return log.ConfigSet(turn_id=record.turn_id, at=record.at, source=record.source, config=config)


def _merged_state(edit: StateEdit, projection: ThreadProjection) -> ThreadState:
    state = edit.state
    for write in edit.basis.missed(projection):
        if isinstance(write.record, log.StateSet):
            before, after = write.state_before or ThreadState(), write.record.state
            version = state.version if after.version == before.version else after.version
            state = ThreadState(merge_json(before.data, after.data, state.data), version)
    return state


def _merged_config(edit: ConfigEdit, projection: ThreadProjection) -> ThreadConfig:
    """Merge field by field. Merging inside a field could enable a tool that the other writer meant to leave out."""
    config = edit.config
    for write in edit.basis.missed(projection):
        if isinstance(write.record, log.ConfigSet):
            before, after = write.config_before, write.record.config
            changed = [each.name for each in fields(after) if getattr(after, each.name) != getattr(before, each.name)]
            config = _with_fields(config, after, changed)
    return config


def _with_fields(config: ThreadConfig, source: ThreadConfig, names: Collection[str]) -> ThreadConfig:
    return replace(config, **{name: getattr(source, name) for name in names})
