"""Runs one tool call, from its JSON arguments to its stored outcome.

Start with `call.py`. It leads through `arguments.py`, `run_function.py` and `results.py`, in that order.
"""
