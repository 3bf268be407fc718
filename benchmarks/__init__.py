"""Wakeline beside LangGraph, on one mongod and in one run. See docs/performance.md."""
