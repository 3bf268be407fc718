"""examples/web, built with its own scripts and used in Chromium on the demo."""

import asyncio
import os
import re
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from playwright.async_api import expect
from pydantic_ai.models.function import FunctionModel

from tests.browser.inspecting import button, stored
from tests.programs import node_modules, npm
from tests.serving import WAIT_SECONDS, run_command, serving
from wakeline.demo import app

EXAMPLE = Path(__file__).parents[2] / "examples" / "web"
START = "One \N{WATER WAVE} two"
SCRIPT = "<script>window.ran=1</script><img src=x onerror=window.ran=1>"


@pytest.fixture(scope="module")
async def built(browser, tmp_path_factory):
    """A copy of the example that has generated its types, passed the type check and been built."""
    folder = tmp_path_factory.mktemp("example") / "web"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("node_modules", "dist", "gql"))
    (folder / "node_modules").symlink_to(node_modules(EXAMPLE))
    code, schema, stderr = await run_command("schema", cwd=folder)
    assert code == 0, stderr
    (folder / "schema.graphql").write_text(schema, encoding="utf-8")
    npm("run", "build", cwd=folder, SCHEMA="schema.graphql")
    return folder


@pytest.fixture
def demo(built, mongo_store, tenant, page):
    """Serves the demo, and the example in front of it as `npm run preview` does."""

    @asynccontextmanager
    async def opened(model=None):
        async with serving(app, mongo_store, tenant, model=model) as server:
            vite = await asyncio.create_subprocess_exec(
                *[built / "node_modules/.bin/vite", "preview", "--host", "127.0.0.1", "--port", "0"],
                cwd=built,
                env=os.environ | {"BACKEND": f"http://127.0.0.1:{server.port}", "NO_COLOR": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            try:
                banner = await asyncio.wait_for(vite.stdout.readuntil(b"/\n"), WAIT_SECONDS)
                await page.goto(re.search(r"http://\S+", banner.decode())[0])
                await expect_stops(page, "Japan", "Tokyo 4", "Kyoto 3")
                yield server
                await page.close()
            finally:
                vite.kill()
                await vite.communicate()

    return opened


def trip(page, title):
    return page.get_by_role("article", name=title, exact=True)


async def expect_stops(page, title, *stops, side=".now"):
    wanted = [re.compile(rf"^{re.escape(stop)} nights?(Edit)?$") for stop in stops]
    await expect(trip(page, title).locator(f"{side} li")).to_have_text(wanted)


async def say(page, text):
    """Send a message, and give its turn."""
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")
    turn = page.locator(".turn").filter(has=page.locator(".user").get_by_text(text, exact=True))
    await expect(turn).to_be_visible()
    return turn


async def edit(page, city, label, value):
    await button(page, f"Edit {city}").click()
    await page.get_by_label(label, exact=True).fill(value)


async def test_an_answer_is_whole_and_shown_once_through_a_reload_and_a_dropped_socket(demo, page, line):
    pieces = asyncio.Queue()

    async def stream(*_):
        while (piece := await pieces.get()) is not None:
            yield piece

    async with demo(FunctionModel(stream_function=stream)) as server:
        turn = await say(page, "Count")
        answer = turn.locator(".assistant")
        pieces.put_nowait(START)
        await expect(answer).to_have_text([START])

        pieces.put_nowait(" three")
        await page.reload()
        await expect(answer).to_have_text([f"{START} three"])
        pieces.put_nowait(" four")
        await expect(answer).to_have_text([f"{START} three four"])

        await line.cut()
        await expect(page.get_by_role("status")).to_have_text("Connecting")
        pieces.put_nowait(" five")
        await stored(server, "five")
        await server.query('mutation { tripCreate(input: {title: "Peru"}) { errors { code } } }')
        line.mend()
        await expect(answer).to_have_text([f"{START} three four five"])
        await expect(trip(page, "Peru")).to_be_visible()

        pieces.put_nowait(None)
        await expect(turn).to_have_attribute("aria-busy", "false")
        await expect(page.locator(".user, .assistant")).to_have_text(["Count", f"{START} three four five"])


async def test_an_old_version_opens_beside_the_live_one_and_leaves_it_alone(demo, page):
    async with demo():
        await edit(page, "Kyoto", "Nights", "6")
        await button(page, "Save").click()
        await expect_stops(page, "Japan", "Tokyo 4", "Kyoto 6")

        await button(trip(page, "Japan"), "History").click()
        await expect_stops(page, "Japan", "Tokyo 4", "Kyoto 3", side="aside")
        await expect_stops(page, "Japan", "Tokyo 4", "Kyoto 6")

        await say(page, "set Tokyo in Japan to 1 night")
        await expect(page.get_by_role("option")).to_have_count(3)
        await expect_stops(page, "Japan", "Tokyo 4", "Kyoto 3", side="aside")
        await page.get_by_label("Version").select_option(index=1)
        await expect_stops(page, "Japan", "Tokyo 4", "Kyoto 6", side="aside")
        await expect_stops(page, "Japan", "Tokyo 1", "Kyoto 6")


async def test_a_change_waits_for_approval_and_its_undo_keeps_an_edit_by_hand(demo, page):
    async with demo():
        turn = await say(page, "remove Porto from Portugal")
        await expect(turn.locator(".approval del")).to_contain_text("Porto")
        await expect_stops(page, "Portugal", "Lisbon 3", "Porto 2")
        await button(turn, "Approve").click()
        await expect_stops(page, "Portugal", "Lisbon 3")

        await edit(page, "Lisbon", "Nights", "0")
        await button(page, "Save").click()
        await expect(page.get_by_role("alert")).to_contain_text("greater than or equal to 1")
        await page.get_by_label("Nights").fill("5")
        await button(page, "Save").click()
        await expect_stops(page, "Portugal", "Lisbon 5")

        await button(turn, "Undo").click()
        await expect(turn).to_contain_text("Undone")
        await expect_stops(page, "Portugal", "Lisbon 5", "Porto 2")

        turn = await say(page, "mail Japan to me@example.com")
        await button(turn, "Reject").click()
        await expect(turn.locator(".call")).to_have_text("mail_itinerary rejected")


async def test_markup_in_a_message_or_a_value_shows_as_text(demo, page):
    async with demo():
        turn = await say(page, f"add {SCRIPT} to Japan for 2 nights")
        await expect(turn.locator(".assistant")).to_contain_text(SCRIPT)
        await expect(turn.locator("ins")).to_contain_text(SCRIPT)
        await expect_stops(page, "Japan", "Tokyo 4", "Kyoto 3", f"{SCRIPT} 2")
        await expect(page.locator("#root script, #root img")).to_have_count(0)
        assert await page.evaluate("window.ran") is None
