import re
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from schemas.api.keys import CreateKey
from tests.browser import chromium, keep_picture, watched_page
from tests.support import memory, ok, on_a_port, skill, topic

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="document.title=1"><b>&amp; #?'
TURNS = ["Lisbon in May?", "Window or aisle?", "An aisle seat, please.", "Booked."]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with watched_page(browser, timezone_id="Asia/Kathmandu") as page:
        yield page


@pytest.fixture(scope="module")
def api(tmp_path_factory, minilm):
    with on_a_port(tmp_path_factory.mktemp("store"), [minilm]) as api:
        turns = (
            {
                "id": f"turn-{n}",
                "text": text,
                "thread": "trip",
                "author": ["Ada", "Agent"][n % 2],
                "kind": "message",
            }
            for n, text in enumerate(TURNS)
        )
        seat = {"id": "seat 座位", "text": "Ada wants a window seat.", "tags": ["travel", "a, b"]}
        tax = {"id": "tax", "text": "Tax returns are due in April.", "time": "2025-03-04T19:00:00Z"}
        api.add(
            "ada",
            *turns,
            seat,
            tax | {"metadata": {"rank": 2, "chat": 2**60 + 1}},
            {"id": "gone", "text": "seat"},
        )
        api.update("ada", {"text": "Ada wants an aisle seat."}, ids=[seat["id"]])
        ok(api.try_forget("ada", "gone"))
        layered = memory("budget", "Up to 900 euros.", layers={"l0": "Spending limit"})
        api.batch("ada", layered, topic("t", "Seats"), skill("k", metadata={"own": "kept"}))
        api.batch("Bob", memory("bobs", "Bob has no seat."))
        api.batch("many", *(memory(f"m{n:03}", "x") for n in range(120)), embed=False)
        yield api


def visit(page, api, **place):
    page.goto(f"{api.url}/console#{urlencode(place)}")


def listed(page):
    return page.locator("#results .cards .id")


def field(page, label):
    return (
        page.locator("#controls")
        .get_by_role("combobox", name=label)
        .or_(page.get_by_label(label, exact=True))
    )


def enter(page, label, text):
    field(page, label).fill(text)
    page.keyboard.press("Enter")


def test_it_shows_a_scope_and_pages_through_it(page, api):
    page.goto(api.url)
    expect(listed(page)).to_have_text(["bobs"])
    enter(page, "Scope", "ada")
    figures = (
        r"memories7forgotten1topics1skills1size of text\d+ bytesmodelminilm 384 dimensionsanalyzerstandard-"
    )
    expect(page.locator("#overview")).to_contain_text(re.compile(figures))
    visit(page, api, scope="many", order="id")
    expect(page.locator("#results h2")).to_have_text("120 memories")
    for _ in range(2):
        page.get_by_role("button", name="Show more").click()
    expect(listed(page)).to_have_text([f"m{n:03}" for n in range(120)])
    expect(listed(page).nth(100)).to_be_focused()
    expect(page.get_by_role("button", name="Show more")).to_have_count(0)
    enter(page, "Scope", "absent")
    expect(page.get_by_role("alert")).to_contain_text("there is no scope 'absent'")


def test_each_filter_narrows_the_list(page, api):
    visit(page, api, scope="ada", order="id")
    page.get_by_role("link", name="#a, b").click()
    expect(listed(page)).to_have_text(["seat 座位"])
    for filters, ids in (
        ({"Kind": "message", "Author": " Agent "}, ["turn-1", "turn-3"]),
        ({"Thread": "trip", "Author": "Ada"}, ["turn-0", "turn-2"]),
        ({"Tags": "TRAVEL"}, ["seat 座位"]),
        ({"From": "2025-03-05", "Until": "2025-03-05"}, ["tax"]),  # the day in Kathmandu
        ({"Metadata": f"rank >= 2, rank=2, chat={2**60 + 1}"}, ["tax"]),
    ):
        page.get_by_role("link", name="Clear the filters").click()
        expect(listed(page)).to_have_count(7)
        for label, text in filters.items():
            enter(page, label, text)
        expect(listed(page)).to_have_text(ids)
    listed(page).click()
    expect(page.locator("#record pre")).to_contain_text(str(2**60 + 1))
    enter(page, "Metadata", "rank")
    expect(page.get_by_role("alert")).to_contain_text("such as project=apollo")
    enter(page, "Metadata", "rank=3")
    expect(page.locator("#results")).to_contain_text("No memory passes these filters")
    enter(page, "Metadata", "")
    field(page, "State").select_option("Forgotten")
    expect(listed(page)).to_have_text(["gone"])


def test_a_memory_opens_with_its_thread_and_history_by_keyboard(page, api):
    visit(page, api, scope="ada")
    page.get_by_role("link", name="turn-2").press("Enter")
    expect(page.locator("#detail")).to_be_focused()
    expect(page.locator("#record section", has_text="Thread").locator(".text")).to_have_text(TURNS)
    keep_picture(page, "thread")
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="turn-2")).to_be_focused()
    page.get_by_text("Ada wants an aisle seat.").click()
    page.get_by_text("Revision 1").click()
    expect(page.get_by_text("Ada wants a window seat.")).to_be_visible()
    visit(page, api, scope="ada", open="unknown")
    expect(page.locator("#record")).to_contain_text("There is no such memory")


def test_a_search_has_a_link_and_back_and_forward_work(page, api):
    visit(page, api, scope="ada")
    expect(field(page, "Query")).to_be_focused()
    for query, best in (("tax returns", "tax"), ("euros", "budget")):
        enter(page, "Query", query)
        expect(listed(page).first).to_have_text(best)
    for move, query, best in (
        (page.go_back, "tax returns", "tax"),
        (page.reload, "tax returns", "tax"),
        (page.go_forward, "euros", "budget"),
    ):
        move()
        expect(field(page, "Query")).to_have_value(query)
        expect(listed(page).first).to_have_text(best)


def test_it_compares_two_profiles_with_a_legend_and_fits_a_phone(page, api):
    visit(page, api, scope="ada", query="aisle seats")
    field(page, "Compare with").select_option("classic")
    expect(page.locator(".column")).to_have_count(2)
    left, right = page.locator(".column").all()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    best = left.locator(".card").first
    expect(best.locator("mark")).to_have_text(["aisle", "seat"])
    expect(best.locator(".shift")).to_have_text(re.compile(r"rank \d in classic"))
    shares = [int(text.strip("−%")) for text in best.locator(".share").all_inner_texts()]
    assert sum(shares) == pytest.approx(100, abs=len(shares) / 2)
    page.get_by_text("Legend").click()
    assert set(page.locator(".bars dt").all_inner_texts()) < set(page.locator(".legend dt").all_inner_texts())
    keep_picture(page, "wide")
    page.set_viewport_size({"width": 320, "height": 900})
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    keep_picture(page, "phone")


def test_it_says_why_a_memory_was_not_returned(page, api):
    visit(page, api, scope="ada", query="aisle seat", mode="text")
    page.get_by_text("Why was a certain memory not returned?").click()
    enter(page, "Its id, or some of its words", "tax returns")
    page.locator(".missing").get_by_role("link", name="tax").click()
    verdict = page.locator(".verdict")
    expect(verdict).to_contain_text(re.compile("too little in common.*holds 0 of 2 terms"))
    enter(page, "Its id, or some of its words", "gone")
    expect(verdict).to_contain_text("it is forgotten")
    visit(page, api, scope="ada", query="aisle seat", thread="trip", author="Agent", open="turn-2")
    expect(verdict).to_contain_text("The filters leave it out.Fails onauthor")
    enter(page, "Author", "")
    expect(verdict).to_have_text("Returned by contextual: it is result 1.")


def test_a_match_in_a_layer_is_labelled_and_other_families_are_searched(page, api):
    visit(page, api, scope="ada", query="spending limit")
    best = page.locator("#results .card").first
    expect(best).to_contain_text("Up to 900 euros.Matched in its abstract (layer l0)Spending limit")
    enter(page, "Query", "seats")
    field(page, "Family").select_option("Topics")
    expect(page.locator("mark")).to_have_text(["Seats"])
    visit(page, api, scope="ada", family="skill")
    page.get_by_role("link", name="k", exact=True).click()
    expect(page.locator("#record")).to_contain_text('"own":"kept"')


def test_yesterday_is_read_in_the_browsers_zone(page, api):
    page.clock.set_fixed_time(datetime(2025, 3, 5, 20, tzinfo=UTC))  # already the 6th in Kathmandu
    with page.expect_request("**/search") as asked:
        visit(page, api, scope="ada", query="What happened yesterday?")
    assert asked.value.post_data_json["now"] == "2025-03-06T01:45:00+05:45"
    expect(page.locator(".column")).to_contain_text("“yesterday” is 2025-03-05")
    expect(listed(page)).to_have_text(["tax"])


def test_another_scope_clears_the_results_at_once_and_a_late_answer_is_dropped(page, api):
    visit(page, api, scope="ada", query="seat", open="turn-2")
    expect(listed(page).first).to_be_visible()
    held = []
    page.route("**/v1/scopes/*/**", lambda route: held.append(route))
    field(page, "Scope").fill("bob")
    expect(listed(page).first).to_be_hidden()
    page.keyboard.press("Enter")
    expect(field(page, "Scope")).to_have_value("Bob")
    assert not re.search("aisle|turn-2|minilm", page.locator("main").text_content())
    page.route("**/v1/scopes/ada/**", lambda route: route.continue_())
    page.go_back()
    expect(listed(page).first).to_be_visible()
    assert any("Bob/memories/search" in route.request.url for route in held)
    for route in held:
        route.fulfill(response=route.fetch())
    listed(page).last.click()
    expect(page.locator(".verdict")).to_be_visible()
    assert "Bob" not in page.locator("main").text_content()


def test_it_recovers_from_failed_and_hung_calls_without_a_reload(page, api):
    page.clock.install()
    page.route("**/v1/**", lambda route: route.abort())
    visit(page, api)
    expect(page.get_by_role("alert")).to_contain_text(["The server does not answer."])
    page.route("**/v1/**", lambda route: None)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#results")).to_have_text("Loading…")
    page.clock.fast_forward(20_000)
    expect(page.get_by_role("alert")).to_contain_text(["did not answer within 20 seconds"])
    page.route("**/v1/**", lambda route: route.continue_())
    enter(page, "Query", "seat")
    expect(page.locator("mark")).to_have_text("seat")
    expect(field(page, "Profile").locator("option")).to_have_count(3)


def test_the_picker_ignores_case_shows_titles_and_finds_one_of_many(page, tmp_path):
    with on_a_port(tmp_path) as api:
        visit(page, api)
        expect(page.locator("#results")).to_contain_text("There are no scopes yet")
        for scope in ("user-1", *(f"old-user-1{n}" for n in range(51))):
            api.add(scope, {"id": scope, "text": "x"})
        titled = ok(api.post("scopes", title="Acme Support", summary="s", idempotency_key="k"), 201)[
            "scope_id"
        ]
        field(page, "Scope").click()
        expect(page.locator("#scopes")).to_contain_text("There are more")
        field(page, "Scope").fill("SUPP")
        expect(page.get_by_role("listbox")).to_have_text(f"Acme Support{titled}")
        page.keyboard.press("Enter")
        expect(page.locator("#overview h2")).to_have_text("Acme Support")
        field(page, "Scope").fill("user-1")
        page.keyboard.press("Tab")
        expect(listed(page)).to_have_text(["user-1"])
        field(page, "Scope").fill("OLD")
        expect(page.get_by_role("listbox")).to_be_visible()
        for key in ("ArrowDown", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(listed(page)).to_have_text(["old-user-11"])


def test_a_key_shows_its_own_scopes_and_leaves_nothing_for_the_next(page, tmp_path):
    def use(token):
        expect(field(page, "Access key")).to_be_focused()
        assert not re.search(
            "secret|mine|theirs", page.locator("html").text_content() + field(page, "Scope").input_value()
        )
        enter(page, "Access key", token)

    with on_a_port(tmp_path, auth=True) as api:
        api.http.headers["Authorization"] = f"Bearer {api.engine.keyring.create(CreateKey(admin=True)).token}"
        for scope in ("mine", "theirs"):
            api.add(scope, {"id": scope, "text": "secret apples"})
        mine, theirs = (api.engine.keyring.create(CreateKey(scopes=[scope])) for scope in ("mine", "theirs"))
        visit(page, api, query="apples")
        use("wrong")
        expect(page.get_by_role("alert")).to_contain_text("no key has this token")
        use(theirs.token)
        expect(listed(page)).to_have_text(["theirs"])
        assert theirs.token not in page.url + page.evaluate("JSON.stringify([localStorage, sessionStorage])")

        page.get_by_role("button", name="Change key").click()
        use(mine.token)
        expect(listed(page)).to_have_text(["mine"])
        page.go_back()
        expect(page.get_by_role("alert")).to_contain_text(["the key does not open the scope 'theirs'"])
        page.go_forward()
        page.reload()
        page.get_by_label("Keep it").check()
        enter(page, "Access key", mine.token)
        page.reload()
        expect(listed(page)).to_have_text(["mine"])

        api.engine.keyring.revoke(mine.id)
        enter(page, "Query", "apples")
        expect(page.get_by_role("alert")).to_contain_text("is revoked")
        use("wrong")


def test_stored_markup_stays_text(page, tmp_path):
    def shows(selector, times):
        expect(page.locator(selector)).to_contain_text(
            re.compile(f"({re.escape(MARKUP)}.*){{{times}}}", re.S)
        )
        assert (page.locator("img, b").count(), page.title() != "1") == (0, True)

    with on_a_port(tmp_path) as api:
        fields = dict.fromkeys(("id", "kind", "thread", "author"), MARKUP)
        fields |= {"text": f"😀 {MARKUP} apples 周五数据库", "tags": [MARKUP], "metadata": {MARKUP: MARKUP}}
        api.add(MARKUP, fields, {"text": "W" * 500, "thread": MARKUP})
        ok(api.post("scopes", title=MARKUP, summary="s", idempotency_key="k"), 201)
        page.set_viewport_size({"width": 320, "height": 900})
        visit(page, api)
        shows("#overview", 1)
        shows("#results", 7)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        field(page, "Scope").click()
        shows("#scopes", 2)
        page.keyboard.press("Escape")
        enter(page, "Query", "apple 数据")
        expect(page.locator("mark")).to_have_text(["apples", "数据"])
        page.get_by_role("link", name=f"#{MARKUP}").click()
        shows("#results", 6)
        listed(page).click()
        shows("#record", 9)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        visit(page, api, scope=MARKUP + "2", query=MARKUP)
        shows("#overview", 1)
