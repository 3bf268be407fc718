import asyncio
import base64

from tests.counting import CommandCounter
from tests.schema.models import draft, load, new, update
from tests.server.library import new_thread, pages, send
from tests.serving import serving


async def codes(server, arguments):
    return [code for page in await pages(server, f"{{ jobList({arguments}, PAGE) NODES }}", "code") for code in page]


async def test_a_list_is_filtered_sorted_and_paged(server):
    jobs = [
        {"code": "c", "site": {"town": "Ely", "floor": 1}, "tags": ["big"]},
        {"code": "a", "site": {"town": "Rye", "floor": 3}, "state": "on hold"},
        {"code": "e", "note": "call first"},
        {"code": "b", "site": {"town": "Ely", "floor": 2}, "tags": ["bigger"]},
    ]
    for job in jobs:
        await load(server, "Job", [job])
    for arguments, expected in {
        "": "caeb",
        "orderBy: {code: DESC}": "ecba",
        "orderBy: {site: {floor: ASC}}": "ecba",
        "where: {state: {eq: on_hold}}": "a",
        "where: {state: {oneOf: [open]}}, orderBy: {code: ASC}": "bce",
        'where: {site: {town: {eq: "Ely"}, floor: {gt: 1, lt: null}}}': "b",
        'where: {tags: {contains: "big"}}': "c",
        'where: {note: {contains: "first"}}': "e",
        "where: {note: {eq: null}}": "cab",
    }.items():
        assert "".join(await codes(server, arguments)) == expected, arguments


async def test_a_filter_tells_apart_values_that_the_store_cannot(server):
    job = await new(server, "Job", code="A")
    near = {"big": 2**70, "price": "0.1", "at": "9000-01-01T00:00:00Z", "text": "x" * 300, "colour": 1}
    wanted = {"big": str(2**70 + 1), "price": "0.1" + "0" * 20 + "1", "at": "9000-01-01T00:00:00.000001Z"}
    wanted |= {"text": "x" * 301, "colour": "BLUE", "job": job, "url": "https://example.com/", "day": "2030-01-01"}
    await load(server, "Sample", [near])
    id = await new(server, "Sample", **wanted)
    for name, value in wanted.items():
        text = "query($where: SampleFilter) { sampleList(where: $where) { totalCount nodes { lineageId } } }"
        assert await server.one(text, where={name: {"eq": value}}) == {"totalCount": 1, "nodes": [{"lineageId": id}]}


async def test_a_list_on_a_branch_goes_by_the_branch_s_values(server):
    first, *_ = [await new(server, "Job", code=code) for code in "abc"]
    branch = await draft(server)
    await update(server, "Job", first, {"code": "d"}, branch=branch)
    assert await codes(server, f'branchId: "{branch}", orderBy: {{code: ASC}}') == ["b", "c", "d"]
    assert await codes(server, f'branchId: "{branch}", where: {{code: {{lt: "c"}}}}') == ["b"]
    assert await codes(server, "orderBy: {code: ASC}") == ["a", "b", "c"]


async def test_a_bad_page_size_or_cursor_is_refused(server):
    cursors = ["?", "[]", '[1,"NaN",1,"a",1.0,true]', '[1,"1",-1,"a",1.0,true]', '[1,"1",1,"a",{"$ne":null},true]']
    refused = {f'after: "{base64.urlsafe_b64encode(cursor.encode()).decode()}"': "INVALID" for cursor in cursors}
    for arguments, code in {**refused, "first: -1": "INVALID", "first: 501": "LIMIT_EXCEEDED"}.items():
        body = await server.raw(f"{{ jobList(orderBy: {{code: ASC}}, {arguments}) {{ totalCount }} }}")
        assert body["errors"][0]["extensions"] == {"code": code}


async def test_a_page_of_200_takes_as_many_database_commands_as_one_of_10(app, mongo_store, tenant, monkeypatch):
    monkeypatch.setattr("wakeline.runtime.scheduler.Scheduler.sweep", lambda _: asyncio.Event().wait())  # It polls.
    async with serving(app, mongo_store, tenant) as server:
        await load(server, "Job", [{"code": f"{n:03}", "parts": [{"label": "a"}, {"label": "b"}]} for n in range(200)])
        for n in (0, 5, 50, 120, 199):
            await send(server, await new_thread(server), f'touch {{"job": "{n:03}"}}')
    commit = "commit { author turn { input } toolExecution { tool step { turn { status } } } }"
    nodes = f"nodes {{ code parts {{ label _version {{ commit {{ id }} }} }} _version {{ {commit} }} }}"
    counter, counts = CommandCounter(), []
    for size in (10, 200):
        async with serving(app, counter.around(mongo_store), tenant) as cold:
            with counter.counting() as calls:
                page = await cold.one(f"{{ jobList(first: {size}, orderBy: {{code: ASC}}) {{ {nodes} }} }}")
        assert sum(bool(job["_version"]["commit"]["turn"]) for job in page["nodes"]) == (2 if size == 10 else 5)
        counts.append(calls)
    assert sorted(counts[0]) == sorted(counts[1])
