"""`ContextWatch`, which finds the edits that a turn's code makes in place to context values."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from wakeline.agents.env.context_values import encode_value, is_editable, private_copy, same_data
from wakeline.records import log
from wakeline.records.text import well_formed


class ContextWatch:
    """A copy of each context value as the turn's next holder would have it, by which later edits are found."""

    def __init__(self) -> None:
        self._watched: dict[str, tuple[Any, Any]] = {}
        """Each value with its copy, by key."""
        self.active = False
        """False while a mode's handler runs its own code, because a replay repeats the handler's edits."""

    def watch(self, key: str, value: Any) -> None:
        """Take a value as it is now for known, and look for edits from here on."""
        if is_editable(value):
            self._watched[key] = value, private_copy(value)
        else:
            self._watched.pop(key, None)

    def start(self, values: Mapping[str, Any]) -> None:
        """Watch these values and no others.

        An edit made while the watch was not active may be an event handler's, so it is logged if it can be stored.
        """
        earlier, self._watched = self._watched, {}
        for key, value in values.items():
            held, copy = earlier.get(key, (None, None))
            if copy is not None and held is value and (same_data(value, copy) or encode_value(value)):
                self._watched[key] = value, copy
            else:
                self.watch(key, value)
        self.active = True

    @contextmanager
    def watching(self, values: Mapping[str, Any]) -> Iterator[None]:
        """Watch these values for the length of a block."""
        self.start(values)
        try:
            yield
        finally:
            self.active = False

    def take_edits(self) -> list[log.Assigned]:
        """Return a record for each value that was edited since it was last looked at."""
        if not self.active:
            return []
        records = []
        for key, (value, copy) in list(self._watched.items()):
            with suppress(RuntimeError):  # A sync tool is editing the value right now, so the next look finds the edit.
                if not same_data(value, copy):
                    copy = private_copy(value)
                    encoded = encode_value(copy)
                    name = well_formed(str(key))
                    records.append(log.Assigned(name=name, value=encoded, edited=True, lost=encoded is None))
                    self._watched[key] = value, copy
        return records
