"""The database of every release must open whole. If one no longer does, mend the code and leave its folder alone."""

import json
import re
from dataclasses import MISSING, asdict, fields, is_dataclass
from enum import EnumType
from functools import partial
from pathlib import Path
from typing import get_args

import pytest
from pymongo import MongoClient

from tests.promises.asking import results_of
from tests.promises.release import Release, decrypted, documents_in, lines_of, put
from tests.promises.snapshots import hold_lines
from tests.promises.story import TEXT
from tests.resolvers.history.bank import calls, decide, edit, finished, mutate, refusal
from tests.server.library import read
from tests.serving import serving, until
from tests.storage.test_mongo import in_database
from wakeline import ApprovalStatus, CommitKind, MongoStore
from wakeline.entities.values.node import CONTAINERS
from wakeline.entities.values.scalars import BY_TAG, MASK
from wakeline.records import log
from wakeline.records.approvals import ApprovalRequest
from wakeline.records.commits import BranchStatus
from wakeline.records.executions import Outcome, ToolExecution
from wakeline.server.cli.maintenance import verify
from wakeline.storage.backups import restore
from wakeline.storage.cipher import ENCRYPTED_FIELDS, is_encrypted
from wakeline.storage.documents import COLLECTIONS, from_document, to_document

ONLY_IN_SCRIPTS = set()
"""Fields that no server stores, each with its reason. Today there are none."""
LOG_RECORDS = {kind for kind in vars(log).values() if isinstance(kind, type) and issubclass(kind, log.LogRecord)}
LOG_RECORDS -= {log.LogRecord, log.Event}
since_format_2 = pytest.mark.parametrize("release", Release.all()[1:], ids=str, indirect=True)


@pytest.fixture(scope="module", params=Release.all(), ids=str)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def database(release, mongo_url):
    with MongoClient(mongo_url, tz_aware=True) as client:
        release.create_indexes(database := client[str(release)])
        yield database
        client.drop_database(database)


@pytest.fixture
async def old_store(release, database, mongo_url, monkeypatch):
    monkeypatch.setenv("WAKELINE_SECRET_KEY", release.secret_key)
    put(database, release.documents)
    store = MongoStore(in_database(mongo_url, database.name))
    yield store
    await store.close()


@pytest.fixture
async def server(release, old_store):
    """Whatever a test does on it must leave the database whole."""
    async with serving(release.module.app, old_store, "default") as server:
        yield server
    await assert_whole(release, old_store)


@pytest.fixture
def account(release, server):
    return partial(get, server, release.module.Account)


async def assert_whole(release, store):
    said = []
    assert await verify(release.module.app, store, said.append), said


def assert_no_secrets(database):
    assert not re.search(r'sesame|\["secret\w*","[^"]|"pin":"\d', repr(documents_in(database)))


async def get(server, cls, key):
    async with server.runtime.registry.edit() as entities:
        return await entities.get(cls, key)


def holds(new, old):
    """Whether some JSON has all that older JSON had. It may have gained fields."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(name in new and holds(new[name], old[name]) for name in old)
    if isinstance(old, list):
        return isinstance(new, list) and len(new) == len(old) and all(map(holds, new, old))
    return new == old


def masked_pins(answer):
    """An answer as it is today, when a secret argument is masked. Release 0.1.0 showed the PIN that the model gave."""
    if isinstance(answer, list):
        return list(map(masked_pins, answer))
    if not isinstance(answer, dict):
        return answer
    if answer.get("tool") == "set_pin":
        shown = [name for name in ("arguments", "finalArguments") if name in answer]
        answer = answer | {name: answer[name] | {"pin": MASK} for name in shown}
    return {name: masked_pins(value) for name, value in answer.items()}


def layout_of(annotation):
    """The fields with their defaults, and the values of the enums, that a type can hold at any depth."""
    if isinstance(annotation, EnumType):
        yield from (f"{annotation.__name__} may be {each.value!r}" for each in annotation)
    for each in fields(annotation) if is_dataclass(annotation) else ():
        yield f"{annotation.__name__}.{each.name}"
        default = each.default_factory() if each.default_factory in (list, dict) else each.default
        if is_dataclass(default):  # It may gain fields.
            default = {name: it for name, it in asdict(default).items() if it != getattr(type(default)(), name)}
        if default is not MISSING:
            yield f"{annotation.__name__}.{each.name} is {json.dumps(default, default=sorted)} if left out"
        yield from layout_of(each.type)
    for part in get_args(annotation):
        yield from layout_of(part)


def test_the_records_keep_their_fields_defaults_and_enum_values():
    """No story reaches them all. And a log leaves out what has its default, so another default would alter the past."""
    lines = {line for kind in (*COLLECTIONS, *LOG_RECORDS, ToolExecution) for line in layout_of(kind)}
    hold_lines(Path(__file__).with_name("records.txt"), lines, breakable=False)


def test_the_releases_hold_every_kind_of_record_and_value_that_the_code_has():
    """When this fails, add what is new to story.py and the app, and write the coming release's database."""
    stored = {}
    for release in Release.all():
        for name, documents in release.decrypted_documents.items():
            stored.setdefault(name, []).extend(documents)
    assert stored.keys() == {*COLLECTIONS.values(), "meta"}

    wanted = {f"{kind.__name__}.{each.name}" for kind in LOG_RECORDS for each in fields(kind)}
    found = {f"{name}.{field}" for name, values in lines_of(stored["log"]) for field in values}
    assert {each for each in wanted - found if not each.endswith(".turn_id")} == ONLY_IN_SCRIPTS

    for kind, name in COLLECTIONS.items():
        assert {each.name for each in fields(kind)} - {"id"} <= {field for each in stored[name] for field in each}, name
    for field in ("early", "bundle", "marks"):
        assert any(version[field] for version in stored["versions"]), field
    assert {version["depth"] for version in stored["versions"]} >= {0, 1, 2}

    tags = {tag.decode() for version in stored["versions"] for tag in re.findall(rb'\["(\w+)",', version["data"])}
    assert {*BY_TAG, *CONTAINERS, "enum"} <= tags
    assert {each["kind"] for each in stored["commits"]} == set(CommitKind)
    assert {each["status"] for each in stored["branches"]} == set(BranchStatus)
    decisions = {values["status"] for name, values in lines_of(stored["log"]) if name == "ApprovalDecided"}
    assert decisions == set(ApprovalStatus) - {ApprovalStatus.PENDING}


@since_format_2
def test_it_holds_the_forms_that_no_field_name_shows(release):
    stored, plain = release.documents, release.decrypted_documents
    for kind, names in ENCRYPTED_FIELDS.items():
        for name in names:
            assert any(is_encrypted(each[name]) for each in stored[COLLECTIONS[kind]]), (kind, name)
    assert {each["_id"].split()[0] for each in stored["meta"]} == {"format", "keys", "secrets", "server"}
    assert any(each["records"].startswith(b"\0") for each in plain["log"]), "compressed"
    assert any(b"\t" in each["execution"] for each in plain["invocations"]), "quoted"
    assert any(b"\n" in each["data"] for each in plain["chunks"]), "marks in chunks"
    for field in ("read_by", "held_by", "held_until", "contended_until"):
        assert any(each[field] for each in stored["heads"]), field
    for field in ("digest", "commit_id"):
        assert {bool(each[field]) for each in stored["receipts"]} == {True, False}, field

    def values_of(kind):
        return [values for name, values in lines_of(plain["log"]) if name == kind]

    requests = [each["request"] for each in values_of("ApprovalRequested")]
    assert set().union(*requests) == {each.name for each in fields(ApprovalRequest)}
    assert any(each.get("proposal", {}).get("secret") for each in requests)
    assert any(each.get("proposal", {}).get("changeset") == "quoted" for each in requests)
    for name, kind in (("outcome", Outcome), ("wording", log.Wording)):
        found = set().union(*(each[name] for each in values_of("ToolCallCompleted")))
        assert found == {each.name for each in fields(kind)}
    decided = [(each["approval_id"], each["status"]) for each in values_of("ApprovalDecided")]
    assert {(id, "approved") in decided for id, status in decided if status == "superseded"} == {True, False}
    assert {each["kind"] for each in values_of("OperationStarted")} >= {
        *("a fork", "a merge", "a change to another thread"),
        *(f"another agent's {each}" for each in ("call", "invoke", "decision")),
    }
    assert "budget_limit" in {each["stop_reason"] for each in values_of("TurnFinished")}


def test_reading_a_record_loses_none_of_its_fields(release):
    """A renamed field that has a default would be read without any error."""
    documents = release.decrypted_documents
    for kind, name in COLLECTIONS.items():
        for document in documents.get(name, ()):
            document.pop("writes", None)  # Raised only to make transactions collide, and never read.
            if document.get("unposted") is False:  # Posting leaves these at their defaults, which are not written.
                assert (document.pop("unposted"), document.pop("charges")) == (False, b"")
            assert holds(to_document(from_document(kind, dict(document))), document), document
    for name, values in lines_of(documents["log"]):
        record = log.decode_record(f"{name} {json.dumps(values)}".encode())
        assert holds(json.loads(log.encode_record(record).partition(b" ")[2]), values), (name, values)


async def test_it_is_whole_and_gives_the_answers_that_it_gave(release, old_store, database):
    await assert_whole(release, old_store)
    async with release.module.app.open(store=old_store) as wakeline:
        ask = partial(results_of, wakeline, release)
        for each in release.answers:
            results = await ask(each["query"], each["tenant"], each["variables"], len(each["results"]))
            assert results == masked_pins(each["results"]), (each["query"], each["variables"])
    assert database["commits"].count_documents({}) == len(release.documents["commits"])
    assert database["log"].count_documents({}) == len(release.documents["log"])
    assert_no_secrets(database)


async def test_values_load_exactly_and_old_roots_are_found_and_edited(release, server, account):
    app, ids = release.module, release.ids
    written, loaded = app.Sample(), await get(server, app.Sample, "every/kind")
    for name in ("secret", "secret_blob"):
        assert getattr(loaded, name) == getattr(written, name)
    assert [repr(getattr(loaded, name)) for name in app.Sample.model_fields] == [
        repr(getattr(written, name)) for name in app.Sample.model_fields
    ]
    async with server.runtime.registry.edit() as entities:
        assert [each.name for each in await entities.find(app.Account, {"balance": {"gt": 150}})] == ["drafted"]
    assert (await refusal(server, "entityCreate", type="Account", data={"name": "main"}))[0] == "CONFLICT"

    commit = await edit(server, ids["large"], **{"cards/3/label": "three"})
    labels = [card.label for card in (await account("large")).cards]
    assert labels == [{3: "three", 40: "forty"}.get(number, str(number)) for number in range(70)]
    assert await server.one("{ commits(first: 1) { nodes { id } } }") == {"nodes": [{"id": commit}]}


async def test_a_list_in_chunks_of_chunks_is_edited(release, server, account):
    await edit(server, release.ids["long"], **{"cards/700/label": "later"})
    labels = [card.label for card in (await account("long")).cards]
    assert labels == [{500: "late", 700: "later"}.get(number, "-") for number in range(800)]


async def test_what_older_classes_wrote_is_upgraded_found_and_edited(release, server):
    app, id = release.module, release.ids["old diary"]
    for name in ("versions", "bundles"):
        assert {each["type_version"] for each in release.documents[name] if each["root_id"] == id} == {1}
    (head,) = (each for each in release.documents["heads"] if each["lineage_id"] == id)
    assert "user" not in head["values"]

    async with server.runtime.registry.edit() as entities:
        (diary,) = await entities.find(app.Diary, {"user": "bo"})
        diary.pages[1].words.append("again")
    diary = await get(server, app.Diary, id)
    assert (diary.cover.label, diary.pages[0].words, diary.pages[1].words) == (
        "Old",
        ["Day", "0"],
        ["Day", "1", "again"],
    )


async def test_its_waiting_turns_are_approved_and_finish(release, server, account):
    replies = {
        name: (await decide(server, {"pendingApprovals": [{"id": id}]}))["reply"]
        for name, id in release.ids["approvals"].items()
    }
    assert replies == {"plain": "Done", "till": "The charge succeeded", "delegated": "Done", "pinned": "Done"}
    balances = [(await account(name)).balance for name in ("plain", "till", "delegated")]
    assert balances == [100 - 3, 100 + 10 - 4, 100 - 5]
    assert (await account("pinned")).pin.get_secret_value() == "3333"
    assert (await finished(server, {"id": release.ids["queued turn"]}))["status"] == "COMPLETED"


@pytest.mark.parametrize("name", ["plain", "delegated", "pinned"])
async def test_its_waiting_approvals_cover_only_what_was_shown(release, server, account, name):
    async with server.runtime.registry.edit() as entities:
        (await entities.get(type(await account(name)), name)).memo = "Edited"
    id = release.ids["approvals"][name]
    assert await server.one("query($id: ID!) { approval(id: $id) { outdated } }", id=id) == {"outdated": True}
    turn = await decide(server, {"pendingApprovals": [{"id": id}]})
    assert (turn["status"], (await account(name)).balance) == ("WAITING", 100)
    assert (await decide(server, turn))["reply"] == "Done"


@since_format_2
async def test_its_approvals_of_every_form_are_approved_and_finish(release, server, account):
    app, ids = release.module, release.ids
    await edit(server, ids["topped up"], memo="Edited")
    for name, id in ids["more approvals"].items():
        turn = await decide(server, {"pendingApprovals": [{"id": id}]})
        assert turn["reply"] == ("The audit succeeded" if name == "audited" else "Done"), (name, turn)
    balances = {"settled": 51, "topped up": 101, "admitted": 100, "locked": 94, "noted": 22, "audited": 91}
    assert {name: (await account(name)).balance for name in balances} == balances
    assert ((await account("topped up")).memo, (await account("locked")).pin.get_secret_value()) == ("Edited", "sesame")
    assert (await get(server, app.Paper, "proposed")).text == TEXT.replace("Line 30 ", "Line thirty ")
    signed = await read(server, "lineage", ids["signed"], 'head { blame(path: "/memo") { value source { path } } }')
    assert signed["head"]["blame"] == {"value": "As they said", "source": {"path": "/memo"}}


@since_format_2
async def test_its_waiting_search_is_still_checked(release, server):
    await mutate(server, "entityCreate", type="Account", data={"name": "rival", "memo": "admitted"})
    id = release.ids["more approvals"]["admitted"]
    assert await read(server, "approval", id, "outdated") == {"outdated": True}


@since_format_2
async def test_its_long_and_encrypted_values_are_edited_and_keep_their_blame(release, server):
    app, ids = release.module, release.ids
    blame = 'head { blame(path: "/scores/0") { commit { id } } }'
    before = await read(server, "lineage", ids["paper"], blame)
    await edit(server, ids["paper"], **{"scores/1": 99})
    assert await read(server, "lineage", ids["paper"], blame) == before
    paper = await get(server, app.Paper, "paper")
    assert paper.scores[:3] == [1, 99, 2]
    assert paper.text == TEXT.replace("Line 10 ", "Line ten ").replace("Line 20 ", "Line twenty ")

    await edit(server, ids["vault"], notes=f"{TEXT}More")
    vault = await get(server, app.Vault, "vault")
    assert (vault.master.get_secret_value(), vault.notes) == ("open sesame", f"{TEXT}More")
    assert [code.value.get_secret_value() for code in vault.codes] == ["sesame"] * 64


@since_format_2
async def test_its_left_over_leases_lapse_and_its_charges_are_posted(release, server, database):
    turn = await finished(server, {"id": release.ids["turn that holds leases"]})
    assert (turn["status"], calls(turn)) == ("COMPLETED", ["UNKNOWN"])
    again = await mutate(
        server, "toolInvoke", "toolExecution { status }", name="refund", arguments={"account": "refunded"}
    )
    assert again == {"toolExecution": {"status": "SUCCEEDED"}}
    await until(lambda: not database["log"].find_one({"unposted": True}))


@since_format_2
async def test_its_shortened_thread_goes_on_and_a_guests_work_is_undone(release, server, account):
    thread = release.ids["shortened thread"]
    started = await mutate(server, "turnStart", "turn { reply }", threadId=thread, message="More", wait=True)
    assert started == {"turn": {"reply": "Fine"}}
    assert (await account("consulted")).memo == "Wired"
    report = await mutate(server, "turnRevert", "irreversible { tool }", turnId=release.ids["turn with a guest"])
    assert (report["irreversible"], (await account("consulted")).memo) == ([{"tool": "wire"}], "")


async def test_a_turn_whose_server_died_is_taken_over(release, server, account):
    turn = await finished(server, {"id": release.ids["turn that was cut off"]})
    assert (turn["status"], calls(turn)) == ("COMPLETED", ["SUCCEEDED", "SUCCEEDED"])
    assert (await account("cut off")).balance == 101


async def test_its_branch_merges_and_an_old_turn_is_undone(release, server, account):
    assert await mutate(server, "branchMerge", branchId=release.ids["branch to merge"]) == {"errors": []}
    drafted = await account("drafted")
    assert (drafted.balance, drafted.memo) == (200, "From the draft")
    assert (await account("born on a branch")).balance == 100

    assert ((await account("main")).balance, (await account("small")).memo) == (112, "First")
    report = await mutate(server, "turnRevert", "irreversible { tool }", turnId=release.ids["turn to undo"])
    main, small = await account("main"), await account("small")
    assert (report["irreversible"], main.balance, main.memo, small.memo) == ([{"tool": "mail"}], 100, "Later", "")


async def test_its_backup_restores_the_same_documents(release, old_store, database):
    for name in release.documents:
        database[name].delete_many({})
    await restore(old_store, release.backup)
    assert_no_secrets(database)
    restored, released = decrypted(documents_in(database), release.secret_key), release.decrypted_documents
    lasting = [each for each in released.pop("meta") if "serving_until" not in each]  # A backup has no running servers.
    assert all(document in restored["meta"] for document in lasting)
    assert restored.items() >= released.items()
    await assert_whole(release, old_store)
