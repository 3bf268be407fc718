"""Identifies the caller that a token belongs to."""

import hashlib
import math
from dataclasses import replace
from typing import NamedTuple

from wakeline.errors import SetupError, Unavailable, WakelineError, masked
from wakeline.records.principal import LOCAL, Principal
from wakeline.records.text import is_well_formed
from wakeline.runtime.app_definition import AppDefinition
from wakeline.server.settings import Settings

_SHORTEST_KEY = 16
_LONGEST_NAME = 256
HOW_TO = (
    "Set WAKELINE_API_KEYS, or JWTs with --jwks-url or WAKELINE_JWT_SECRET, or give the app a function with "
    "App(authenticate=...)"
)


class Unauthenticated(WakelineError):
    """Raised when a request has no token, or a token that is not valid."""

    code = "UNAUTHENTICATED"


class Identity(NamedTuple):
    """A caller's principal, with the Unix time at which their token expires."""

    principal: Principal
    expires_at: float = math.inf


class Authenticator:
    """A checker that tries a token as an API key, as a JWT, and with the app's own function, where each is set up."""

    def __init__(self, app: AppDefinition, settings: Settings) -> None:
        self._keys = _api_keys(settings.api_keys.get_secret_value()) if settings.api_keys else {}
        self._function = app._authenticate
        self._jwts = None
        if settings.jwt_secret or settings.jwks_url:
            from wakeline.server.http.jwts import Jwts

            self._jwts = Jwts(settings)
        elif settings.jwt_issuer or settings.jwt_audience or settings.jwt_tenant_claim or settings.jwt_scope_claim:
            raise SetupError("JWT settings are given, and no key. Set --jwks-url or WAKELINE_JWT_SECRET")
        self.enabled = bool(self._keys or self._jwts or self._function)

    async def identify(self, authorization: object) -> Identity:
        """Return the caller that a token belongs to. The token may start with `Bearer`.

        Raise `Unauthenticated` if the token is missing or not valid, and `Unavailable` if it cannot be checked now.
        """
        words = authorization.split() if isinstance(authorization, str) else []
        if words and words[0].lower() == "bearer":
            words = words[1:]
        if not words:
            raise Unauthenticated("This server needs a token. Send it in the header Authorization: Bearer TOKEN")
        token = " ".join(words)
        if principal := self._keys.get(_digest(token)):
            identity = Identity(principal)
        else:
            identity = await self._look_up(token)
            # Anyone might sign up under this name, whereas the operator chooses the user of an API key.
            if (identity.principal.user, identity.principal.tenant) == (LOCAL.user, LOCAL.tenant):
                raise Unauthenticated("The user local owns what was made without authentication. Use another name")
        if not (_is_name(identity.principal.user) and _is_name(identity.principal.tenant)):
            raise Unauthenticated(f"A token's user and tenant must be text of 1 to {_LONGEST_NAME} characters")
        return identity

    async def _look_up(self, token: str) -> Identity:
        """Return the identity in a JWT, or else from the app's function, or raise `Unauthenticated`."""
        refusal = "This token is not valid"
        if self._jwts and token.count(".") == 2 and token.isascii():
            from jwt import PyJWTError

            try:
                return Identity(*await self._jwts.identify(token))
            except PyJWTError as error:
                refusal = f"{refusal}: {error}"
        if self._function is not None:
            try:
                principal = await self._function(token)
            except Exception as error:
                raise Unavailable(masked(error, "checking the token")) from None
            if isinstance(principal, Principal):
                return Identity(replace(principal, local=False))
        raise Unauthenticated(refusal)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and is_well_formed(name)


def _digest(token: str) -> bytes:
    """Return a token's SHA-256. API keys are looked up by digest, so the time a lookup takes reveals no key."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _api_keys(text: str) -> dict[bytes, Principal]:
    """Parse `WAKELINE_API_KEYS` into principals by their keys' digests. Raise `SetupError` for a bad entry."""
    keys: dict[bytes, Principal] = {}
    entries = [entry for entry in text.replace("\n", ",").split(",") if entry.strip()]
    for number, entry in enumerate(entries, 1):
        parts = [part.strip() for part in entry.split(":", 3)]
        key, user, tenant, scopes = parts + [""] * (4 - len(parts))
        if not user or len(key) < _SHORTEST_KEY or _digest(key) in keys:
            raise SetupError(
                f"WAKELINE_API_KEYS, entry {number}: write KEY:USER, or KEY:USER:TENANT:SCOPE SCOPE, between commas. "
                f"Each key must be different and have {_SHORTEST_KEY} characters or more: openssl rand -hex 24"
            )
        keys[_digest(key)] = Principal(user, tenant or "default", scopes.split())
    if not keys:
        raise SetupError("WAKELINE_API_KEYS is set, and holds no key. Write KEY:USER")
    return keys
