"""Tokens of each kind, on each transport."""

import asyncio
import json
import threading
import time
from base64 import urlsafe_b64encode
from hmac import digest
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from websockets import ConnectionClosed

from tests.access.shop import WRITE, Bearer, Shop, order, start
from tests.serving import WAIT_SECONDS, serving
from wakeline import Principal
from wakeline.errors import SetupError, Unavailable
from wakeline.server.http.auth import Authenticator, Unauthenticated
from wakeline.server.settings import Settings

KEY, SECRET = "k" * 16, "s" * 64
CLAIMED = {"jwt_issuer": "https://id.example", "jwt_audience": "shop", "jwt_scope_claim": "scope"}
STREAMS = {"sse": "text/event-stream", "multipart": 'multipart/mixed;boundary="graphql";subscriptionSpec="1.0"'}
WATCH = "subscription($id: ID!) { lineageChanged(id: $id) { key } }"
PLAIN = Shop(authenticate=None).app


def claims(**changes):
    usual = {"iss": "https://id.example", "aud": "shop", "sub": "alice", "exp": time.time() + 3600, "scope": WRITE}
    return {name: value for name, value in (usual | changes).items() if value is not None}


def by_secret(secret=SECRET, **changes):
    return jwt.encode(claims(**changes), secret)


def by_hand(header, secret=None):
    """A token that PyJWT would refuse to make."""
    parts = [header if isinstance(header, str) else json.dumps(header), json.dumps(claims())]
    body = b".".join(urlsafe_b64encode(part.encode()).rstrip(b"=") for part in parts)
    return (body + b"." + urlsafe_b64encode(digest(secret, body, "sha256") if secret else b"").rstrip(b"=")).decode()


def algorithm_of(key):
    return "ES256" if isinstance(key, ec.EllipticCurvePrivateKey) else "RS256"


def public_jwk(key):
    return jwt.get_algorithm_by_name(algorithm_of(key)).to_jwk(key.public_key(), True)


class Issuer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked += 1
        keys = self.server.keys.items()
        published = [public_jwk(key) | {"kid": id} for id, key in keys]
        self.wfile.write(self.server.broken or b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps({"keys": published}).encode())


@pytest.fixture
def issuer(monkeypatch):
    """Publishes its `keys`, or answers with `broken`."""
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Issuer) as it:
        it.keys, it.asked, it.broken = {"one": ec.generate_private_key(ec.SECP256R1())}, 0, None
        it.settings = {"jwks_url": f"http://127.0.0.1:{it.server_port}", **CLAIMED}
        it.sign = lambda id="one", **changes: jwt.encode(claims(**changes), it.keys[id], "ES256", {"kid": id})
        threading.Thread(target=it.serve_forever, args=[0.01]).start()
        yield it
        it.shutdown()


def identifier(**settings):
    return Authenticator(PLAIN, Settings(**settings)).identify


def stream(client, accept, id):
    body = {"query": WATCH, "variables": {"id": id}}
    return client.http.stream("POST", "/graphql", json=body, headers=client.headers | {"accept": accept})


async def closing_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        await asyncio.wait_for(socket.recv(), WAIT_SECONDS)
    return closed.value.rcvd.code


@pytest.mark.parametrize("kind", ["key", "secret", "jwks", "function"])
async def test_every_transport_takes_a_good_token_and_no_other(kind, issuer, mongo_store, tenant):
    async def authenticate(token):
        return Principal("alice", tenant, [WRITE]) if token == "open sesame" else None

    app, settings, token = {
        "key": (PLAIN, {"api_keys": f"{KEY}:alice:{tenant}:{WRITE} other"}, KEY),
        "secret": (PLAIN, {"jwt_secret": SECRET, **CLAIMED}, by_secret(tenant=tenant)),
        "jwks": (PLAIN, issuer.settings, issuer.sign(tenant=tenant)),
        "function": (Shop(authenticate=authenticate).app, {}, "open sesame"),
    }[kind]
    async with serving(app, mongo_store, tenant, **settings) as server:
        id = (await order(alice := Bearer(server, token), "A-1", "alice"))["lineage"]
        async with alice.subscribe(WATCH, id=id) as events:
            assert await events.next() == {"key": "A-1"}
        for accept in STREAMS.values():
            async with stream(alice, accept, id) as response:
                lines = response.aiter_lines()
                while "A-1" not in await anext(lines):
                    pass

        for stranger in (Bearer(server, None), Bearer(server, token[:-4] + "AAAA")):
            for accept in ("application/json", *STREAMS.values()):
                async with stream(stranger, accept, id) as response:
                    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
            response = await server.http.get("/graphql?query={__typename}", headers=stranger.headers)
            assert response.status_code == 401
            async with server.socket() as socket:
                await socket.send(json.dumps({"type": "connection_init", "payload": stranger.headers}))
                assert await closing_code(socket) == 4403


async def test_the_metrics_need_a_token(server, alice):
    for headers in ({}, {"authorization": "Bearer"}):
        refused = await server.http.get("/metrics", headers=headers)
        assert refused.status_code == 401 and "wakeline_" not in refused.text
    assert "wakeline_running_turns" in (await server.http.get("/metrics", headers=alice.headers)).text


async def test_a_request_without_a_token_is_refused_before_its_body_is_sent(server):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(b"POST /graphql HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: 9999\r\n\r\n")
    assert b" 401 " in await asyncio.wait_for(reader.readline(), WAIT_SECONDS)
    writer.close()
    await writer.wait_closed()


async def test_a_socket_takes_a_large_message_only_after_its_token(server, alice):
    large = json.dumps({"type": "ping", "payload": {"padding": "x" * 70_000}})
    async with server.socket() as socket:
        await socket.send(large)
        assert await closing_code(socket) == 4403
    async with server.socket() as socket:
        await socket.send(json.dumps({"type": "connection_init", "payload": alice.headers}))
        await socket.send(large)
        assert [json.loads(await socket.recv())["type"] for _ in range(2)] == ["connection_ack", "pong"]


async def test_only_an_api_key_can_name_the_user_local():
    async def authenticate(token):
        return Principal(token)

    settings = Settings(api_keys=f"{KEY}:local", jwt_secret=SECRET, **CLAIMED)
    identify = Authenticator(Shop(authenticate=authenticate).app, settings).identify
    assert (await identify(KEY)).principal == Principal("local")
    for token in ("local", by_secret(sub="local")):
        with pytest.raises(Unauthenticated, match="user local"):
            await identify(token)


async def test_a_socket_takes_its_token_from_the_header_too(server, alice):
    async with server.socket(additional_headers=alice.headers) as socket:
        await socket.send(json.dumps({"type": "connection_init"}))
        assert json.loads(await socket.recv())["type"] == "connection_ack"


async def test_subscribing_before_the_init_message_is_refused(server, alice):
    async with server.socket(additional_headers=alice.headers) as socket:
        await start(socket, "1", "subscription { commitAdded { id } }")
        assert await closing_code(socket) == 4401


async def test_a_socket_cannot_change_its_caller(alice, admin):
    async with alice.connected() as events:
        await events.socket.send(json.dumps({"type": "connection_init", "payload": admin.headers}))
        assert await closing_code(events.socket) == 4429


@pytest.mark.parametrize("how", ["expired", "revoked"])
async def test_subscriptions_end_when_their_token_does(how, mongo_store, tenant, monkeypatch):
    valid, now = {"token": Principal("alice", tenant, [WRITE])}, time.time()

    async def authenticate(token):
        return valid.get(token)

    monkeypatch.setattr("wakeline.server.http.guard.RECHECK_SECONDS", 0.02)
    async with serving(
        Shop(authenticate=authenticate).app, mongo_store, tenant, jwt_secret=SECRET, **CLAIMED
    ) as server:
        alice = Bearer(server, by_secret(tenant=tenant, exp=now + 3600) if how == "expired" else "token")
        id = (await order(alice, "A-1", "alice"))["lineage"]
        async with (
            alice.subscribe(WATCH, id=id) as events,
            stream(alice, STREAMS["sse"], id) as sse,
            stream(alice, STREAMS["multipart"], id) as multipart,
        ):
            assert await events.next() and sse.status_code == multipart.status_code == 200
            valid.clear()
            monkeypatch.setattr("wakeline.server.http.guard.time", type("Later", (), {"time": lambda: now + 3601}))
            assert await closing_code(events.socket) == 4403
            await asyncio.wait_for(asyncio.gather(sse.aread(), multipart.aread()), WAIT_SECONDS)


async def test_a_function_that_fails_lets_nobody_in_and_tells_nothing(mongo_store, tenant):
    async def authenticate(token):
        raise RuntimeError("postgres://hunter2")

    async with serving(Shop(authenticate=authenticate).app, mongo_store, tenant) as server:
        response = await Bearer(server, "token").post("{ __typename }")
        async with server.socket() as socket:
            await socket.send(json.dumps({"type": "connection_init", "payload": {"authorization": "token"}}))
            assert await closing_code(socket) == 1013 and "hunter2" not in socket.close_reason
    assert response.status_code == 503 and "hunter2" not in response.text


async def test_a_function_cannot_make_a_caller_local():
    async def authenticate(token):
        return Principal("alice", local=True)

    identity = await Authenticator(Shop(authenticate=authenticate).app, Settings()).identify("token")
    assert not identity.principal.local


async def test_a_jwt_gives_its_user_tenant_and_scopes():
    identify = identifier(jwt_secret=SECRET, jwt_tenant_claim="org", **CLAIMED)
    identity = await identify(by_secret(org=7, tenant="other", scope="a b", scp=["c"], permissions=["d", 1]))
    assert identity.principal == Principal("alice", "7", set("ab"))
    with pytest.raises(Unauthenticated, match="org must name a tenant"):
        await identify(by_secret(tenant="other"))


@pytest.mark.parametrize(
    "changes",
    [
        *({name: wrong} for name in ("iss", "aud") for wrong in ("other", None)),
        {"iss": "https://id"},
        *({"exp": wrong} for wrong in (None, time.time() - 1, "never")),
        {"nbf": time.time() + 86_400},
        *({"sub": wrong} for wrong in (None, "", "a" * 257, "\ud83d")),
        {"tenant": {"$ne": None}},
    ],
    ids=lambda changes: next(iter(changes)),
)
async def test_a_jwt_with_a_wrong_or_missing_claim_is_refused(changes, issuer):
    with pytest.raises(Unauthenticated):
        await identifier(jwt_secret=SECRET, **CLAIMED)(by_secret(**changes))
    with pytest.raises(Unauthenticated):
        await identifier(**issuer.settings)(issuer.sign(**changes))


async def test_a_jwt_cannot_choose_how_it_is_checked(issuer):
    with_secret, with_keys = identifier(jwt_secret=SECRET, **CLAIMED), identifier(**issuer.settings)
    assert await with_secret(by_hand({"alg": "HS256"}, SECRET.encode())) and await with_keys(issuer.sign())
    public = issuer.keys["one"].public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    forged = [by_hand({"alg": alg, "kid": "one"}) for alg in ("none", "None", None, ["HS256"])]
    forged += [by_hand({"alg": "HS256", "kid": id}, public) for id in ("one", ["one"])]
    forged += [by_hand("[" * 5_000), "..", by_secret("x" * 64)]
    for identify, of_other_kind in ((with_secret, issuer.sign()), (with_keys, by_secret())):
        for token in (*forged, of_other_kind):
            with pytest.raises(Unauthenticated):
                await identify(token)


async def test_a_new_key_is_fetched_and_a_withdrawn_one_stops_working(issuer, monkeypatch):
    monkeypatch.setattr("wakeline.server.http.jwts.FETCH_PAUSE_SECONDS", -1)
    identify, old = identifier(**issuer.settings), issuer.sign()
    assert await identify(old) and await identify(old) and issuer.asked == 1
    issuer.keys["two"] = ec.generate_private_key(ec.SECP256R1())
    assert await identify(issuer.sign("two")) and await identify(old)
    del issuer.keys["one"]
    monkeypatch.setattr("wakeline.server.http.jwts.KEYS_KEPT_SECONDS", -1)
    with pytest.raises(Unauthenticated):
        await identify(old)


async def test_a_key_that_was_published_just_after_a_fetch_works(issuer, monkeypatch):
    monkeypatch.setattr("wakeline.server.http.jwts.FETCH_PAUSE_SECONDS", 0.2)
    identify = identifier(**issuer.settings)
    assert await identify(issuer.sign())
    issuer.keys["two"] = ec.generate_private_key(ec.SECP256R1())
    assert all(await asyncio.gather(*(identify(issuer.sign("two")) for _ in range(5))))
    assert issuer.asked == 2


async def test_unknown_keys_do_not_flood_the_issuer(issuer, monkeypatch):
    monkeypatch.setattr("wakeline.server.http.jwts.FETCH_PAUSE_SECONDS", 3600)
    identify = identifier(**issuer.settings)
    tries = [identify(by_hand({"alg": "ES256", "kid": str(number)})) for number in range(20)]
    assert {*map(type, await asyncio.gather(*tries, return_exceptions=True))} == {Unauthenticated}
    assert issuer.asked == 1


@pytest.mark.parametrize(
    "broken", [b"nonsense\r\n", *(b"HTTP/1.0 200 OK\r\n\r\n" + body for body in (b"<html>", b'{"keys": [1]}'))]
)
async def test_an_issuer_that_is_down_leaves_the_known_keys_in_force(broken, issuer, monkeypatch):
    monkeypatch.setattr("wakeline.server.http.jwts.FETCH_PAUSE_SECONDS", -1)
    monkeypatch.setattr("wakeline.server.http.jwts.KEYS_KEPT_SECONDS", -1)
    identify = identifier(**issuer.settings)
    assert await identify(issuer.sign())
    issuer.broken = broken
    assert await identify(issuer.sign())
    with pytest.raises(Unavailable):
        await identifier(**issuer.settings)(issuer.sign())


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"api_keys": "short:alice"}, "16 characters"),
        ({"api_keys": KEY}, "KEY:USER"),
        ({"api_keys": f"{KEY}:alice,{KEY}:bob"}, "entry 2"),
        ({"api_keys": " , "}, "holds no key"),
        ({"jwt_secret": SECRET}, "--jwt-issuer"),
        ({"jwt_secret": "short", **CLAIMED}, "32 bytes"),
        ({"jwks_url": "http://id.example/keys", **CLAIMED}, "https://"),
        (CLAIMED, "no key"),
        ({"jwt_scope_claim": "roles"}, "no key"),
        ({"jwt_secret": SECRET, **CLAIMED, "jwt_tenant_claim": "user_metadata.org"}, "users can set"),
        ({"jwt_secret": SECRET, **CLAIMED, "jwt_scope_claim": "user_metadata.roles"}, "users can set"),
    ],
)
def test_weak_settings_are_refused_without_showing_them(settings, advice):
    with pytest.raises(SetupError, match=advice) as refused:
        identifier(**settings)
    assert KEY not in str(refused.value) and SECRET not in str(refused.value)
