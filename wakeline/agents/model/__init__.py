"""Requests to language models. Only this package imports the model library, Pydantic AI, and only on first use.

Start with `language_model.py`, which has the public `LanguageModel`. It loads `client.py`, which converts the messages
with `history.py`, reads the answer with `reply.py`, and reports errors with `failures.py`. `finish.py`
judges whether a reply is whole, and `chat_templates.py` fits a history to the server of an open model.
"""
