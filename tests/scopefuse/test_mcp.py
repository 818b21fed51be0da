"""The SDK's own client, with `scopefuse mcp` as its subprocess."""

import asyncio
import os

import pytest
from mcp import Client, StdioServerParameters

from tests.support import COMMAND, memory, on_a_port


@pytest.mark.parametrize("way", ["store", "server"])
def test_an_agent_remembers_finds_and_forgets_in_its_own_scope_alone(tmp_path, way):
    async def converse(api):
        flags = ["--url", api.url] if way == "server" else ["--data", str(tmp_path), "--embedding", "none"]
        program = StdioServerParameters(
            command=COMMAND, args=["mcp", "--scope", "mine", *flags], env=dict(os.environ)
        )
        async with Client(program) as agent:

            async def use(tool, **arguments):
                result = await agent.call_tool(tool, arguments)
                assert not result.is_error, result.content
                return result.structured_content

            assert [tool.name for tool in (await agent.list_tools()).tools] == [
                "search",
                "remember",
                "forget",
            ]
            assert (await use("search", query="apples", scope="other"))["memories"] == []
            kept = await use("remember", text="Ada likes apples, 喜欢苹果.", tags=["food"])
            (found,) = (await use("search", query="苹果", tags=["food"]))["memories"]
            assert (found["id"], found["is_cut"], api.ids("mine", "apples")) == (
                kept["id"],
                False,
                [kept["id"]],
            )
            assert await asyncio.gather(*(use("forget", **kept) for _ in range(4))) == [kept] * 4
            assert await use("forget", **kept) == kept
            assert (await use("search", query="apples"))["memories"] == []

            for tool, arguments, cause in [
                ("forget", {"id": "theirs"}, "theirs"),
                ("forget", {"id": "../../../other/artifacts/atomic-memory/theirs"}, "has no memory '../"),
                ("forget", {"id": "x" * 100_000}, "at most 512"),
                ("remember", {"text": "x" * 300_000}, "the limit is 262144"),
                ("search", {"query": "apples", "limit": 1000}, "limit"),
                ("search", {"query": "apples", "tags": [0] * 5000}, "tags"),
            ]:
                refusal = await agent.call_tool(tool, arguments)
                assert refusal.is_error and cause in refusal.content[0].text
                assert len(refusal.content[0].text) < 20_000

            api.batch(
                "mine", *(memory(f"long{number}", f"pears {number}" + "\x01" * 200) for number in range(30))
            )
            answer = await agent.call_tool("search", {"query": "pears", "limit": 20})
            found = answer.structured_content
            assert len(answer.content[0].text) < 20_000
            assert found["left_out"] and len(found["memories"]) + found["left_out"] == 20

            long = await use("remember", text="Nothing happened here. " * 9000 + "The kiwi is ripe.")
            (found,) = (await use("search", query="kiwi"))["memories"]
            assert (found["id"], found["is_cut"], found["text"][-17:]) == (
                long["id"],
                True,
                "The kiwi is ripe.",
            )
            api.add("mine", {"id": (url := "https://wiki.example/差旅 政策"), "text": "plums"})
            assert await use("forget", id=url) == {"id": url}
            assert (api.found("mine", "plums"), api.listed("mine", ids=[url])) == ([], [url])

    with on_a_port(tmp_path) as api:
        api.batch("other", memory("theirs", "apples"))
        asyncio.run(converse(api))
        assert api.ids("other", "apples") == ["theirs"]
