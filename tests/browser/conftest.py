"""Chromium for tests: `page` is a fresh tab that can reach only this machine."""

from urllib.parse import urlsplit

import pytest
from playwright.async_api import async_playwright, expect

from tests.programs import program
from tests.serving import WAIT_SECONDS

expect.set_options(timeout=WAIT_SECONDS * 1000)


@pytest.fixture(scope="package")
async def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    # Unlike a route, this also stops sockets and Chromium's own requests.
    arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost", "--no-proxy-server"]
    # The address bar's pop-ups cost each tab over a second. This list replaces Playwright's, whose others are needed.
    off = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,AimEnabled,DestroyProfileOnBrowserClose,HttpsUpgrades,PaintHolding"
    arguments += [f"--disable-features={off}", "--disable-gpu"]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=arguments)
        yield browser
        await browser.close()


class Line:
    """Carries a page's WebSockets to the server."""

    def __init__(self):
        self._sockets, self._up = [], True

    async def carry(self, socket):
        if self._up:
            self._sockets.append(socket)
            socket.connect_to_server()
        else:
            await socket.close()

    async def cut(self):
        """Drop the socket, and refuse new ones."""
        self._up = False
        await self._sockets[-1].close()

    def mend(self):
        self._up = True


@pytest.fixture
async def line(page):
    await page.route_web_socket("**/graphql", (line := Line()).carry)
    return line


@pytest.fixture
async def page(browser):
    """Its test fails on an uncaught exception, a breach of the page's security policy, or a request to another host."""
    problems = []

    def requested(request):
        if urlsplit(request.url).hostname not in ("127.0.0.1", "localhost", None):
            problems.append(f"Asked for {request.url}")

    def logged(message):
        if message.type == "error" and "Content Security Policy" in message.text:
            problems.append(message.text)

    async with await browser.new_context(viewport={"width": 1280, "height": 800}, reduced_motion="reduce") as context:
        context.set_default_timeout(WAIT_SECONDS * 1000)
        context.on("request", requested)
        context.on("console", logged)
        context.on("weberror", lambda event: problems.append(event.error.stack or event.error.message))
        yield await context.new_page()
    assert not problems
