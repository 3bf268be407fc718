"""Threads: conversations that are stored as logs. Nothing here calls a model or runs a turn, which `agents` does.

There are three layers, and each imports only from those before it:

1. `fold/` turns the records of a log into the current state of a thread, its projection.
2. `log/` reads a log from the store and appends to it.
3. The modules beside this file are the operations on a thread: `create`, `queue`, `approvals`, `abort`, `fork`,
   `revert` and `delete`. `access` says who may read a thread and decide its approvals.

Start with `log/thread_log.py`, and then see `queue.py` for a short operation that uses it.
"""
