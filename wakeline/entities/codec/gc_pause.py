"""Pausing Python's cyclic garbage collector while a large tree is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Turn off the garbage collector for a block that builds many long-lived objects, which it would scan repeatedly.

    Never await inside the block, because the collector is off for the whole process.
    """
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()
