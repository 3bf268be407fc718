from tests.agents.conftest import registry, served

__all__ = ["registry", "served"]
