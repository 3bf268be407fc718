"""Finding out whose a token is."""

import hashlib
import math
from dataclasses import replace
from typing import NamedTuple

from wakeline.errors import SetupError, Unavailable, WakelineError, masked
from wakeline.records.principal import Principal
from wakeline.records.text import well_formed
from wakeline.runtime.declaration import Declaration
from wakeline.server.settings import Settings

_SHORTEST_KEY, _LONGEST_NAME = 16, 256
HOW_TO = (
    "Set WAKELINE_API_KEYS, or JWTs with --jwks-url or WAKELINE_JWT_SECRET, or give the app a function with "
    "App(authenticate=...)"
)


class Unauthenticated(WakelineError):
    """A request has no token, or one that is nobody's."""

    code = "UNAUTHENTICATED"


class Identity(NamedTuple):
    """A caller, and when their token runs out."""

    principal: Principal
    expires_at: float = math.inf


class Authenticator:
    """Tries a token as an API key, as a JWT, and with the app's own function, as far as each is set."""

    def __init__(self, app: Declaration, settings: Settings) -> None:
        self._keys = _api_keys(settings.api_keys.get_secret_value()) if settings.api_keys else {}
        self._function, self._jwts = app._authenticate, None
        if settings.jwt_secret or settings.jwks_url:
            from wakeline.server.http.jwts import Jwts

            self._jwts = Jwts(settings)
        elif settings.jwt_issuer or settings.jwt_audience or settings.jwt_tenant_claim:
            raise SetupError("JWT settings are given, and no key. Set --jwks-url or WAKELINE_JWT_SECRET")
        self.enabled = bool(self._keys or self._jwts or self._function)

    async def identify(self, authorization: object) -> Identity:
        """The caller whose token this is, with or without `Bearer`. Raises `Unauthenticated` or `Unavailable`."""
        words = authorization.split() if isinstance(authorization, str) else []
        if not (token := " ".join(words[1:] if words and words[0].lower() == "bearer" else words)):
            raise Unauthenticated("This server needs a token. Send it in the header Authorization: Bearer TOKEN")
        identity, why = await self._look_up(token)
        if identity is None:
            raise Unauthenticated(why)
        if not all(map(_is_name, (identity.principal.user, identity.principal.tenant))):
            raise Unauthenticated(f"A token's user and tenant must be text of 1 to {_LONGEST_NAME} characters")
        return identity

    async def _look_up(self, token: str) -> tuple[Identity | None, str]:
        why = "This token is not valid"
        if principal := self._keys.get(_digest(token)):
            return Identity(principal), ""
        if self._jwts and token.count(".") == 2 and token.isascii():
            from jwt import PyJWTError

            try:
                return Identity(*await self._jwts.identify(token)), ""
            except PyJWTError as error:
                why = f"{why}: {error}"
        if self._function is None:
            return None, why
        try:
            principal = await self._function(token)
        except Exception as error:
            raise Unavailable(masked(error, "checking the token")) from None
        return Identity(replace(principal, local=False)) if isinstance(principal, Principal) else None, why


def _is_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and well_formed(name) == name


def _digest(token: str) -> bytes:
    """Keys are looked up by this, so the time that it takes says nothing about them."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _api_keys(text: str) -> dict[bytes, Principal]:
    keys: dict[bytes, Principal] = {}
    for number, entry in enumerate(filter(str.strip, text.replace("\n", ",").split(",")), 1):
        key, user, tenant, scopes = (*(part.strip() for part in entry.split(":", 3)), "", "", "")[:4]
        if not user or len(key) < _SHORTEST_KEY or _digest(key) in keys:
            raise SetupError(
                f"WAKELINE_API_KEYS, entry {number}: write KEY:USER, or KEY:USER:TENANT:SCOPE SCOPE, between commas. "
                f"Each key must be different and have {_SHORTEST_KEY} characters or more: openssl rand -hex 24"
            )
        keys[_digest(key)] = Principal(user, tenant or "default", scopes.split())
    if not keys:
        raise SetupError("WAKELINE_API_KEYS is set, and holds no key. Write KEY:USER")
    return keys
