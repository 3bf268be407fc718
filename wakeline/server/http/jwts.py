"""Verifies JSON Web Tokens that are signed with a shared secret, or with a key that their issuer publishes."""

import asyncio
import logging
import time
from typing import Any
from urllib.parse import urlsplit

import jwt

from wakeline.errors import SetupError, Unavailable
from wakeline.records.principal import Principal
from wakeline.server.http.local_only import is_loopback
from wakeline.server.settings import Settings

logger = logging.getLogger("wakeline")
KEYS_KEPT_SECONDS = 300
FETCH_PAUSE_SECONDS = 10
"""Tokens that name an unknown key make us ask the issuer at most this often."""
_LEEWAY_SECONDS = 30


class Jwts:
    """A verifier that checks a JWT's signature, issuer, audience and expiry."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._secret = settings.jwt_secret.get_secret_value() if settings.jwt_secret else None
        if not (settings.jwt_issuer and settings.jwt_audience):
            raise SetupError("JWTs need --jwt-issuer and --jwt-audience, or a token for any other service would do")
        if self._secret and settings.jwks_url:
            raise SetupError("Set either WAKELINE_JWT_SECRET or --jwks-url, not both")
        if self._secret and len(self._secret.encode()) < 32:
            raise SetupError("WAKELINE_JWT_SECRET must have 32 bytes or more. Make one with: openssl rand -hex 32")
        url = urlsplit(settings.jwks_url or "https://")
        if url.scheme != "https" and not (url.scheme == "http" and is_loopback(url.hostname)):
            raise SetupError("--jwks-url must start with https://, or anyone on the way could swap the keys")
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._asked_at = self._fetched_at = -float("inf")
        self._fetching = asyncio.Lock()

    async def identify(self, token: str) -> tuple[Principal, float]:
        """Return a token's principal, and the Unix time at which the token expires.

        Raise `jwt.PyJWTError` if the token is not valid, and `Unavailable` if the issuer's keys cannot be fetched.
        """
        key: Any = self._secret or await self._key(jwt.get_unverified_header(token).get("kid"))
        claims = jwt.decode(
            token,
            key,
            algorithms=["HS256", "HS384", "HS512"] if self._secret else [key.algorithm_name],
            issuer=self._settings.jwt_issuer,
            audience=self._settings.jwt_audience,
            options={"require": ["exp", "sub"]},
            leeway=_LEEWAY_SECONDS,  # For a token from a clock that is ahead of ours. Expiry gets none.
        )
        expires_at = float(claims["exp"])
        if expires_at <= time.time():
            raise jwt.ExpiredSignatureError("Signature has expired")
        tenant_claim = self._settings.jwt_tenant_claim
        tenant = claims.get(tenant_claim) if tenant_claim else claims.get("tenant", "default")
        if type(tenant) not in (str, int):
            raise jwt.InvalidTokenError(f"Its claim {tenant_claim or 'tenant'} must name a tenant")
        return Principal(claims["sub"], str(tenant), _scopes_in(claims)), expires_at

    async def _key(self, id: str | None) -> jwt.PyJWK:
        """Return the issuer's key with this id. The keys are fetched again if the id is unknown or the keys are old."""
        keys_are_old = time.monotonic() - self._fetched_at > KEYS_KEPT_SECONDS
        # A token whose key is known does not wait for a fetch that another request has started.
        if id not in self._keys or (keys_are_old and not self._fetching.locked()):
            async with self._fetching:
                if time.monotonic() - self._asked_at > FETCH_PAUSE_SECONDS:
                    await self._fetch()
        if not self._keys:
            raise Unavailable("The keys that sign tokens cannot be fetched. Try again shortly")
        if id not in self._keys:
            raise jwt.InvalidTokenError("It is signed with a key that its issuer does not publish")
        return self._keys[id]

    async def _fetch(self) -> None:
        """Fetch the issuer's public signing keys. If that fails, keep the previous keys."""
        client = jwt.PyJWKClient(self._settings.jwks_url or "", cache_jwk_set=False, timeout=5)
        try:
            published = (await asyncio.to_thread(client.get_jwk_set)).keys
        except (jwt.PyJWTError, OSError, ValueError) as error:
            logger.warning("The keys at --jwks-url cannot be fetched, so those from before are kept: %s", error)
        else:
            usable = [key for key in published if key.public_key_use in (None, "sig") and key.key_type != "oct"]
            self._keys = {key.key_id: key for key in usable}
            if len(usable) == 1:  # A token need not name the issuer's only key.
                self._keys[None] = usable[0]
            self._fetched_at = time.monotonic()
        self._asked_at = time.monotonic()


def _scopes_in(claims: dict[str, Any]) -> set[str]:
    """Return a token's scopes. Issuers put them in one of three claims, as a list or as text with spaces."""
    scopes: set[str] = set()
    for name in ("scope", "scp", "permissions"):
        claim = claims.get(name)
        if isinstance(claim, str):
            scopes.update(claim.split())
        elif isinstance(claim, list):
            scopes.update(scope for scope in claim if isinstance(scope, str))
    return scopes
