"""Everything that Wakeline stores, as plain dataclasses that do no I/O.

Start with `record.py`, the base of every stored document. `versions.py` and `commits.py` hold the history of entities.
`threads.py` and `log.py` hold conversations, whose parts are in `messages.py`, `executions.py` and `approvals.py`.
`text.py` and `storable.py` check values before they are stored. Field names are part of the stored format, and so are
the class names in `log.py`.
"""
