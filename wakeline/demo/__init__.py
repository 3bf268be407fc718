"""The trip planner that `wakeline serve` runs when it is given no app. Start with `planner.py`."""

from wakeline.demo.planner import app

__all__ = ["app"]
