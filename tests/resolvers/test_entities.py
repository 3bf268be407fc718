from tests.server.library import ERRORS, SECRET, create, head, new_thread, pages, read, replace

INVOKE = """mutation($name: String!, $arguments: JSON!, $key: String) {
  toolInvoke(name: $name, arguments: $arguments, idempotencyKey: $key) { toolExecution {
    id status result error arguments step { id } inputs { data } outputs { data } commit { kind toolExecution { id } }
} } }"""


async def invoke(server, name, key=None, **arguments):
    return (await server.one(INVOKE, name=name, arguments=arguments, key=key))["toolExecution"]


async def test_the_app_describes_its_types_tools_and_agents(server):
    data = await server.query("""{ entityTypes { name description key jsonSchema }
      tools { name description inputSchema outputSchema } agents { name description tools { name } } }""")
    types, tools = ({each["name"]: each for each in data[name]} for name in ("entityTypes", "tools"))
    assert types.keys() == {"Shelf", "Book", "Note"}
    assert (types["Shelf"]["key"], types["Shelf"]["description"]) == ("name", "A row of books.")
    assert types["Book"]["jsonSchema"]["required"] == ["title"] and types["Book"]["description"] is None
    assert tools["add_book"]["inputSchema"]["required"] == ["shelf", "title"]
    assert [(agent["name"], len(agent["tools"])) for agent in data["agents"]] == [("clerk", 4), ("talker", 0)]


async def test_a_created_entity_is_found_by_id_and_by_key(server):
    id = await create(server)
    found = await server.one('{ lineage(type: "Shelf", key: "A") { id lineageId type key root { id } } }')
    assert found == {"id": id, "lineageId": id, "type": "Shelf", "key": "A", "root": {"id": id}}
    assert await head(server, id, "data problem previous { ecsId } commit { kind author }") == {
        "data": {"name": "A", "room": "hall", "books": [{"title": "Emma", "pages": 1}]},
        "problem": None,
        "previous": None,
        "commit": {"kind": "EDIT", "author": "local"},
    }


async def test_a_write_that_is_repeated_with_its_key_happens_once(server):
    creating = """mutation { entityCreate(type: "Shelf", data: {name: "A"}, idempotencyKey: "k") {
      lineage { id } commit { id } } }"""
    created = await server.one(creating)
    assert await server.one(creating) == created
    patching = """mutation($id: ID!) { entityPatch(lineageId: $id, idempotencyKey: "k",
      patch: [{op: "add", path: "/books/-", value: {title: "Emma"}}]) { commit { id } } }"""
    id = created["lineage"]["id"]
    assert await server.one(patching, id=id) == await server.one(patching, id=id)
    first, second = [await invoke(server, "add_book", "k", shelf="A", title="Kim") for _ in range(2)]
    assert first == second
    assert [book["title"] for book in (await head(server, id))["data"]["books"]] == ["Emma", "Kim"]


async def test_a_patch_shows_in_history_diff_and_blame(server):
    id = await create(server)
    old = await head(server, id, "ecsId commit { id }")
    patched = await replace(server, id, "/books/0/pages", 9)
    change = "{ kind path before after lineage { type root { id } } }"
    data = await server.query(
        f"""query($old: ID!, $new: ID!, $commit: ID!) {{
          old: version(ecsId: $old) {{ data }}
          new: version(ecsId: $new) {{ previous {{ ecsId }} changes {change}
            pages: blame(path: "/books/0/pages") {{ value commit {{ id }} }}
            room: blame(path: "/room") {{ commit {{ id }} }} nothing: blame(path: "/books/7") {{ path }} }}
          diff(from: $old, to: $new) {change} commit(id: $commit) {{ changes {change} }} }}""",
        old=old["ecsId"],
        new=patched["lineage"]["head"]["ecsId"],
        commit=patched["commit"]["id"],
    )
    book = {"type": "Book", "root": {"id": id}}
    changes = [{"kind": "MODIFIED", "path": "/books/0/pages", "before": 1, "after": 9, "lineage": book}]
    assert data["diff"] == data["commit"]["changes"] == changes
    assert data["old"]["data"]["books"][0]["pages"] == 1
    assert data["new"] == {
        "previous": {"ecsId": old["ecsId"]},
        "changes": changes,
        "pages": {"value": 9, "commit": patched["commit"]},
        "room": {"commit": old["commit"]},
        "nothing": None,
    }


async def test_a_patch_that_changes_nothing_makes_no_commit(server):
    patched = await replace(server, await create(server), "/room", "hall")
    assert (patched["commit"], patched["errors"]) == (None, []) and patched["lineage"]


async def test_a_patch_of_an_old_version_merges_or_conflicts(server):
    id = await create(server)
    base = (await head(server, id, "ecsId"))["ecsId"]
    await replace(server, id, "/room", "attic")
    merged = await replace(server, id, "/books/0/pages", 9, base)
    assert merged["lineage"]["head"]["data"] == {"name": "A", "room": "attic", "books": [{"title": "Emma", "pages": 9}]}
    assert await replace(server, id, "/room", "den", base) == {
        "lineage": merged["lineage"],
        "commit": None,
        "errors": [{"code": "CONFLICT"}],
        "conflicts": [{"path": "/room", "base": "hall", "current": "attic", "incoming": "den", "lineage": {"id": id}}],
    }


async def test_children_and_roots_can_be_deleted_and_keep_their_history(server):
    id = await create(server)
    (edge,) = (await head(server, id, "children { nodes { container child { lineage { id } } } }"))["children"]["nodes"]
    book = edge["child"]["lineage"]["id"]
    assert edge["container"] == "LIST"
    assert (await replace(server, book, "/pages", 2))["lineage"]["head"]["data"] == {"title": "Emma", "pages": 2}
    deleting = """mutation($id: ID!) { entityDelete(lineageId: $id) {
      lineage { head { ecsId } root { id } versions { totalCount } } commit { changes { kind path } } } }"""
    for gone, versions, path in [(book, 2, "/books/0"), (id, 3, "")]:
        assert await server.one(deleting, id=gone) == {
            "lineage": {"head": None, "root": {"id": id}, "versions": {"totalCount": versions}},
            "commit": {"changes": [{"kind": "REMOVED", "path": path}]},
        }
    assert await server.one("{ lineages { totalCount nodes { id } } }") == {"totalCount": 0, "nodes": []}


async def test_an_import_is_one_commit_that_updates_or_replaces_by_key(server):
    id = await create(server)
    text = f"""mutation {{ entityImport(type: "Shelf", records: [{{name: "A", room: "den"}}, {{name: "B"}}]) {{
      commit {{ kind }} {ERRORS} }} }}"""
    assert await server.one(text) == {"commit": {"kind": "IMPORT"}, "errors": []}
    assert await server.one(text) == {"commit": None, "errors": []}
    data = (await head(server, id))["data"]
    assert data["room"] == "den" and data["books"]
    await server.one(text.replace("records:", "replace: true, records:"))
    assert (await head(server, id))["data"] == {"name": "A", "room": "den", "books": []}
    assert await pages(server, "{ lineages(PAGE) NODES }", "key") == [["A", "B"]]


async def test_lists_of_entities_page_in_their_order_and_filter(server):
    a, *_ = [await create(server, name, titles="xyz") for name in "ABC"]
    await server.query('mutation { entityCreate(type: "Note", data: {}) { commit { id } } }')
    edits = [await replace(server, a, "/room", room) for room in ("den", "attic")]
    first = {"ecsId": (await head(server, a, "previous { previous { ecsId } }"))["previous"]["previous"]["ecsId"]}
    older, newer = (edit["lineage"]["head"]["ecsId"] for edit in edits)
    assert await pages(server, "{ lineages(PAGE) NODES }", "key") == [["A", "B"], ["C", None]]
    assert await pages(server, '{ lineages(type: "Shelf", PAGE) NODES }', "key") == [["A", "B"], ["C"]]
    versions = await pages(server, f'{{ lineage(id: "{a}") {{ versions(PAGE) NODES }} }}', "ecsId")
    assert versions == [[newer, older], [first["ecsId"]]]
    children = await pages(server, f'{{ version(ecsId: "{newer}") {{ children(PAGE) NODES }} }}', "path")
    assert children == [["/books/0", "/books/1"], ["/books/2"]]
    commits = await pages(server, f'{{ commits(lineageId: "{a}", PAGE) NODES }}', "id")
    assert commits[0] == [edit["commit"]["id"] for edit in reversed(edits)] and len(commits[1]) == 1
    assert [*map(len, await pages(server, '{ commits(author: "local", PAGE) NODES }', "id"))] == [2, 2, 2]
    assert await server.one('{ commits(author: "nobody") { totalCount } }') == {"totalCount": 0}


async def test_large_integers_are_exact_in_variables_literals_and_changes(server):
    numbers = [2**31, 2**53 + 1, 2**70]
    selection = "{ lineage { id } commit { changes { after } } }"
    for text, variables in [
        (f'mutation($data: JSON!) {{ entityCreate(type: "Note", data: $data) {selection} }}', {"body": numbers}),
        (f'mutation {{ entityCreate(type: "Note", data: {{body: {numbers}}}) {selection} }}', None),
    ]:
        created = await server.one(text, data=variables)
        stored = await head(server, created["lineage"]["id"])
        assert repr(stored["data"]) == repr(created["commit"]["changes"][0]["after"]) == repr({"body": numbers})


async def test_a_variable_that_is_not_given_is_left_out_of_a_json_literal(server):
    text = """mutation($a: Int, $b: Int) { entityCreate(type: "Note", data: {body: {a: $a, b: $b, both: [$a, $b]}}) {
      lineage { head { data } } } }"""
    assert (await server.one(text, a=1))["lineage"]["head"]["data"] == {"body": {"a": 1, "both": [1, None]}}


async def test_a_reference_resolves_by_id_or_by_a_handle_of_a_thread(server):
    id = await create(server)
    thread = await new_thread(server, shelf=id)
    await replace(server, id, "/books/0/title", "Kim")
    text = "query($reference: String!, $thread: ID) { resolve(reference: $reference, threadId: $thread) }"
    assert await server.one(text, reference=f"@{id}.books[0]") == {"title": "Kim", "pages": 1}
    assert await server.one(text, reference="@shelf.books[0].title", thread=thread) == "Kim"


async def test_an_invoked_tool_commits_and_leaves_a_record(server):
    id = await create(server, titles=[])
    source = await create(server, "B")
    call = await invoke(server, "add_book", shelf=f"@{id}", title=f"@{source}.books[0].title")
    assert (call["status"], call["step"], call["arguments"]["shelf"]) == ("SUCCEEDED", None, f"@{id}")
    assert call["commit"] == {"kind": "TOOL", "toolExecution": {"id": call["id"]}}
    assert {"data": {"name": "A", "room": "hall", "books": []}} in call["inputs"]
    assert call["outputs"] == [await head(server, id)]
    assert await read(server, "toolExecution", call["id"], "tool") == {"tool": "add_book"}
    blamed = await head(server, id, 'blame(path: "/books/0/title") { source { path version { data } } }')
    assert blamed["blame"]["source"] == {"path": "/title", "version": {"data": {"title": "Emma", "pages": 1}}}


async def test_an_invoked_tool_gets_the_context_of_its_agent(server):
    assert (await invoke(server, "floor"))["result"] == 3


async def test_an_invoked_tool_that_does_not_succeed_says_why_and_writes_nothing(server):
    id = await create(server)
    for name, arguments, reason in [
        ("spoil", {"shelf": "A", "politely": True}, "The cellar is locked"),
        ("spoil", {"shelf": "A", "politely": False}, "error id"),
        ("add_book", {"shelf": "A", "title": "Kim", "pages": "many"}, "pages"),
        ("add_book", {"shelf": "Z", "title": "Kim"}, "Z"),
        ("add_book", {"shelf": "A", "title": f"@{id}.colour"}, "colour"),
    ]:
        call = await invoke(server, name, **arguments)
        assert call["status"] != "SUCCEEDED" and reason in call["error"] and SECRET not in str(call)
    assert await server.one("{ commits { totalCount } }") == {"totalCount": 1}
