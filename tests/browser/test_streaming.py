import asyncio

import pytest
from playwright.async_api import expect
from pydantic_ai.models.function import FunctionModel

from tests.browser.inspecting import button, say, stored, visit
from tests.serving import serving
from wakeline import Agent, App

START = "One \N{WATER WAVE} two"


@pytest.fixture
def pieces():
    """The model says what is put here, up to a None."""
    return asyncio.Queue()


@pytest.fixture
async def server(mongo_store, tenant, pieces):
    async def stream(*_):
        while (piece := await pieces.get()) is not None:
            yield piece

    app = App(agents=[Agent("teller", model=FunctionModel(stream_function=stream))])
    async with serving(app, mongo_store, tenant) as server:
        yield server


async def begin(page, server, pieces):
    """The answer, once its start is shown."""
    await visit(page, server)
    answer = (await say(page, "Count")).locator(".assistant")
    pieces.put_nowait(START)
    await expect(answer).to_have_text([START])
    return answer


async def test_a_reload_in_mid_answer_shows_the_text_whole_and_once(server, page, pieces):
    answer = await begin(page, server, pieces)
    pieces.put_nowait(" three")
    await page.reload()
    await expect(answer).to_have_text([f"{START} three"])
    pieces.put_nowait(" four")
    await expect(answer).to_have_text([f"{START} three four"])
    pieces.put_nowait(None)
    await expect(answer).to_have_attribute("aria-busy", "false")
    await expect(page.locator(".said")).to_have_text(["Count", f"{START} three four"])


async def test_text_goes_on_after_a_dropped_socket(server, page, line, pieces):
    answer = await begin(page, server, pieces)
    await expect(page.locator(".connection")).to_have_text("Live")
    await line.cut()
    await expect(page.locator(".connection")).to_have_text("Reconnecting")
    pieces.put_nowait(" three")
    await stored(server, "three")
    line.mend()
    await expect(answer).to_have_text([f"{START} three"])
    pieces.put_nowait(" four")
    await expect(answer).to_have_text([f"{START} three four"])

    await button(page, "Cancel").click()
    await expect(page.locator(".turn-footer")).to_contain_text("User requested")
    await expect(answer).to_have_text([f"{START} three four"])
