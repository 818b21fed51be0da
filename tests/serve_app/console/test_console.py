"""In a real browser. SCREENSHOTS names a folder to keep its pictures in."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from schemas.api.keys import CreateKey
from tests.support import memory, on_a_port, skill, topic

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="document.title=1"> <b>deploys</b> 😀 <script>document.title=1</script>'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        program = shutil.which("chromium")
        assert program, "this test needs `chromium` on the PATH"
        page = playwright.chromium.launch(executable_path=program, args=QUIET).new_page()
        expect.set_options(timeout=30_000)
        faults, hosts = [], set()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: hosts.add(request.url.split(":")[1]))
        yield page
        assert (faults, hosts) == ([], {"//127.0.0.1"})


def keep_picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def test_by_keyboard_it_searches_highlights_and_compares_and_fits_a_phone(page, tmp_path, minilm):
    with on_a_port(tmp_path, [minilm]) as api:
        odd = memory("<i>", MARKUP, tags=["<u>"], context={"author": "<s>"})
        api.batch(
            "<team> #1",
            odd,
            memory("plain", "We deployed on Friday."),
            memory("zh", "周五数据库迁移"),
            topic("t", "Deploying"),
        )
        page.goto(f"{api.url}/console")
        expect(page.get_by_label("Query")).to_be_focused()
        page.keyboard.type("deploy 数据")
        page.keyboard.press("Enter")
        expect(page.locator("li")).to_have_count(3)
        assert sorted(page.locator("mark").all_inner_texts()) == ["deployed", "deploys", "数据"]
        assert MARKUP in page.locator(".snippet").all_inner_texts()
        assert (page.locator("#columns :is(img, script, b, i, u, s)").count(), page.title()) == (
            0,
            "scopefuse console",
        )
        assert page.locator("li").first.locator("dt").all_inner_texts()[:2] == ["text", "vector"]
        shares = page.locator("li").first.locator(".value").all_inner_texts()
        assert sum(abs(int(text.split()[-1][:-1])) for text in shares) == pytest.approx(
            100, abs=len(shares) / 2
        )

        for _ in range(5):
            page.keyboard.press("Tab")
        expect(page.get_by_label("Compare with")).to_be_focused()
        page.keyboard.press("ArrowDown")
        expect(page.locator("h2")).to_have_text(["contextual", "classic"])
        left, right = (column.bounding_box() for column in page.locator("section").all())
        assert left["y"] == right["y"]
        keep_picture(page, "wide")
        page.set_viewport_size({"width": 360, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.get_by_role("button", name="Search").evaluate(
            "own => own.scrollHeight <= own.clientHeight"
        )
        keep_picture(page, "phone")

        page.get_by_label("Family").select_option("topic-memory")
        expect(page.locator("mark")).to_have_text(["Deploying"] * 2)
        page.get_by_label("Scope", exact=True).fill("absent")
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_have_text("there is no scope 'absent'")
        expect(page.locator("li")).to_have_count(0)


def test_it_asks_for_a_key_and_shows_only_that_keys_scopes(page, tmp_path):
    with on_a_port(tmp_path, auth=True) as api:
        api.http.headers["Authorization"] = f"Bearer {api.engine.keyring.create(CreateKey(admin=True)).token}"
        for scope in ("another", "mine"):
            api.batch(scope, memory(scope, "apples"))
        page.goto(f"{api.url}/console")
        for token, status in (
            ("wrong", "no key has this token"),
            (api.engine.keyring.create(CreateKey(scopes=["mine"])).token, ""),
        ):
            expect(page.get_by_label("Access key")).to_be_focused()
            page.get_by_label("Access key").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_role("status")).to_have_text(status)
        expect(page.locator("#scopes option")).to_have_count(1)
        page.keyboard.type("apples")
        page.keyboard.press("Enter")
        expect(page.locator(".id")).to_have_text("mine")


def test_another_scope_is_a_click_away_and_the_results_follow_it(page, tmp_path, minilm):
    with on_a_port(tmp_path, [minilm]) as api:
        for name in ("one", "two"):
            api.batch(name, memory(name, "apples"), skill("s", name="apples", metadata={"own": "kept"}))
        page.goto(f"{api.url}/console")
        scope = page.get_by_label("Scope", exact=True)
        expect(scope).to_have_value("one")
        page.get_by_label("Query").fill("apples")
        page.keyboard.press("Enter")
        expect(page.locator(".id")).to_have_text("one")
        for typed, chosen in (("", "one"), ("two", "two")):
            scope.click()
            expect(scope).to_have_value("")  # else the browser would hide the other scopes
            page.keyboard.type(typed)
            page.get_by_label("Query").focus()
            expect(scope).to_have_value(chosen)
            expect(page.locator(".id")).to_have_text(chosen)

        page.get_by_label("Family").select_option("skill")
        expect(page.locator("pre")).to_contain_text('"own": "kept"')
    page.get_by_role("button", name="Search").click()
    expect(page.get_by_role("status")).to_have_text("The server does not answer.")
