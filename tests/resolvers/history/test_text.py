"""Hunks and the blame of lines, over GraphQL."""

from tests.resolvers.history.bank import account, call, edit, run, thread
from tests.server.library import head, read

HUNKS = "changes { path hunks { beforeLine afterLine lines { kind text spans { text changed } } } }"


async def test_a_version_gives_the_hunks_of_its_changes_and_the_commits_of_its_lines(server):
    id = await account(server, memo="Rent\nDue in May")
    made = await edit(server, id, memo="Rent\nDue in June", balance=1)
    ranges = "ranges { firstLine lastLine commit { id } }"
    found = await head(server, id, f'{HUNKS} previous {{ commit {{ id }} }} blame(path: "/memo") {{ {ranges} }}')
    assert found["blame"]["ranges"] == [
        {"firstLine": 1, "lastLine": 1, "commit": found["previous"]["commit"]},
        {"firstLine": 2, "lastLine": 2, "commit": {"id": made}},
    ]
    number, text = found["changes"]
    (hunk,) = text["hunks"]
    assert (number["hunks"], hunk["beforeLine"], hunk["afterLine"]) == ([], 1, 1)
    assert [line["kind"] for line in hunk["lines"]] == ["CONTEXT", "REMOVED", "ADDED"]
    assert hunk["lines"][2]["spans"] == [{"text": "Due in ", "changed": False}, {"text": "June", "changed": True}]


async def test_an_approval_has_hunks_for_a_text_and_none_for_a_secret(server):
    id = await account(server, extras={"terms": "a\nb\n"}, pin="1\n2\n")
    turn = await run(server, await thread(server), call("annotate", account="A", extras={"terms": "a\n"}, pin="1\n"))
    (approval,) = (await read(server, "turn", turn["id"], f"pendingApprovals {{ {HUNKS} }}"))["pendingApprovals"]
    text, secret = approval["changes"]
    lines = [(line["kind"], line["text"]) for line in text["hunks"][0]["lines"]]
    assert (lines, secret) == ([("CONTEXT", "a\n"), ("REMOVED", "b\n")], {"path": "/pin", "hunks": []})
    assert await head(server, id, 'blame(path: "/pin") { ranges { firstLine } }') == {"blame": {"ranges": []}}
