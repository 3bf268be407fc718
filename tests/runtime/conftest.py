from tests.server.conftest import app, gate, server

__all__ = ["app", "gate", "server"]
