"""The manual's settings for each issuer, with tokens in the shape that the issuer documents."""

import re
import time
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.access.test_authentication import CLAIMED, SECRET, by_secret, identifier, issuer  # noqa: F401
from wakeline import Principal
from wakeline.server.http.auth import Unauthenticated

MANUAL = (Path(__file__).parents[2] / "docs" / "security.md").read_text()
KEY = rsa.generate_private_key(65537, 2048)
AUTH0 = {
    "iss": "https://DOMAIN/",
    "sub": "auth0|61",
    "aud": ["API_IDENTIFIER", "https://DOMAIN/userinfo"],
    "azp": "spa",
    "scope": "openid profile admin",
    "org_id": "org_a",
    "permissions": ["entities:write"],
}
CLERK = {
    "iss": "https://DOMAIN",
    "sub": "user_1",
    "azp": "FRONT_END_ORIGIN",
    "sid": "sess_1",
    "v": 2,
    "fva": [7, -1],
    "sts": "active",
    "o": {"id": "org_a", "slg": "acme", "rol": "admin", "per": "read,manage", "fpm": "3"},
}
COGNITO = {
    "iss": "https://cognito-idp.REGION.amazonaws.com/POOL_ID",
    "sub": "5f1c",
    "client_id": "CLIENT_ID",
    "token_use": "access",
    "version": 2,
    "scope": "aws.cognito.signin.user.admin",
    "cognito:groups": ["entities:write"],
    "username": "ann",
}
ENTRA = {
    "iss": "https://login.microsoftonline.com/DIRECTORY_ID/v2.0",
    "sub": "HKZp",
    "aud": "CLIENT_ID",
    "azp": "spa",
    "oid": "690a",
    "tid": "DIRECTORY_ID",
    "scp": "access_as_user admin",
    "roles": ["entities:write"],
    "ver": "2.0",
}
SUPABASE = {
    "iss": "https://PROJECT.supabase.co/auth/v1",
    "sub": "123e",
    "aud": "authenticated",
    "role": "authenticated",
    "aal": "aal1",
    "session_id": "9d2c",
    "is_anonymous": False,
    "app_metadata": {"provider": "email", "scopes": ["entities:write"]},
    "user_metadata": {"scopes": ["admin"]},
}


def sign(claims):
    return jwt.encode({**claims, "iat": int(time.time()), "exp": time.time() + 60}, KEY, "RS256", {"kid": "rsa"})


@pytest.fixture
def as_in_the_manual(issuer):  # noqa: F811
    """Gives a function that identifies tokens with an issuer's row of settings. Only the keys come from loopback."""
    issuer.keys["rsa"] = KEY

    def make(name, **changes):
        row = re.search(rf"^\| {name} \| `https.*", MANUAL, re.MULTILINE)[0]
        names = ("jwt_issuer", "jwks_url", "jwt_audience", "jwt_tenant_claim", "jwt_scope_claim")
        settings = dict(zip(names, re.findall("`(.*?)`", row), strict=True))
        return identifier(**settings | {"jwks_url": issuer.settings["jwks_url"]} | changes)

    return make


@pytest.mark.parametrize(
    ("name", "claims", "principal", "audience_claim"),
    [
        ("Auth0", AUTH0, Principal("auth0|61", "org_a", ["entities:write"]), "aud"),
        ("Clerk", CLERK, Principal("user_1", "org_a", ["admin"]), "azp"),
        ("Cognito", COGNITO, Principal("5f1c", "default", ["entities:write"]), "client_id"),
        ("Entra", ENTRA, Principal("HKZp", "default", ["entities:write"]), "aud"),
        ("Supabase", SUPABASE, Principal("123e", "default", ["entities:write"]), "aud"),
    ],
)
async def test_the_settings_take_an_issuers_token_and_none_for_another_service(
    as_in_the_manual, name, claims, principal, audience_claim
):
    identify = as_in_the_manual(name)
    assert (await identify(sign(claims))).principal == principal
    with pytest.raises(Unauthenticated, match="--jwt-audience"):
        await identify(sign(claims | {audience_claim: "other"}))


@pytest.mark.parametrize(
    ("name", "claims", "claim"), [("Auth0", AUTH0, "org_id"), ("Clerk", CLERK, "o.id"), ("Entra", ENTRA, "tid")]
)
async def test_a_token_that_names_an_organisation_needs_a_decision(as_in_the_manual, name, claims, claim):
    with pytest.raises(Unauthenticated, match=f"--jwt-tenant-claim {claim} .* --jwt-tenant-claim none"):
        await as_in_the_manual(name, jwt_tenant_claim=None)(sign(claims))
    assert (await as_in_the_manual(name, jwt_tenant_claim="none")(sign(claims))).principal.tenant == "default"


async def test_the_client_does_not_stand_in_for_an_audience_that_is_named(as_in_the_manual):
    with pytest.raises(Unauthenticated, match="Its aud"):
        await as_in_the_manual("Cognito")(sign(COGNITO | {"aud": "https://other.example"}))


async def test_a_session_that_is_pending_or_has_no_organisation_is_refused(as_in_the_manual):
    for changes, reason in (({"sts": "pending"}, "pending"), ({"o": None}, "o.id must name a tenant")):
        with pytest.raises(Unauthenticated, match=reason):
            await as_in_the_manual("Clerk")(sign(CLERK | changes))


async def test_scopes_come_only_from_the_claim_that_is_named():
    url = "https://acme.example/roles"
    token = by_secret(scope="admin", scp="admin", permissions=["admin"], **{url: ["a", 1]})
    for claim, scopes in ((None, set()), (url, {"a"}), ("scope.deeper", set())):
        identify = identifier(jwt_secret=SECRET, **CLAIMED | {"jwt_scope_claim": claim})
        assert (await identify(token)).principal.scopes == scopes
