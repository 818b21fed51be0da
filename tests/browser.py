"""A real browser. SCREENSHOTS names a folder to keep its pictures in."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        program = shutil.which("chromium")
        assert program, "this test needs `chromium` on the PATH"
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@contextmanager
def watched_page(browser, **options):
    """Its scripts must not fail, break the page's own policy, or ask any other host for anything."""
    with browser.new_context(locale="en-GB", **options) as context:
        page, faults, hosts = context.new_page(), [], set()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url[:4] == "http" and hosts.add(request.url.split(":")[1]))
        yield page
        assert (faults, hosts - {"//127.0.0.1"}) == ([], set())


def keep_picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))
