"""Verifies JSON Web Tokens that are signed with a shared secret, or with a key that their issuer publishes."""

import asyncio
import logging
import math
import time
from typing import Any
from urllib.parse import urlsplit

import jwt

from wakeline.errors import SetupError, Unavailable
from wakeline.records.principal import Principal
from wakeline.server.http.jwt_claims import check_audience, check_claim_settings, principal_in
from wakeline.server.http.local_only import is_loopback
from wakeline.server.settings import Settings

logger = logging.getLogger("wakeline")
KEYS_KEPT_SECONDS = 300
FETCH_PAUSE_SECONDS = 1
"""Tokens that name an unknown key make us ask the issuer at most this often. They wait for its answer."""
_RETRY_SECONDS = 10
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
        check_claim_settings(settings)
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._began_at = self._ended_at = -math.inf
        """When the latest fetch began and ended."""
        self._fetched_at = self._failed_at = -math.inf
        """When a fetch last succeeded, and when a fetch last failed."""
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
            options={"require": ["exp", "sub"], "verify_aud": False},
            leeway=_LEEWAY_SECONDS,  # For a token from a clock that is ahead of ours. Expiry gets none.
        )
        expires_at = float(claims["exp"])
        if expires_at <= time.time():
            raise jwt.ExpiredSignatureError("Signature has expired")
        check_audience(claims, self._settings.jwt_audience)
        return principal_in(claims, self._settings), expires_at

    async def _key(self, id: str | None) -> jwt.PyJWK:
        """Return the issuer's key with this id. The keys are fetched again if the id is unknown or the keys are old."""
        now = time.monotonic()
        if id not in self._keys:
            async with self._fetching:
                # A fetch that began before the token arrived may have missed a key that was published just now.
                if id not in self._keys and self._began_at <= now:
                    await asyncio.sleep(self._ended_at + FETCH_PAUSE_SECONDS - time.monotonic())
                    await self._fetch()
        elif self._keys_are_due(now) and not self._fetching.locked():  # A known key waits for nobody else's fetch.
            async with self._fetching:
                await self._fetch()
        if not self._keys:
            raise Unavailable("The keys that sign tokens cannot be fetched. Try again shortly")
        if id not in self._keys:
            raise jwt.InvalidTokenError("It is signed with a key that its issuer does not publish")
        return self._keys[id]

    def _keys_are_due(self, now: float) -> bool:
        """Return whether the keys are old, and no fetch has failed a moment ago."""
        return now - self._fetched_at > KEYS_KEPT_SECONDS and now - self._failed_at > _RETRY_SECONDS

    async def _fetch(self) -> None:
        """Fetch the issuer's public signing keys. If that fails, keep the previous keys."""
        client = jwt.PyJWKClient(self._settings.jwks_url or "", cache_jwk_set=False, timeout=5)
        self._began_at = time.monotonic()
        try:
            published = (await asyncio.to_thread(client.get_jwk_set)).keys
        except (jwt.PyJWTError, OSError, ValueError) as error:
            logger.warning("The keys at --jwks-url cannot be fetched, so those from before are kept: %s", error)
            self._failed_at = time.monotonic()
        else:
            usable = [key for key in published if key.public_key_use in (None, "sig") and key.key_type != "oct"]
            self._keys = {key.key_id: key for key in usable}
            if len(usable) == 1:  # A token need not name the issuer's only key.
                self._keys[None] = usable[0]
            self._fetched_at = time.monotonic()
        self._ended_at = time.monotonic()
