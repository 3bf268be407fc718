"""Runs a tool's function in another process, for `@tool(isolation=...)`. Start with `isolated.py`.

    server --starts--> supervisor --starts--> [bubblewrap] --> worker

A call goes to the worker as a pickle, because a worker trusts its server. The reply is JSON, which the server checks.
"""
