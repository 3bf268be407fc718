"""What a person does in the inspector."""

from playwright.async_api import expect

from tests.serving import until


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def last_turn(page):
    return page.locator(".turn").last


def value(page, path):
    return page.locator(f'.value[data-path="{path}"]')


async def visit(page, server, address=""):
    await page.goto(f"http://127.0.0.1:{server.port}/{address}")


async def say(page, text):
    """Send a message, and give its turn."""
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")
    await expect(last_turn(page).locator(".user")).to_have_text(text)
    return last_turn(page)


async def confirm(page, verb):
    """Press the open dialog's main button, and wait for it to succeed."""
    await button(page.get_by_role("dialog"), verb).click()
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def stored(server, ending):
    """Wait until the newest thread's last message ends in some text."""

    async def arrived():
        threads = await server.one("{ threads { nodes { messages { nodes { text } } } } }")
        return threads["nodes"][0]["messages"]["nodes"][-1]["text"].endswith(ending)

    await until(arrived)
