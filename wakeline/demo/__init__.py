"""The trip planner that `wakeline serve` runs when it is given no app."""

from wakeline.demo.planner import app

__all__ = ["app"]
