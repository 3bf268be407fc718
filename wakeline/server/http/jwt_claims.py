"""Reads a caller's user, tenant and scopes from the claims of a JWT whose signature has been checked."""

from typing import Any

import jwt

from wakeline.errors import SetupError
from wakeline.limits import flag
from wakeline.records.principal import Principal
from wakeline.server.settings import Settings

Claims = dict[str, Any]
_NO_TENANTS = "none"
_ORGANISATION_CLAIMS = (
    "org_id",  # Auth0, WorkOS, and version 1 of Clerk's tokens
    "o.id",  # Clerk
    "tid",  # Entra
    "org_name",
    "org_code",
    "org",
    "organization_id",
    "organization",
    "tenant_id",
    "firebase.tenant",
)
_EDITED_BY_USERS = {"user_metadata", "unsafe_metadata"}
"""The claims of Supabase and Clerk that a user can set for themselves."""


def check_claim_settings(settings: Settings) -> None:
    """Raise `SetupError` if the settings take the tenant or the scopes from a claim that users can edit."""
    for setting in ("jwt_tenant_claim", "jwt_scope_claim"):
        name = getattr(settings, setting) or ""
        if _EDITED_BY_USERS.intersection(name.split(".")):
            raise SetupError(
                f"{flag(setting)}: users can set {name} themselves. Name a claim that only you can set, such as one "
                "in app_metadata"
            )


def principal_in(claims: Claims, settings: Settings) -> Principal:
    """Return the caller that a token stands for. Raise `jwt.PyJWTError` if the claims do not let them in."""
    if claims.get("sts") == "pending":  # Clerk's word for a user who has not finished signing in.
        raise jwt.InvalidTokenError("Its session is still pending")
    return Principal(claims["sub"], _tenant(claims, settings.jwt_tenant_claim), _scopes(claims, settings))


def check_audience(claims: Claims, audience: str | None) -> None:
    """Raise `jwt.PyJWTError` unless a token is meant for this audience.

    The tokens of Cognito and Clerk have no `aud`, and name the client that they were given to instead.
    """
    for name in ("aud", "client_id", "azp"):
        if name in claims:
            named = claims[name]
            if named == audience or (isinstance(named, list) and audience in named):
                return
            raise jwt.InvalidAudienceError(f"Its {name} is not the server's --jwt-audience")
    raise jwt.MissingRequiredClaimError("aud")


def _tenant(claims: Claims, name: str | None) -> str:
    if name == _NO_TENANTS:
        return "default"
    if name:
        tenant = _claim(claims, name)
    else:
        _refuse_organisation(claims)
        tenant = claims.get("tenant", "default")
    if type(tenant) not in (str, int):
        raise jwt.InvalidTokenError(f"Its claim {name or 'tenant'} must name a tenant")
    return str(tenant)


def _refuse_organisation(claims: Claims) -> None:
    """Refuse a token that names an organisation, since a guess could let two organisations share their data."""
    for name in _ORGANISATION_CLAIMS:
        if _claim(claims, name) not in (None, ""):
            raise jwt.InvalidTokenError(
                f"It names an organisation. Start the server with --jwt-tenant-claim {name} to give each organisation "
                f"a tenant, or with --jwt-tenant-claim {_NO_TENANTS} to keep everyone in the tenant default"
            )


def _scopes(claims: Claims, settings: Settings) -> list[str]:
    """Return the scopes in the claim that the settings name, which is a list or else text with spaces."""
    if not settings.jwt_scope_claim:
        return []
    claim = _claim(claims, settings.jwt_scope_claim)
    if isinstance(claim, str):
        return claim.split()
    if isinstance(claim, list):
        return [scope for scope in claim if isinstance(scope, str)]
    return []


def _claim(claims: Claims, name: str) -> Any:
    """Return the claim with this name, or else the value at this dotted path, or None. A name may be a URL."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for part in name.split("."):
        if not isinstance(value, dict):
            return None
        value = value.get(part)
    return value
