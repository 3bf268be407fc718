"""A `SecretStr` goes in, and comes out only as its mask."""

import json

import pytest

from tests.access.shop import invoke, order
from tests.access.test_owners import LINEAGE
from tests.resolvers.history.bank import Enum, call, draft, edit, mutate, run, thread
from tests.server.library import read
from wakeline.entities.values.scalars import MASK

PIN = "hunter2"


@pytest.fixture
async def made(admin):
    return await order(admin, "A", "root", pin=PIN)


async def test_history_and_conflicts_show_the_mask(made, admin):
    _, branch = await draft(admin)
    await edit(admin, made["lineage"], branch, pin=f"{PIN} there")
    await edit(admin, made["lineage"], pin=f"{PIN} here")
    clash = "conflicts { message base current incoming } changes { before after } errors { message }"
    answers = [
        await read(admin, "lineage", made["lineage"], LINEAGE),
        await read(admin, "lineage", made["lineage"], 'head { blame(path: "/pin") { value } }'),
        await admin.query("query($it: String!) { resolve(reference: $it) }", it=f"@{made['lineage']}.pin"),
        await mutate(admin, "branchMerge", clash, branchId=branch),
        await mutate(admin, "commitRevert", clash, commitId=made["commit"], onConflict=Enum("OVERWRITE")),
    ]
    for text in map(json.dumps, answers):
        assert MASK in text and PIN not in text


async def test_a_patch_can_neither_copy_a_secret_out_nor_guess_at_it(made, admin):
    async def patch(**operation):
        fields = "errors { message } lineage { head { data } }"
        return json.dumps(await mutate(admin, "entityPatch", fields, lineageId=made["lineage"], patch=[operation]))

    assert PIN not in await patch(op="copy", path="/note", **{"from": "/pin"})
    right, wrong = [(await patch(op="test", path="/pin", value=guess)).replace(guess, "") for guess in (PIN, "hunter3")]
    assert right == wrong
    assert PIN not in await patch(op="move", path="/code", **{"from": "/pin"})


async def test_neither_a_tools_result_nor_a_reference_gives_a_secret_away(made, admin, shop):
    steps = call("show", order="@it") + call("echo", text="@it.pin"), call("amend", order="@it", note="x")
    turn = await run(admin, await thread(admin, it=made["lineage"]), *steps)
    assert MASK in json.dumps(turn) and PIN not in json.dumps(turn) + repr(shop.seen.messages)
    for name, parameter in (("echo", "text"), ("fill", "size")):
        assert PIN not in json.dumps(await invoke(admin, name, **{parameter: f"@{made['lineage']}.pin"}))
