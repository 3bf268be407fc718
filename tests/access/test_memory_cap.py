"""The default limits, against `wakeline serve` with little memory."""

import asyncio
import json
import resource
import sys

import pytest

from tests.access.shop import STAFF, invoke, order, signed_in
from tests.access.test_limits import ERRORS, aliased, create, deep, nested, refused
from tests.resolvers.history.bank import mutate, thread
from tests.serving import WAIT_SECONDS, serve_process

MIB = 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can cap another process")
async def test_what_is_far_too_large_is_refused_within_half_a_gibibyte(mongo_url, tenant, tmp_path, request):
    (tmp_path / "app.py").write_text("from tests.access.shop import Shop\napp = Shop().app\n")
    env = {"PYTHONPATH": str(request.config.rootpath)}
    async with serve_process("app.py", "--mongo-url", mongo_url, cwd=tmp_path, env=env) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (512 * MIB, 512 * MIB))
        alice = signed_in(server, tenant, "alice", *STAFF)
        id, made = await thread(alice), await order(alice, "A", "alice")

        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        head = f"POST /graphql HTTP/1.1\r\nHost: localhost\r\nAuthorization: {alice.token}\r\n"
        writer.write(f"{head}Content-Type: application/json\r\nContent-Length: {2**40}\r\n\r\n".encode())
        assert b" 413 " in await asyncio.wait_for(reader.readline(), WAIT_SECONDS)
        writer.close()
        assert refused(await alice.raw("{ __typename }", padding="x" * 32 * MIB), "max_request_bytes")
        await alice.query("{ __typename }", padding="x" * (32 * MIB - 100))

        say = f"mutation($id: ID!, $text: String!) {{ messageAdd(threadId: $id, text: $text) {{ {ERRORS} }} }}"
        assert not (await alice.one(say, id=id, text="x" * 8 * MIB))["errors"]
        assert refused(await alice.one(say, id=id, text="x" * (8 * MIB + 1)), "max_value_bytes")
        assert refused(await create(alice, "Notice", text="x" * 8 * MIB), "max_value_bytes")
        assert "--max-value-bytes" in (await invoke(alice, "fill", size=8 * MIB + 1))["error"]
        assert not (await create(alice, "Notice", data=nested(64)))["errors"]
        for depth in (65, 400):
            assert refused(await create(alice, "Notice", data=nested(depth)), "max_nesting")
        assert refused(
            await mutate(alice, "entityImport", ERRORS, type="Notice", records=[{}] * 10_001), "max_commit_roots"
        )

        await alice.query(deep(20))
        await alice.query(aliased(100))
        doubling = "".join(f"fragment F{n} on Query {{ ...F{n + 1} ...F{n + 1} }}" for n in range(60))
        pages = "{ lineages(first: 500) { nodes { versions(first: 500) { nodes { children { nodes { path } } } } } } }"
        for limit, text in [
            ("max_query_depth", deep(21)),
            ("max_query_depth", deep(5_000)),
            ("max_query_aliases", aliased(101)),
            ("max_query_tokens", aliased(100_000)),
            ("max_page_size", "{ lineages(first: 501) { totalCount } }"),
            ("max_answer_objects", pages),
            ("max_answer_objects", f"{{ ...F0 }} {doubling} fragment F60 on Query {{ agents {{ name }} }}"),
        ]:
            assert refused(await alice.raw(text), limit)

        blame = "query($id: ID!, $path: String!) { version(ecsId: $id) { blame(path: $path) { path } } }"
        assert await alice.one(blame, id=made["version"], path="/" + "x" * 16 * MIB) == {"blame": None}
        reference = f"@{made['lineage']}[{json.dumps('x' * 16 * MIB)}"
        answer = await alice.raw("query($it: String!) { resolve(reference: $it) }", it=reference)
        assert answer["errors"][0]["extensions"]["code"] == "INVALID"

        assert await order(alice, "B", "alice") and "MemoryError" not in server.stderr()
