"""Ann's and Ben's payslips in one payroll, which both can see."""

import json
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import Field, computed_field

from tests.access.shop import READ_ALL, STAFF, Shop, authenticate, invoke, signed_in
from tests.resolvers.history.bank import ERRORS, call, mutate, run
from tests.serving import serving
from wakeline import (
    Agent,
    App,
    Context,
    DeterministicDriver,
    Entities,
    Entity,
    EntityRegistry,
    Key,
    NotFound,
    Owner,
    Principal,
    tool,
)


class Line(Entity):
    text: str


class Slip(Entity):
    employee: Annotated[str, Owner]
    cents: int = 0
    lines: list[Line] = []


class Team(Entity):
    name: str
    slips: list[Slip] = Field([], max_length=2)


class Payroll(Entity):
    month: Annotated[str, Key]
    slips: list[Slip] = Field(min_length=1)
    best: Slip
    by_name: dict[str, Slip] = {}
    pair: tuple[Slip, str]
    teams: list[Team] = []

    @computed_field
    def total(self) -> int:
        return sum(slip.cents for slip in self.slips)


def anns():
    return Slip(employee="ann", cents=777, lines=[Line(text="hers")])


def total(payroll: Payroll) -> int:
    return payroll.total


def slips(payroll: Payroll) -> list[Slip]:
    return payroll.slips


def cents(slip: Slip) -> int:
    return slip.cents


def tamper(payroll: Payroll, how: str) -> None:
    if how == "change":
        payroll.slips[0].lines[0].text = "his"
    elif how == "remove":
        del payroll.slips[0]
    elif how == "move":
        payroll.teams[0].slips.append(payroll.slips.pop(0))
    elif how == "reorder":
        payroll.slips.reverse()
    else:
        payroll.slips[0].employee = "ben"


@tool(approval="changes")
def award(payroll: Payroll, to: str) -> Payroll:
    payroll.slips.append(Slip(employee=to, cents=5))
    return payroll


@tool(approval="changes")
def repeat_first(payroll: Payroll) -> None:
    payroll.slips.append(payroll.slips[0].clone())


@tool(approval="call", approver="audits")
def dispute(slip: Slip, amount: int) -> int:
    return amount


async def look_up(id: str, entities: Entities = Context()) -> str:
    return type(await entities.get(Entity, id)).__name__


@pytest.fixture
async def office(store, tenant):
    script = Shop()
    tools = [total, slips, cents, tamper, award, repeat_first, dispute, look_up]
    agent = Agent("teller", tools=tools, driver=DeterministicDriver.playing(script._obey))
    app = App(entities=[Payroll], agents=[agent], authenticate=authenticate)
    async with serving(app, store, tenant, max_requests_per_second=1e6) as server:

        def registry(user, *scopes):
            return EntityRegistry(store, [Payroll], principal=Principal(user, tenant, scopes))

        payroll = Payroll(
            month="May",
            slips=[anns(), Slip(employee="ben", cents=1), anns(), Slip(employee="ben", cents=2)],
            best=anns(),
            by_name={"ann": anns(), "ben": Slip(employee="ben", cents=3)},
            pair=(anns(), "x"),
            teams=[Team(name="A", slips=[anns()])],
        )
        await registry("root", "admin").register(payroll)
        yield SimpleNamespace(
            payroll=payroll,
            id=payroll.lineage_id,
            script=script,
            registry=registry,
            stored=lambda: registry("root", "admin").get(payroll.lineage_id),
            ann=signed_in(server, tenant, "ann", *STAFF),
            ben=signed_in(server, tenant, "ben", *STAFF),
            clerk=signed_in(server, tenant, "dora", "audits"),
            auditor=signed_in(server, tenant, "carol", READ_ALL),
        )


def shows_hers(answer):
    return any(sign in json.dumps(answer) for sign in (": 777", ":777", "hers"))


def amounts(slips):
    return [slip.cents for slip in slips]


async def patch(client, id, *operations, fields=ERRORS, base=None):
    steps = [
        dict(zip(("op", "path", "from" if op in ("move", "copy") else "value"), (op, *rest), strict=False))
        for op, *rest in operations
    ]
    return await mutate(client, "entityPatch", fields, lineageId=id, patch=steps, baseVersion=base)


async def data(client, id):
    return (await client.one("query($id: ID!) { lineage(id: $id) { head { data } } }", id=id))["head"]["data"]


async def test_each_reader_is_shown_their_own_children(office):
    mine = [{"employee": "ben", "cents": cents, "lines": []} for cents in (1, 2, 3)]
    assert await data(office.ben, office.id) == {
        "month": "May",
        "slips": mine[:2],
        "best": None,
        "by_name": {"ben": mine[2]},
        "pair": [None, "x"],
        "teams": [{"name": "A", "slips": []}],
        "total": 3,
    }
    assert (await data(office.ann, office.id))["total"] == 2 * 777
    assert await data(office.auditor, office.id) == office.payroll.model_dump(mode="json")
    typed = await office.ben.one(
        """{ payroll(key: "May") { slips { cents } best { cents } byName { key } pair { item0 { cents } item1 } total
             _version { children { totalCount nodes { path } } } } }"""
    )
    children = typed.pop("_version")["children"]
    assert [each["path"] for each in children["nodes"]] == ["/slips/0", "/slips/1", "/by_name/ben", "/teams/0"]
    assert children["totalCount"] == 4
    assert typed == {
        "slips": [{"cents": 1}, {"cents": 2}],
        "best": None,
        "byName": [{"key": "ben"}],
        "pair": {"item0": None, "item1": "x"},
        "total": 3,
    }


async def test_no_id_reaches_the_child_or_what_it_holds_even_once_it_is_deleted(office):
    query = """query($id: ID!, $ecs: ID!, $ref: String!) { lineage(id: $id) { type } version(ecsId: $ecs) { data }
      resolve(reference: $ref) diff(from: $ecs, to: $ecs) { path } commits(lineageId: $id) { nodes { id } } }"""
    slip, registry = office.payroll.slips[0], office.registry("ben")
    for _ in ("present", "deleted"):
        for entity in (slip, slip.lines[0]):
            ids = {"id": entity.lineage_id, "ecs": entity.ecs_id, "ref": f"@{entity.ecs_id}"}
            hers = await office.ann.query(query, **ids)
            assert hers["lineage"] and hers["version"] and hers["resolve"]
            assert await office.ben.query(query, **ids) == {
                **dict.fromkeys(["lineage", "version", "resolve", "diff"]),
                "commits": {"nodes": []},
            }
            for id in (entity.lineage_id, entity.ecs_id):
                assert "There is no Entity" in (await invoke(office.ben, "look_up", id=id))["error"]
                with pytest.raises(NotFound):
                    await registry.get(id)
            assert await registry.history(entity) == []
            attach = [{"handle": "it", "lineageId": entity.lineage_id}]
            refusals = [
                await mutate(office.ben, "threadCreate", agent="teller", attach=attach),
                await mutate(office.ben, "entityDelete", lineageId=entity.lineage_id),
                await patch(office.ben, entity.lineage_id),
            ]
            assert [each["errors"][0]["code"] for each in refusals] == ["NOT_FOUND"] * 3
        await mutate(office.ann, "entityDelete", lineageId=slip.lineage_id)
    assert amounts((await office.stored()).slips) == [1, 777, 2]


async def test_diffs_blame_and_references_count_positions_as_the_reader_sees_them(office):
    hers = await patch(office.ann, office.id, ("replace", "/slips/1/lines/0/text", "hers 2"), fields="commit { id }")
    fields = "commit { id changes { path before after } }"
    his = (await patch(office.ben, office.id, ("replace", "/slips/1/cents", 20), fields=fields))["commit"]
    assert his["changes"] == [{"path": "/slips/1/cents", "before": 2, "after": 20}]
    assert amounts((await office.stored()).slips) == [777, 1, 777, 20]
    answer = await office.ben.query(
        """query($id: ID!, $hers: ID!, $ref: String!) { commit(id: $hers) { changes { path } } resolve(reference: $ref)
          commits { nodes { changes { before after hunks { lines { text } } } } }
          lineage(id: $id) { head { mine: blame(path: "/slips/1/cents") { value commit { id } }
            list: blame(path: "/slips") { value } past: blame(path: "/slips/2") { value }
            best: blame(path: "/best/cents") { value } } } }""",
        id=office.id,
        hers=hers["commit"]["id"],
        ref=f"@{office.id}.slips[-2].cents",
    )
    head = answer["lineage"]["head"]
    assert not shows_hers(answer) and answer["commit"]["changes"] == [] and answer["resolve"] == 1
    assert (head["mine"], head["past"], head["best"]) == ({"value": 20, "commit": {"id": his["id"]}}, None, None)


async def test_a_conflict_shows_nothing_of_a_child_that_has_gone_to_another_owner(office):
    fields, base = "conflicts { path message base current incoming } errors { code message }", office.payroll.ecs_id
    await patch(office.ben, office.id, ("replace", "/slips/1/cents", 20))
    clash = await patch(office.ben, office.id, ("replace", "/slips/1/cents", 30), fields=fields, base=base)
    assert [(each["path"], each["current"]) for each in clash["conflicts"]] == [("/slips/1/cents", 20)]
    await patch(office.ben, office.id, ("replace", "/slips/1/employee", "ann"))
    await patch(office.ann, office.id, ("replace", "/slips/2/cents", 777))
    for step in (("replace", "/slips/1/cents", 30), ("remove", "/slips/1"), ("add", "/slips/1/lines/-", {"text": "x"})):
        clash = await patch(office.ben, office.id, step, fields=fields, base=base)
        assert clash["errors"] and not shows_hers(clash)
    assert (await office.stored()).slips[3].model_dump() == {"employee": "ann", "cents": 777, "lines": []}


async def test_it_survives_every_edit_of_what_holds_it(office):
    ben, id = office.ben, office.id
    new = {"employee": "ben", "cents": 9}
    typed = (
        "mutation($id: ID!) { payrollUpdate(lineageId: $id, input: {slips: [], byName: []}) { errors { message } } }"
    )
    edits = [
        (patch(ben, id, ("move", "/slips/0", "/slips/1")), [777, 2, 1, 777]),
        (patch(ben, id, ("remove", "/slips/0")), [777, 1, 777]),
        (patch(ben, id, ("replace", "/slips", [new]), ("replace", "/pair/1", "y")), [777, 9, 777]),
        (ben.one(typed, id=id), [777, 777]),
        (mutate(ben, "entityImport", type="Payroll", records=[{"month": "May", "slips": [new]}]), [777, 777, 9]),
        (patch(ben, id, ("copy", "/teams/-", "/teams/0")), [777, 777, 9]),
    ]
    for edit, expected in edits:
        assert (await edit)["errors"] == []
        assert amounts((await office.stored()).slips) == expected
    record = await data(ben, id) | {"slips": []}
    assert not (await mutate(ben, "entityImport", type="Payroll", records=[record], replace=True))["errors"]
    stored, first = await office.stored(), office.payroll
    kept = [*stored.slips, stored.best, *stored.by_name.values(), stored.pair[0], *stored.teams[0].slips]
    hers = [*first.slips[::2], first.best, first.by_name["ann"], first.pair[0], *first.teams[0].slips]
    assert [slip.ecs_id for slip in kept] == [slip.ecs_id for slip in hers]
    assert stored.teams[1].slips == []


async def test_no_other_user_can_change_move_or_remove_it(office):
    ben, id, mine = office.ben, office.id, {"employee": "ben", "cents": 777}
    for step in [
        ("remove", "/slips/2"),
        ("replace", "/best", mine),
        ("add", "/by_name/ann", mine),
        ("move", "/slips/-", "/best"),
        ("copy", "/slips/-", "/best"),
        ("move", "/teams/0/slips", "/slips"),
        ("remove", "/teams/0"),
        ("test", "/best/cents", 777),
    ]:
        assert (await patch(ben, id, step))["errors"], step
    for how in ("change", "remove", "move", "reorder", "take"):
        assert "a Slip that is not yours" in (await invoke(ben, "tamper", payroll="May", how=how))["error"]
    given = f'{{slips: [{{lineageId: "{office.payroll.slips[0].lineage_id}", employee: "ben"}}]}}'
    typed = await ben.one(f'mutation {{ payrollUpdate(lineageId: "{id}", input: {given}) {{ errors {{ message }} }} }}')
    assert "there is no Slip" in typed["errors"][0]["message"]
    assert (await mutate(ben, "entityDelete", lineageId=id))["errors"]
    assert (await office.stored()).ecs_id == office.payroll.ecs_id


@pytest.mark.parametrize("step", [("replace", "/slips/0/cents", 5), ("remove", "/slips/0")])
async def test_only_those_who_see_it_can_undo_a_change_to_it(office, step):
    commit = (await patch(office.ann, office.id, step, fields="commit { id }"))["commit"]["id"]
    (error,) = (await mutate(office.ben, "commitRevert", commitId=commit))["errors"]
    assert error["code"] == "NOT_FOUND"
    assert not (await mutate(office.ann, "commitRevert", commitId=commit))["errors"]
    assert amounts((await office.stored()).slips) == [777, 1, 777, 2]


async def test_a_draft_merges_beside_the_owners_edit(office):
    branch = await office.registry("ben").branch()
    async with branch.edit() as entities:
        (await entities.get(Payroll, "May")).slips[1].cents = 10
    await patch(office.ann, office.id, ("replace", "/slips/0/cents", 778))
    report = await branch.merge()
    assert [(each.path, each.after) for each in report.changes] == [("/slips/0/cents", 10)]
    assert amounts((await office.stored()).slips) == [778, 10, 777, 2]


async def test_a_tools_code_gets_the_whole_root_and_the_model_does_not(office):
    attach = [{"handle": "it", "lineageId": office.id}]
    thread = (await mutate(office.ben, "threadCreate", "thread { id }", agent="teller", attach=attach))["thread"]["id"]
    steps = call("total", payroll="@it"), call("slips", payroll="@it"), call("cents", slip="@it.slips[0]")
    await run(office.ben, thread, *steps)
    whole, listed, first = [each.text for each in office.script.seen.messages if each.call_id]
    assert (whole, first) == (str(2 * 777 + 3), "1")
    assert [(each["@handle"], each["cents"]) for each in json.loads(listed)] == [("@slip1", 1), ("@slip2", 2)]


@pytest.mark.parametrize(
    ("step", "shown"),
    [(call("award", payroll="May", to="ann"), [5]), (call("repeat_first", payroll="May"), [])],
)
async def test_an_approval_shows_what_the_call_writes_for_others_and_nothing_that_was_theirs(office, step, shown):
    thread = (await mutate(office.ben, "threadCreate", "thread { id }", agent="teller"))["thread"]["id"]
    await run(office.ben, thread, step)
    fields = "id resolvedArguments changes { after } toolExecution { inputs { data } }"
    (approval,) = (await office.ben.one(f"{{ approvals {{ nodes {{ {fields} }} }} }}"))["nodes"]
    assert [each["after"]["cents"] for each in approval["changes"]] == shown and not shows_hers(approval)
    fields = "turn { commits { toolExecution { status result } } }"
    decided = await mutate(office.ben, "approvalDecide", fields, approvalId=approval["id"], approve=True, wait=True)
    assert decided["turn"]["commits"][0]["toolExecution"]["status"] == "SUCCEEDED" and not shows_hers(decided)
    assert len((await office.stored()).slips) == 5


@pytest.fixture
async def disputed(office):
    """The id of the approval of Ann's call, which shows the clerk the first of her slips."""
    thread = (await mutate(office.ann, "threadCreate", "thread { id }", agent="teller"))["thread"]["id"]
    turn = await run(office.ann, thread, call("dispute", slip=office.payroll.slips[0].lineage_id, amount=1))
    return turn["pendingApprovals"][0]["id"]


async def test_an_approvers_edits_reach_no_child_that_they_were_not_shown(office, disputed):
    other = office.payroll.slips[2].lineage_id
    for arguments in ({"slip": other}, {"amount": f"@{other}.lines[0].text"}, {"amount": f"@{office.id}.best.cents"}):
        answer = await mutate(office.clerk, "approvalDecide", approvalId=disputed, approve=True, arguments=arguments)
        assert [each["code"] for each in answer["errors"]] == ["FORBIDDEN"] and not shows_hers(answer)
    answer = await mutate(office.clerk, "approvalDecide", approvalId=disputed, approve=True, arguments={"amount": 2})
    assert not answer["errors"]


async def test_changed_since_has_only_the_children_that_the_approver_was_shown(office, disputed):
    await patch(office.ann, office.id, ("replace", "/slips/0/cents", 5), ("replace", "/slips/1/cents", 6))
    fields = "turn { pendingApprovals { changedSince { before after } } }"
    answer = await mutate(office.clerk, "approvalDecide", fields, approvalId=disputed, approve=True, wait=True)
    assert answer["turn"]["pendingApprovals"] == [{"changedSince": [{"before": 777, "after": 5}]}]


async def test_a_parents_error_does_not_count_hidden_children(office):
    mine = {"employee": "ben"}
    (error,) = (await patch(office.ben, office.id, ("replace", "/teams/0/slips", [mine, mine])))["errors"]
    assert "at most 2 items" in error["message"] and "3" not in error["message"]
    (error,) = (await patch(office.ben, office.id, ("add", "/slips/-", mine | {"cents": "x"})))["errors"]
    assert error["message"].startswith("Payroll.slips[2].cents")


async def test_the_message_of_a_commit_is_for_those_who_see_a_change_of_it(office):
    payroll = await office.stored()
    payroll.slips.append(anns())
    await office.registry("root", "admin").register(payroll, message="A bonus for Ann")
    for user, message in (("ann", "A bonus for Ann"), ("ben", None)):
        newest = await getattr(office, user).one("{ commits(first: 1) { nodes { message } } }")
        assert newest["nodes"] == [{"message": message}]
        assert (await office.registry(user).commits())[0].message == message
        assert (await office.registry(user).blame(office.id, "/slips")).commit.message == message
