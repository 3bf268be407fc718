"""Counts what an operation asks of the database."""

from contextlib import contextmanager

from pymongo.monitoring import CommandListener

STORE_CALLS = {"write", "get", "find", "count", "erase", "index"}


class CommandCounter(CommandListener):
    """Give it to `MongoStore(url, event_listeners=[counter])`, or put `counter.around(store)` in any store's place."""

    def __init__(self):
        self._open = []

    @contextmanager
    def counting(self):
        """Gives a list that gains the name of each command, or store call, that starts inside the block."""
        self._open.append(names := [])
        try:
            yield names
        finally:
            self._open.pop()

    def around(self, store):
        """The same store, with each call counted as one command."""
        return _Counted(store, self._note)

    def _note(self, name):
        for names in self._open:
            names.append(name)

    def started(self, event):
        self._note(event.command_name)

    def succeeded(self, event):
        pass

    def failed(self, event):
        pass


class _Counted:
    def __init__(self, store, note):
        self._store, self._note = store, note

    def __getattr__(self, name):
        attribute = getattr(self._store, name)

        def call(*arguments):
            self._note(name)
            return attribute(*arguments)

        return call if name in STORE_CALLS else attribute
