from datetime import UTC, datetime

import pytest

from tests.agents.inside import set_clock
from tests.resolvers.history.bank import (
    CHANGES,
    REPORT,
    Account,
    Enum,
    account,
    balances,
    call,
    commit_count,
    decide,
    deposit,
    edit,
    finished,
    modified,
    mutate,
    pay,
    refusal,
    run,
    texts,
    thread,
)
from tests.server.library import UNKNOWN, head, read
from wakeline import Role

NOTHING = {"commit": None, "changes": [], "conflicts": [], "irreversible": [], "errors": []}
CLASH = {"path": "/balance", "base": 110, "current": 7, "incoming": 100}


async def revert(server, turn, **options):
    return await mutate(server, "turnRevert", REPORT, turnId=turn["id"], **options)


async def revert_commit(server, id, **options):
    return await mutate(server, "commitRevert", REPORT, commitId=id, **options)


async def reverted_by(server, turn):
    return ((await read(server, "turn", turn["id"], "revertedBy { id }"))["revertedBy"] or {}).get("id")


async def commit_ids(server, turn):
    return [each["id"] for each in (await read(server, "turn", turn["id"], "commits { id }"))["commits"]]


def notes(bank):
    return [message.text for message in bank.seen if message.role is Role.SYSTEM]


async def test_a_revert_restores_what_the_agent_edited_and_keeps_what_a_person_did(server, a):
    b = await account(server, "B")
    turn = await run(server, await thread(server), deposit(10), deposit(5))
    assert await read(server, "turn", turn["id"], CHANGES) == {"changes": [modified("/balance", 100, 115)]}
    await edit(server, b, balance=7)
    await edit(server, a, memo="mine")
    report = await revert(server, turn)
    assert (report["commit"]["kind"], report["changes"]) == ("REVERT", [modified("/balance", 115, 100)])
    assert await balances(server) == {"A": 100, "B": 7} and (await head(server, a))["data"]["memo"] == "mine"
    undone = await read(server, "commit", report["commit"]["id"], "reverts { id revertedBy { id } }")
    assert undone["reverts"] == [
        {"id": id, "revertedBy": {"id": report["commit"]["id"]}} for id in reversed(await commit_ids(server, turn))
    ]


async def test_a_conflict_writes_nothing_and_gives_the_path_with_three_values(server, a):
    await account(server, "B")
    id = await thread(server)
    turn = await run(server, id, deposit(10), deposit(1, "B"))
    await edit(server, a, balance=7)
    before = await commit_count(server), await read(server, "thread", id, "lastSeq")
    for dry_run in (True, False):
        report = await revert(server, turn, dryRun=dry_run)
        assert report == NOTHING | {"conflicts": [CLASH], "errors": [{"code": "CONFLICT"}]}
    assert (await commit_count(server), await read(server, "thread", id, "lastSeq")) == before
    assert (await balances(server), await reverted_by(server, turn)) == ({"A": 7, "B": 101}, None)


@pytest.mark.parametrize(("policy", "balance"), [("KEEP_CURRENT", 7), ("OVERWRITE", 100)])
async def test_a_policy_settles_a_conflict_and_still_reports_it(server, a, policy, balance):
    await account(server, "B")
    turn = await run(server, await thread(server), deposit(10), deposit(1, "B"))
    await edit(server, a, balance=7)
    report = await revert(server, turn, onConflict=Enum(policy))
    assert (report["conflicts"], report["errors"]) == ([CLASH], [])
    assert await balances(server) == {"A": balance, "B": 100}


async def test_a_dry_run_shows_what_a_revert_then_does_once(server, a):
    turn = await run(server, await thread(server), deposit(10))
    preview = await revert(server, turn, dryRun=True)
    assert (preview["commit"], await balances(server), await reverted_by(server, turn)) == (None, {"A": 110}, None)
    report = await revert(server, turn)
    assert report["changes"] == preview["changes"] != []
    assert (await revert(server, turn), await reverted_by(server, turn)) == (NOTHING, report["commit"]["id"])
    assert await revert_commit(server, *await commit_ids(server, turn)) == NOTHING


async def test_reverting_a_revert_redoes_the_turn_and_the_model_hears_of_both(server, bank, a):
    id = await thread(server)
    turn = await run(server, id, deposit(10))
    await revert_commit(server, (await revert(server, turn))["commit"]["id"])
    assert (await balances(server), await reverted_by(server, turn)) == ({"A": 110}, None)
    await run(server, id)
    undone, redone = notes(bank)
    assert "undid" in undone and "restored" in redone and all('deposit {"account":"A"' in each for each in notes(bank))
    assert (await revert(server, turn))["commit"] and await balances(server) == {"A": 100}


async def test_a_turn_is_reverted_when_the_last_of_its_commits_is(server, a):
    id = await thread(server)
    turn = await run(server, id, deposit(10), call("set_memo", account="A", memo="hi"))
    first, second = await commit_ids(server, turn)
    after = (await read(server, "thread", id, "lastSeq"))["lastSeq"]
    fields = "__typename ... on TurnReverted { turnId commit { id } }"
    async with server.subscribe(
        f'subscription {{ threadEvents(threadId: "{id}", after: {after}) {{ {fields} }} }}'
    ) as s:
        await revert_commit(server, first)
        assert await reverted_by(server, turn) is None
        last = (await revert_commit(server, second))["commit"]["id"]
        assert await s.through("TurnReverted") == [
            {"__typename": "MessageAdded"},
            {"__typename": "TurnReverted", "turnId": turn["id"], "commit": {"id": last}},
        ]
    assert await reverted_by(server, turn) == last


async def test_a_note_waits_for_the_end_of_a_turn_that_is_running(server, bank, a):
    id = await thread(server)
    first = await run(server, id, deposit(10))
    second = await run(server, id, call("wait"), wait=False)
    await bank.waiting()
    assert await refusal(server, "turnRevert", turnId=second["id"]) == ("BUSY", None)
    await revert(server, first)
    bank.gate.set()
    assert (await finished(server, second))["reply"] == "Done" and notes(bank) == []
    await run(server, id)
    assert [message.role for message in bank.seen][-4:] == [Role.TOOL, Role.ASSISTANT, Role.SYSTEM, Role.USER]


async def test_a_revert_lists_the_external_calls_that_ran(server, a):
    id = await thread(server)
    turn = await decide(server, await run(server, id, call("mail", text="hi"), pay(1), pay(2)), False)
    turn = await decide(server, turn)
    (commit,) = await commit_ids(server, turn)
    assert (await revert_commit(server, commit, dryRun=True))["irreversible"] == [{"tool": "pay"}]
    assert (await revert(server, turn))["irreversible"] == [{"tool": "mail"}, {"tool": "pay"}]


async def test_a_turn_without_commits_reverts_to_nothing(server):
    id = await thread(server)
    turn = await run(server, id)
    assert (await revert(server, turn), await texts(server, id)) == (NOTHING, ["[]", "Done"])
    assert await refusal(server, "turnRevert", turnId=UNKNOWN) == ("NOT_FOUND", ["turnId"])
    assert await refusal(server, "commitRevert", commitId=UNKNOWN) == ("NOT_FOUND", ["commitId"])


async def test_a_revert_deletes_what_was_created_and_restores_what_was_deleted(server, a):
    turn = await decide(server, await run(server, await thread(server), call("open_account", name="N")))
    deletion = await mutate(server, "entityDelete", "commit { id }", lineageId=a)
    await revert(server, turn)
    await revert_commit(server, deletion["commit"]["id"])
    assert await balances(server) == {"A": 100}


async def test_blame_leads_to_the_call_step_turn_prompt_approver_and_source(server, a):
    b = await account(server, "B", memo="rent")
    source = (await head(server, b, "ecsId"))["ecsId"]
    id = await thread(server, b=b)
    turn = await run(server, id, deposit(1), call("annotate", account="A", extras={"for": "@b.memo"}))
    await decide(server, turn)
    await edit(server, b, memo="later")
    await edit(server, a, memo="mine")
    fields = """value source { path version { ecsId } }
      commit { toolExecution { tool approval { decidedBy } step { number turn { id input } } } }"""
    step = {"number": 2, "turn": {"id": turn["id"], "input": (await texts(server, id))[0]}}
    assert (await head(server, a, f'blame(path: "/extras/for") {{ {fields} }}'))["blame"] == {
        "value": "rent",
        "source": {"path": "/memo", "version": {"ecsId": source}},
        "commit": {"toolExecution": {"tool": "annotate", "approval": {"decidedBy": "local"}, "step": step}},
    }
    by_person = await head(server, a, 'blame(path: "/memo") { commit { kind author toolExecution { id } } }')
    assert by_person["blame"]["commit"] == {"kind": "EDIT", "author": "local", "toolExecution": None}
    assert await head(server, a, 'blame(path: "/nope") { value }') == {"blame": None}


async def test_a_lineage_reads_as_it_was_at_any_time(server, monkeypatch):
    def set_year(year):
        set_clock(monkeypatch, lambda: datetime(year, 1, 1, tzinfo=UTC))

    set_year(2001)
    a = await account(server)
    set_year(2003)
    await edit(server, a, balance=7)
    set_year(2005)
    await mutate(server, "entityDelete", lineageId=a)
    fields = " ".join(f'in{year}: at(time: "{year}-01-01T00:00:00Z") {{ data }}' for year in range(2000, 2006))
    found = (await read(server, "lineage", a, fields)).values()
    assert [each and each["data"]["balance"] for each in found] == [None, 100, 100, 7, 7, None]


async def test_commits_are_filtered_by_lineage_and_author(server, a):
    b = await account(server, "B")
    async with server.runtime.registry.edit(author="bo") as entities:
        (await entities.get(Account, "B")).balance = 1
    await edit(server, a, balance=2)

    async def authors(where):
        return [
            each["author"] for each in (await server.one(f"{{ commits({where}) {{ nodes {{ author }} }} }}"))["nodes"]
        ]

    assert await authors(f'lineageId: "{b}"') == ["bo", "local"]
    assert await authors('author: "local"') == ["local"] * 3
    assert await authors(f'lineageId: "{a}", author: "bo"') == await authors(f'lineageId: "{UNKNOWN}"') == []
