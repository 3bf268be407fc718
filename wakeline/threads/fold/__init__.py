"""The fold of a thread's log: applying its records one by one to get the thread's current state.

Start with `projection.py`, which applies each record. `entries.py`, `history.py` and `settings.py` hold the state that
it builds, and `turn.py` copies that state into the public `Turn` and `Trace`.
"""
