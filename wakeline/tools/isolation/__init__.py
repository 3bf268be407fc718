"""Tools that run in another process.

    server --starts--> supervisor --starts--> [bubblewrap] --> worker

A call goes to the worker as a pickle, because a worker trusts its server. The reply is JSON, which the server checks.
"""
