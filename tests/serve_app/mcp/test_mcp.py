"""The SDK's own client: over HTTP, and with `scopefuse mcp` as its subprocess."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError

from schemas.api.keys import CreateKey
from tests.support import COMMAND, ok, on_a_port, refusal, scope_path

ACCEPT = {"accept": "application/json, text/event-stream"}


class Agent:
    def __init__(self, client):
        self.client = client

    async def use(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        (content,) = result.content
        assert len(content.text) < 20_000 and json.loads(content.text) == result.structured_content
        return result.structured_content

    async def ids(self, tool, **arguments):
        return [memory["id"] for memory in (await self.use(tool, **arguments))["memories"]]

    async def refusal(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error and len(result.content[0].text) <= 500
        return result.content[0].text


@asynccontextmanager
async def agent_of(api, scope, token=None, mode="auto"):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
        transport = streamable_http_client(f"{api.url}{scope_path(scope)}/mcp", http_client=http)
        async with Client(transport, mode=mode) as client:
            yield Agent(client)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with on_a_port(tmp_path_factory.mktemp("store"), limits={"scope_searches": 1}) as api:
        yield api


@pytest.fixture
def scope(request):
    return f"团队 %41?{request.node.name}"


async def remembers_finds_and_forgets(agent, api, scope):
    tools = (await agent.client.list_tools()).tools
    assert [tool.name for tool in tools] == ["search", "list", "remember", "update", "forget"]
    assert await agent.ids("search", query="apples") == await agent.ids("list") == []
    kept = await agent.use("remember", text="Ada likes apples, 喜欢苹果.", tags=["food"])
    assert (
        await agent.ids("search", query="苹果", tags=["food"]) == api.found(scope, "apples") == [kept["id"]]
    )
    assert await agent.use("update", **kept, text="Ada likes pears.") == kept
    (found,) = (await agent.use("search", query="pears"))["memories"]
    assert (found["text"], found["is_cut"], found["tags"]) == ("Ada likes pears.", False, ["food"])
    assert await asyncio.gather(*(agent.use("forget", **kept) for _ in range(4))) == [kept] * 4
    assert await agent.ids("search", query="pears") == await agent.ids("list", ids=[kept["id"]]) == []
    assert api.listed(scope, ids=[kept["id"]]) == [kept["id"]]  # an operator can bring it back
    assert "has been forgotten" in await agent.refusal("update", **kept, text="Ada likes figs.")
    assert "has no memory 'theirs'" in await agent.refusal("forget", id="theirs")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_over_http(api, scope, mode):
    async with agent_of(api, scope, mode=mode) as agent:
        await remembers_finds_and_forgets(agent, api, scope)


async def test_on_a_real_cluster(server, scope):
    async with agent_of(server[1], scope) as agent:
        await remembers_finds_and_forgets(agent, server[1], scope)


@pytest.mark.parametrize("way", ["store", "server"])
async def test_over_standard_input(tmp_path, way, scope):
    with on_a_port(tmp_path) as api:
        api.add("other", {"id": "theirs", "text": "apples"})
        flags = ["--url", api.url] if way == "server" else ["--data", str(tmp_path), "--embedding", "none"]
        arguments = ["mcp", "--scope", scope, *flags]
        async with Client(
            StdioServerParameters(command=COMMAND, args=arguments, env=dict(os.environ))
        ) as client:
            await remembers_finds_and_forgets(Agent(client), api, scope)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_keys_decide_what_an_agent_may_do(tmp_path, mode):
    with on_a_port(tmp_path, auth=True) as api:

        def token(**fields):
            return api.engine.keyring.create(CreateKey(**fields)).token

        async with agent_of(api, "mine", token(scopes=["mine"], write=True), mode) as agent:
            kept = await agent.use("remember", text="apples")
        async with agent_of(api, "mine", token(scopes=["mine"]), mode) as agent:
            for tool, arguments in [
                ("remember", {"text": "a"}),
                ("update", kept | {"text": "a"}),
                ("forget", kept),
            ]:
                assert "needs a key with write permission" in await agent.refusal(tool, **arguments)
            assert await agent.ids("search", query="apples") == [kept["id"]]
        for key, cause in [(token(scopes=["other"], write=True), "does not open"), (None, "needs a key")]:
            with pytest.RaisesGroup(pytest.RaisesExc(MCPError, match=cause), flatten_subgroups=True):
                async with agent_of(api, "mine", key, mode):
                    pass


def chat(api, scope):
    turns = ["Book a flight.", "Which seat?", "On the aisle.", "Booked it.", "Thanks."]
    api.add(
        scope,
        *(
            {"id": f"t{n}", "text": text, "thread": "trip", "position": n, "author": ["Ada", "Bot"][n % 2]}
            | {"time": f"2025-03-0{n + 1}T09:00:00Z", "metadata": {"n": n}}
            for n, text in enumerate(turns)
        ),
    )


async def test_filters_narrow_searches_and_lists(api, scope):
    chat(api, scope)
    async with agent_of(api, scope) as agent:
        facts = {"kind": "rule", "tags": ["a", "b"], "author": "Lin", "time": "2024-01-01T20:00:00Z"}
        rule = (await agent.use("remember", text="Every flight needs approval.", **facts))["id"]
        for filters, expected in [
            ({}, ["t4", "t3", "t2", "t1", "t0", rule]),
            ({"thread": "trip", "order": "position", "limit": "2"}, ["t0", "t1"]),
            ({"author": "Bot", "kind": None}, ["t3", "t1"]),
            ({"kind": "rule", "tags": ["A", "b"]}, [rule]),
            ({"tags": ["a", "c"]}, []),
            ({"since": "2025-03-02", "until": "2025-03-03T17:00:00+08:00"}, ["t1"]),
            ({"where": {"metadata.n": {"$gte": 3}}, "author": "Ada"}, ["t4"]),
            ({"ids": ["t0", "absent"]}, ["t0"]),
        ]:
            assert await agent.ids("list", **filters) == expected, filters
        assert await agent.ids("search", query="flight", until="2025-01-01") == [rule]
        assert await agent.ids("search", query="flight", thread="trip", limit=1) == ["t0"]
        said = await agent.ids("search", query="What did Lin say yesterday?", now="2024-01-03T01:00:00+08:00")
        assert said == [rule]


async def test_a_hit_comes_with_its_neighbours(api, scope):
    chat(api, scope)
    async with agent_of(api, scope) as agent:
        (hit,) = (await agent.use("search", query="aisle", limit=1, around=2))["memories"]
    assert [memory["id"] for memory in (*hit["before"], hit, *hit["after"])] == ["t0", "t1", "t2", "t3", "t4"]
    assert (hit["thread"], hit["position"], hit["author"], hit["metadata"]) == ("trip", 2, "Ada", {"n": 2})


async def test_an_update_keeps_what_it_leaves_out_or_gives_as_null(api, scope):
    chat(api, scope)
    async with agent_of(api, scope) as agent:
        await agent.use("update", id="t1", author=None, text=None, tags=["x"], metadata={"n": None, "m": 1})
    (memory,) = api.memories(scope, ids=["t1"])
    assert [memory[name] for name in ("text", "author", "tags", "metadata")] == [
        "Which seat?",
        "Bot",
        ["x"],
        {"m": 1},
    ]


async def test_a_long_memory_gives_its_match_and_can_be_read_whole(api, scope):
    filler = "Nothing happened here. " * 2000
    text = f"{filler}Which fruit? The kiwi is ripe. Pick it today. {filler}".strip()
    async with agent_of(api, scope) as agent:
        id_ = (await agent.use("remember", text=text))["id"]
        (found,) = (await agent.use("search", query="kiwi"))["memories"]
        assert "Which fruit? The kiwi is ripe. Pick it today." in found["text"] and len(found["text"]) < 2000
        assert found["is_cut"] and text[found["text_offset"] :].startswith(found["text"])
        read = ""
        while len(read) < found["text_length"]:
            read += (await agent.use("list", ids=[id_], text_offset=len(read)))["memories"][0]["text"]
    assert read == text


async def test_answers_stay_small_and_pages_skip_nothing(api, scope):
    memories = [{"id": f"m{n:02}", "text": f"pears {n}" + "\x01" * 70 * n, "thread": "t"} for n in range(30)]
    api.add(scope, *memories[1:], memories[0] | {"metadata": {"notes": "x" * 60_000}})
    async with agent_of(api, scope) as agent:
        found = await agent.use("search", query="pears", limit=20)
        assert found["left_out"] and len(found["memories"]) + found["left_out"] == 20
        assert (await agent.use("search", query="pears 15", limit=1, around=5))["left_out"]
        pages = [await agent.use("list", order="id")]
        while cursor := pages[-1].get("next_cursor"):
            pages.append(await agent.use("list", order="id", cursor=cursor))
    listed = [memory for page in pages for memory in page["memories"]]
    assert [memory["id"] for memory in listed] == [memory["id"] for memory in memories]
    assert listed[0]["is_metadata_left_out"]


async def test_a_refusal_names_its_cause(api, scope):
    api.add(
        scope,
        {"id": (url := "https://wiki.example/差旅 政策"), "text": "plums"},
        {"id": "a?b#%41", "text": "figs"},
    )
    api.add("other", {"id": "theirs", "text": "apples"})
    async with agent_of(api, scope) as agent:
        for tool, arguments, cause in [
            (
                "search",
                {"query": "apples", "scope": "other"},
                "scope: is no argument of this tool, which takes",
            ),
            ("list", {"filter": None}, "filter: is no argument"),
            ("search", {}, "query: Field required"),
            ("search", {"query": " "}, "query: "),
            ("search", {"query": "apples", "limit": 1000}, "limit: "),
            ("search", {"query": "apples", "tags": [0] * 5000}, "tags"),
            ("list", {"since": "last week"}, "since: must be an ISO 8601 time"),
            ("list", {"since": "2025-01-01", "until": "2025-01-01"}, "until: must lie after since"),
            ("list", {"where": {"autor": "Ada"}}, "where.autor: "),
            ("remember", {"text": "x" * 300_000}, "text: "),
            ("update", {"id": url}, "give a field to change"),
            ("update", {"id": url, "text": " "}, "text: "),
            ("update", {"id": "theirs", "text": "mine"}, "the scope has no memory 'theirs'"),
            (
                "forget",
                {"id": "../../../other/artifacts/atomic-memory/theirs"},
                "the scope has no memory '../",
            ),
            ("forget", {"id": "x" * 100_000}, "id: "),
        ]:
            assert (await agent.refusal(tool, **arguments)).startswith(cause)
        with pytest.raises(MCPError, match="the tools are search, list"):
            await agent.client.call_tool("_state", {})
        with pytest.raises(MCPError, match="may hold 20,000 values"):
            await agent.client.call_tool("remember", {"text": "a", "metadata": {"a": [[]] * 30_000}})
        for id_ in (url, "a?b#%41"):
            await agent.use("forget", id=id_)
    assert (api.listed(scope), api.listed("other")) == ([], ["theirs"])


def test_messages_need_no_session_and_no_stream(api):
    path, ping = "/v1/scopes/s/mcp", {"jsonrpc": "2.0", "id": 7, "method": "ping"}
    assert ok(api.http.post(path, json=ping, headers=ACCEPT)) == {"jsonrpc": "2.0", "id": 7, "result": {}}
    assert refusal(api.http.get(path, headers=ACCEPT))[0] == 405
    assert api.http.post(path, json=ping, headers=ACCEPT | {"origin": "https://a.example"}).status_code == 403
    assert refusal(api.http.post(path, json=ping | {"params": {"a": "x" * 3 * 2**20}}))[0] == 413
    for body in ("null", "[]", "{", '{"encoded": 1}', "[" * 100 + "]" * 100, '"\\ud800"'):
        response = api.http.post(path, content=body, headers=ACCEPT | {"content-type": "application/json"})
        assert response.status_code in (400, 413, 422) and response.json()["error"]["message"], body


async def test_a_burst_of_calls_does_not_wait_for_itself(api, scope):
    api.add("another", {"text": "so that the scope has one place to read in"})
    async with agent_of(api, scope) as agent:
        assert await asyncio.gather(*(agent.ids("list") for _ in range(12))) == [[]] * 12
