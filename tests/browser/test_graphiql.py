import asyncio

from playwright.async_api import expect

from tests.programs import program
from tests.server.library import new_thread, send
from tests.serving import serving
from wakeline.demo import app
from wakeline.server.http import graphiql_install


async def test_graphiql_runs_a_query_and_a_subscription_offline(page, mongo_store, tenant):
    program("npm")
    await asyncio.to_thread(graphiql_install.install)
    result = page.locator(".result-window")
    async with serving(app, mongo_store, tenant) as server:
        await page.goto(f"http://127.0.0.1:{server.port}/graphql")
        await expect(page.get_by_role("tab", name="Data")).to_be_visible()  # The editor has read its operations.
        await page.locator(".graphiql-execute-button").click()
        await page.get_by_role("menuitem", name="Data", exact=True).click()
        await expect(result).to_contain_text("Japan")

        thread = await new_thread(server, "planner")
        text = f'subscription {{ stepCompleted(threadId: "{thread}") {{ step {{ text }} }} }}'
        editor = page.locator(".graphiql-query-editor .CodeMirror")
        await editor.evaluate("(element, text) => element.CodeMirror.setValue(text)", text)
        await expect(page.get_by_role("tab", name="untitled")).to_be_visible()
        await page.locator(".graphiql-execute-button").click()
        await send(server, thread, "create Iceland")
        await expect(result).to_contain_text("Iceland: no stops yet")
