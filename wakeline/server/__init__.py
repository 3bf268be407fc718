"""The ASGI application and the command that serves it."""
