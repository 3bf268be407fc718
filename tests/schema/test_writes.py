from tests.schema.models import create, draft, faults, get, new, update
from tests.server.library import UNKNOWN

PARTS = [{"label": "bolt", "weight": 5}, {"label": "nut"}]


async def test_an_omitted_field_stays_and_null_clears(server):
    id = await new(server, "Job", code="A", note="soon", state="on_hold", site={"town": "Ely", "floor": 2})
    payload = await update(server, "Job", id, {"note": None, "site": {"floor": 3}}, "note state site { town floor }")
    assert payload["it"] == {"note": None, "state": "on_hold", "site": {"town": "Ely", "floor": 3}}


async def test_children_that_carry_their_lineage_keep_their_history_and_others_are_new(server):
    id = await new(server, "Job", code="A", parts=PARTS)
    bolt, nut = (await get(server, "Job", id, "parts { lineageId ecsId }"))["parts"]
    parts = [{"label": "nut"}, {"lineageId": bolt["lineageId"], "label": "screw"}]
    fields = "parts { lineageId label weight _version { previous { ecsId } } }"
    other, screw = (await update(server, "Job", id, {"parts": parts}, fields))["it"]["parts"]
    assert other["lineageId"] not in (bolt["lineageId"], nut["lineageId"])
    assert screw == {**parts[1], "weight": 5, "_version": {"previous": {"ecsId": bolt["ecsId"]}}}


async def test_a_child_moves_to_another_field_by_its_lineage(server):
    id = await new(server, "Job", code="A", parts=PARTS)
    bolt, nut = (await get(server, "Job", id, "parts { lineageId }"))["parts"]
    moved = {"parts": [nut], "spare": bolt}
    assert (await update(server, "Job", id, moved, "parts { lineageId } spare { lineageId }"))["it"] == moved


async def test_a_child_has_an_update_of_its_own(server):
    id = await new(server, "Job", code="A", parts=PARTS)
    bolt, _ = (await get(server, "Job", id, "parts { lineageId }"))["parts"]
    assert (await update(server, "Part", bolt["lineageId"], {"weight": 9}, "label"))["it"] == {"label": "bolt"}
    assert await get(server, "Job", id, "parts { weight }") == {"parts": [{"weight": 9}, {"weight": 1}]}


async def test_an_update_of_an_old_version_is_merged_or_conflicts(server):
    id = await new(server, "Job", code="A")
    base = (await get(server, "Job", id, "ecsId"))["ecsId"]
    await update(server, "Job", id, {"note": "first"})
    merged = await update(server, "Job", id, {"tags": ["x"]}, "note tags", base=base)
    assert merged["it"] == {"note": "first", "tags": ["x"]}
    clash = await update(server, "Job", id, {"note": "second"}, "note", base=base)
    assert (clash["it"], clash["conflicts"]) == ({"note": "first"}, [{"path": "/note"}])
    assert clash["errors"][0]["code"] == "CONFLICT"


async def test_a_write_that_is_repeated_with_its_key_happens_once(server):
    text = 'mutation { jobCreate(input: {code: "A"}, idempotencyKey: "k") { job { lineageId } errors { code } } }'
    made = await server.one(text)
    assert await server.one(text) == made
    id, add = made["job"]["lineageId"], {"parts": [{"label": "bolt"}]}
    first, again = [await update(server, "Job", id, add, "parts { lineageId }", key="k") for _ in range(2)]
    assert first == again and first["commit"]


async def test_an_error_names_the_input_at_fault(server):
    id, pet = await new(server, "Job", code="A"), await new(server, "Pet", name="Tom")
    for given, path in [
        ({"code": None}, ["code"]),
        ({"lineageId": pet}, ["lineageId"]),
        ({"parts": [{"label": "a"}, {"weight": 2}]}, ["parts", "1", "label"]),
        ({"parts": [{"lineageId": pet}]}, ["parts", "0", "lineageId"]),
        ({"paid": [{"key": "a", "value": {"cash": {}}}]}, ["paid", "0", "value", "cash", "amount"]),
    ]:
        assert faults(await update(server, "Job", id, given)) == [("INVALID", ["input", *path])]
    assert faults(await create(server, "Sample", day="soon")) == [("INVALID", ["input", "day"])]
    assert faults(await update(server, "Job", id, {}, base=UNKNOWN)) == [("NOT_FOUND", ["baseVersion"])]
    assert faults(await update(server, "Job", id, {}, branch=UNKNOWN)) == [("NOT_FOUND", ["branchId"])]


async def test_an_unknown_id_or_one_of_another_type_names_nothing(server):
    for id in (UNKNOWN, await new(server, "Pet", name="Tom")):
        assert await get(server, "Job", id, "code") is None
        assert faults(await update(server, "Job", id, {"note": "x"})) == [("NOT_FOUND", ["lineageId"])]
        async with server.subscribe("subscription($id: ID!) { jobChanged(lineageId: $id) { code } }", id=id) as events:
            assert "NOT_FOUND" in str(await events.raw())
    assert await server.one('{ job(key: "none") { code } }') is None


async def test_the_cache_key_stays_for_a_head_and_differs_for_history_and_branches(server):
    id, branch = await new(server, "Job", code="A", parts=PARTS[:1]), await draft(server)
    ids = "_id parts { _id }"
    live = await get(server, "Job", id, ids)
    assert (await update(server, "Job", id, {"note": "x"}, ids))["it"] == live
    assert await server.one(f'{{ job(key: "A") {{ {ids} }} }}') == live
    typed = f"entity {{ ... on Job {{ {ids} }} }}"
    lineage = await server.one(f'{{ lineage(id: "{id}") {{ head {{ {typed} }} versions {{ nodes {{ {typed} }} }} }} }}')
    assert lineage["head"]["entity"] == live
    drafted = (await update(server, "Job", id, {"note": "y"}, ids, branch=branch))["it"]
    others = [drafted, *(version["entity"] for version in lineage["versions"]["nodes"])]
    assert len({each["_id"] for each in (live, *others)}) == 4
    assert live["parts"] not in [each["parts"] for each in others]


async def test_a_subscriber_gets_the_entity_now_then_each_change_then_null(server):
    id = await new(server, "Job", code="A")
    async with server.subscribe("subscription($id: ID!) { jobChanged(lineageId: $id) { _id note } }", id=id) as events:
        assert await events.next() == {"_id": id, "note": None}
        await update(server, "Job", id, {"note": "x"})
        assert await events.next() == {"_id": id, "note": "x"}
        await server.one("mutation($id: ID!) { entityDelete(lineageId: $id) { errors { code } } }", id=id)
        assert (await events.raw())["payload"] == {"data": {"jobChanged": None}}
