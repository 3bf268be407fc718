"""An agent's env: the config, context, model and thread writer that are in force for the running task.

Start with `env.py`. It combines a `Definition` (`definition.py`), a `Conversation` (`conversation.py`) and the scopes
that the task has open (`scopes.py`).
"""
