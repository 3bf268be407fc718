import json

import pytest
from playwright.async_api import expect
from starlette.routing import Mount, Router

from tests import serving as servers
from tests.browser.inspecting import button, confirm, last_turn, say, value, visit
from tests.server.library import new_thread, send
from wakeline.demo import app

SCRIPT = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"


@pytest.fixture
async def server(mongo_store, tenant):
    async with servers.serving(app, mongo_store, tenant) as server:
        yield server


async def trip(server, title):
    return await server.one('query($k: String) { lineage(type: "Trip", key: $k) { id head { data } } }', k=title)


async def stays(server, title):
    return {stop["city"]: stop["nights"] for stop in (await trip(server, title))["head"]["data"]["stops"]}


async def replace(server, title, path, new):
    text = "mutation($id: ID!, $patch: JSON!) { entityPatch(lineageId: $id, patch: $patch) { errors { message } } }"
    patch = [{"op": "replace", "path": path, "value": new}]
    assert await server.one(text, id=(await trip(server, title))["id"], patch=patch) == {"errors": []}


async def test_a_chat_changes_a_value_whose_blame_leads_back_to_the_turn(server, page):
    await visit(page, server)
    await button(page, "Attach").click()
    await button(page, "Japan Trip").click()
    await button(page, "set Kyoto in Japan to 5 nights").click()
    await page.keyboard.press("Enter")
    await expect(last_turn(page).locator(".diff-line")).to_have_text(["\N{MINUS SIGN}3", "+5"])
    await expect(page.get_by_label("Timeline").locator(".step")).to_contain_text(["set_nights", "Stops: completed"])
    await expect((await say(page, "list trips")).locator(".assistant")).to_contain_text("Kyoto (5)")

    await page.get_by_role("link", name="@trip Japan").click()
    await value(page, "/stops/1/nights").click()
    await expect(page.get_by_label("Who set this")).to_contain_text("set Kyoto in Japan to 5 nights")
    await replace(server, "Japan", "/stops/0/nights", 9)
    await expect(value(page, "/stops/0/nights")).to_have_text("nights9")
    await expect(page.locator(".graph .node-title")).to_have_text(["Import", "set_nights", "Edit"])

    await page.get_by_role("link", name="Open the turn").click()
    await expect(page.locator(".turn.selected .user")).to_have_text("set Kyoto in Japan to 5 nights")
    await button(page, "Delete thread").click()
    await confirm(page, "Delete")
    await expect(page.get_by_text("No threads yet.")).to_be_visible()


async def test_calls_are_approved_edited_and_rejected(server, page):
    await visit(page, server)
    turn = await say(page, "remove Porto from Portugal")
    await expect(turn.locator(".approval del")).to_contain_text("Porto")
    assert "Porto" in await stays(server, "Portugal")
    await button(turn, "Approve").click()
    await expect(turn.locator(".assistant")).to_contain_text("Portugal: Lisbon (3)")

    await button(await say(page, "mail Japan to me@example.com"), "Edit arguments").click()
    await page.get_by_label("Arguments, as JSON").fill('{"to": "you@example.com"}')
    await confirm(page, "Approve with these")
    await expect(turn.locator(".assistant")).to_contain_text("Mailed Japan to you@example.com")

    await say(page, "remove Kyoto from Japan")
    await page.get_by_role("link", name="Approvals 1").click()
    await expect(page.get_by_role("heading", name="Approvals")).to_be_visible()
    await button(page, "Reject").click()
    await page.get_by_label("Reason").fill("We love Kyoto")
    await confirm(page, "Reject")
    await expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    await page.go_back()
    await expect(turn.locator(".assistant")).to_contain_text("We love Kyoto")
    assert "Kyoto" in await stays(server, "Japan")


async def test_an_outdated_approval_is_refreshed_and_shows_what_changed(server, page):
    await visit(page, server)
    card = (await say(page, "remove Porto from Portugal")).locator(".approval")
    await expect(button(card, "Approve")).to_be_visible()
    await replace(server, "Portugal", "/stops/1/nights", 7)
    await expect(card).to_contain_text("Outdated")
    await button(card, "Refresh").click()
    await expect(card).to_contain_text("supersedes an earlier request")
    await expect(card.locator("ins")).to_have_text("+7")
    await button(card, "Approve").click()
    await expect(last_turn(page).locator(".assistant")).to_contain_text("Portugal: Lisbon (3)")


async def test_a_turn_is_undone_and_redone_and_a_conflict_needs_a_policy(server, page):
    await visit(page, server)
    turn = await say(page, "set Kyoto in Japan to 5 nights")
    for verb, nights in ("Undo", 3), ("Redo", 5):
        await button(page.get_by_role("log"), verb).click()
        await confirm(page, verb)
        assert (await stays(server, "Japan"))["Kyoto"] == nights
    await expect(turn).to_contain_text("A person restored")

    await replace(server, "Japan", "/stops/1/nights", 8)
    await button(page.get_by_role("log"), "Undo").click()
    await expect(page.locator(".conflict .sides code")).to_have_text(["5", "8", "3"])
    await expect(button(page.get_by_role("dialog"), "Undo")).to_be_disabled()
    await page.get_by_label("Overwrite them").check()
    await confirm(page, "Undo")
    assert (await stays(server, "Japan"))["Kyoto"] == 3


@pytest.mark.parametrize("kind", ["fork", "draft"])
async def test_changes_on_a_branch_reach_the_main_data_when_merged(server, page, kind):
    await visit(page, server)
    if kind == "fork":
        await say(page, "list trips")
        await button(page, "Fork after step 2").click()
        await expect(page.locator(".branch-bar")).to_contain_text("Forked from list trips")
    else:
        await page.get_by_label("Draft").check()
    await say(page, "add Nara to Japan for 1 night")
    await button(page, "Review and merge").click()
    await expect(page.get_by_role("dialog").locator("ins")).to_contain_text("Nara")
    assert "Nara" not in await stays(server, "Japan")
    await confirm(page, "Merge")
    assert "Nara" in await stays(server, "Japan")
    await expect(page.locator(".branch-bar")).to_contain_text("Nothing to merge")

    await visit(page, server, f"#/entities/{(await trip(server, 'Japan'))['id']}")
    await expect(page.locator(".graph .node.branch")).to_contain_text("add_stop")


async def test_a_copied_value_shows_its_source(server, page):
    japan, portugal = [(await trip(server, title))["id"] for title in ("Japan", "Portugal")]
    arguments = {"trip": "Japan", "city": f"@{portugal}.stops[1].city", "nights": 1}
    await server.one('mutation($a: JSON!) { toolInvoke(name: "add_stop", arguments: $a) { __typename } }', a=arguments)
    await visit(page, server, f"#/entities/{japan}")
    await page.locator(".graph .node.source", has_text="copied").click()
    await expect(page.locator('.value[aria-current="true"]')).to_have_text("cityPorto")


async def test_a_value_is_reached_and_edited_by_keyboard(server, page):
    await visit(page, server, f"#/entities/{(await trip(server, 'Japan'))['id']}")
    await value(page, "/title").focus()
    for key in ("ArrowDown", "Tab", "ArrowDown", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_label("Who set this").locator("pre")).to_have_text('"Tokyo"')
    await button(page, "Edit").press("Enter")
    await page.get_by_label("Value, as JSON").fill('"Sendai"')
    for key in ("Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(value(page, "/stops/0/city")).to_have_text("citySendai")


async def test_markup_in_messages_and_values_stays_text(server, page):
    await visit(page, server)
    turn = await say(page, f"create {SCRIPT}")
    await expect(turn.locator(".assistant")).to_contain_text(SCRIPT)
    await expect(page.get_by_role("heading", level=1)).to_contain_text("<script>")
    await expect(page.locator("#app script, img[src=x]")).to_have_count(0)
    await turn.locator(".diff-root").click()
    await value(page, "/title").click()
    await expect(value(page, "/title")).to_contain_text(SCRIPT)
    await expect(page.get_by_label("Who set this").locator("pre")).to_contain_text([SCRIPT, SCRIPT])
    await expect(page.locator("#app script, img[src=x]")).to_have_count(0)
    assert await page.evaluate("window.ran") is None


async def test_a_link_to_an_early_turn_pages_back_to_it(server, page):
    thread = await new_thread(server, "planner")
    first = await send(server, thread, "list trips", "id")
    adds = " ".join(f'm{n}: messageAdd(threadId: $id, text: "Note {n}") {{ __typename }}' for n in range(62))
    await server.query(f"mutation($id: ID!) {{ {adds} }}", id=thread)
    await visit(page, server, f"#/turns/{first['id']}")
    await expect(page.locator(".turn.selected")).to_be_in_viewport()
    await expect(page.locator(".user")).to_have_text(["list trips", *(f"Note {n}" for n in range(62))])


async def test_a_token_is_asked_for_and_sent_on_both_transports(server, page):
    async def guard(route):
        known = route.request.headers.get("authorization") == "Bearer sesame"
        await (route.continue_() if known else route.fulfill(status=401))

    frames = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: frames.append(json.loads(frame))))
    await page.route("**/graphql", guard)
    await visit(page, server)
    await page.get_by_label("API key or token").fill("sesame")
    await page.keyboard.press("Enter")
    await expect(page.locator(".connection")).to_have_text("Live")
    assert frames[0] == {"type": "connection_init", "payload": {"Authorization": "Bearer sesame"}}


async def test_it_works_under_a_prefix_on_a_narrow_screen(mongo_store, tenant, page, monkeypatch):
    http_server = servers.HttpServer
    monkeypatch.setattr(servers, "HttpServer", lambda asgi, most: http_server(Router([Mount("/a/b", asgi)]), most))
    await page.set_viewport_size({"width": 375, "height": 700})
    async with servers.serving(app, mongo_store, tenant) as server:
        await visit(page, server, "a/b")
        await (await say(page, "list trips")).get_by_role("button", name="2 steps").click()
        await expect(page.get_by_label("Timeline")).to_be_in_viewport()
        await button(page, "Close").click()
        await button(page, "Menu").click()
        await expect(page.get_by_text("Live", exact=True)).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") == 375


async def test_an_approval_goes_with_its_deleted_thread(server, page):
    await visit(page, server)
    await say(page, "remove Porto from Portugal")
    await expect(waiting := page.get_by_role("link", name="Approvals 1")).to_be_visible()
    await button(page, "Delete thread").click()
    await confirm(page, "Delete")
    await expect(page.get_by_text("No threads yet.")).to_be_visible()
    await expect(waiting).to_have_count(0)
