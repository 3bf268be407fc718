"""`Principal`, the identity of a caller."""

from collections.abc import Set
from dataclasses import KW_ONLY, dataclass

from wakeline.errors import DefinitionError, Forbidden


@dataclass(frozen=True, slots=True)
class Principal:
    """A caller: a user, the tenant whose data they work on, and their scopes. The scope `admin` includes all others."""

    user: str
    tenant: str = "default"
    scopes: Set[str] | list[str] | tuple[str, ...] = frozenset()
    _: KW_ONLY
    local: bool = False
    """True for the sole user of a script or of a server without authentication, who may approve their own calls."""

    def __post_init__(self) -> None:
        scopes = self.scopes.split() if isinstance(self.scopes, str) else self.scopes
        object.__setattr__(self, "scopes", frozenset(scopes))
        if not all(isinstance(name, str) for name in (self.user, self.tenant, *self.scopes)):
            raise DefinitionError("A principal's user, tenant and scopes must be text, as in Principal(str(user_id))")
        object.__setattr__(self, "local", bool(self.local))

    def may(self, scope: str) -> bool:
        """Return whether this caller has a scope, or is an admin."""
        return scope in self.scopes or "admin" in self.scopes

    def owns(self, owner: str) -> bool:
        """Return whether this caller may see and control things made by the user `owner`: as that user or an admin."""
        return self.user == owner or "admin" in self.scopes

    def require(self, scope: str) -> None:
        """Raise `Forbidden` unless this caller has a scope, or is an admin."""
        if not self.may(scope):
            raise Forbidden(f"This needs the scope {scope}, which {self.user} does not have. Use a token that has it")


LOCAL = Principal("local", scopes=frozenset({"admin"}), local=True)
"""The caller in a script, and on a server without authentication."""
