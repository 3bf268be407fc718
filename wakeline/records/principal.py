"""Who is acting."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Principal:
    """A user, the tenant whose data they work on, and what they may do."""

    user: str
    tenant: str = "default"
    scopes: frozenset[str] = frozenset()


LOCAL = Principal("local", scopes=frozenset({"admin"}))
"""The caller in a script, and on a server without authentication."""
