import asyncio
from datetime import datetime

import pytest
from starlette.responses import Response

from scopefuse import ConflictError, Error, NotFoundError, UnavailableError
from tests.support import on_a_port


class Proxy:
    """Answers the next requests with `statuses`. The server gets them all the same, if they are `delivered`."""

    def __init__(self):
        self.statuses, self.delivered, self.meanwhile = [], True, None

    def around(self, app):
        async def answer(scope, receive, send):
            if scope["type"] != "http" or not self.statuses:
                await app(scope, receive, send)
                return
            status = self.statuses.pop(0)
            if self.delivered:
                await app(scope, receive, lambda _: asyncio.sleep(0))
            if self.meanwhile:
                await asyncio.to_thread(self.meanwhile)
            await Response(status_code=status)(scope, receive, send)

        return answer


@pytest.fixture
def proxy(connect, tmp_path):
    with on_a_port(tmp_path, wrap=(proxy := Proxy()).around) as api:
        proxy.api, proxy.client = api, connect(api.url, retries=2)
        yield proxy


def test_a_write_whose_answer_was_lost_is_repeated_without_harm(proxy):
    client, proxy.statuses = proxy.client, [503, 502]
    id_ = client.add("s", "apples")
    assert [(hit.id, hit.revision) for hit in client.search("s", "apples")] == [(id_, 1)]
    proxy.statuses = [502]
    client.delete("s", id_)
    proxy.statuses = [502]
    client.erase_scope("s")
    proxy.statuses = [502] * 4
    with pytest.raises(UnavailableError):
        client.scopes()
    assert proxy.statuses == [502]


def test_a_repeated_write_does_not_call_its_own_memory_a_duplicate(proxy):
    proxy.statuses = [502]
    with pytest.raises(UnavailableError, match="an answer was lost"):
        proxy.client.add_many("s", [{"id": "m", "text": "apples"}], if_exists="refuse")


def test_only_an_attempt_that_may_have_landed_counts_as_an_erasure(proxy):
    for erase in (lambda: proxy.client.delete("s", "m"), lambda: proxy.client.erase_scope("s")):
        proxy.statuses = [429]
        with pytest.raises(NotFoundError):
            erase()
        for proxy.statuses in ([502, 404], [204]):
            with pytest.raises(Error, match="not as scopefuse does"):
                erase()


def test_a_conditional_update_tells_its_own_revision_from_another_s(proxy):
    client = proxy.client
    client.add("s", "x", id="m", author="Ada", metadata={"gone": 1})
    changes = {"text": " cafe\u0301 ", "tags": ["b", "A"], "time": datetime(2025, 3, 4), "author": None}
    proxy.statuses = [502]
    assert client.update("s", "m", if_revision=1, metadata={"gone": None, "n": 1}, ttl=60, **changes) == 1
    with pytest.raises(ConflictError):
        client.update("s", "m", if_revision=1, **changes)

    proxy.statuses, proxy.delivered = [502], False
    proxy.meanwhile = lambda: proxy.api.update("s", {"text": "theirs"}, ids=["m"])
    with pytest.raises(ConflictError, match="revision 3"):
        client.update("s", "m", if_revision=2, text="mine")

    proxy.statuses, proxy.delivered = [502], True
    with pytest.raises(UnavailableError, match="may be among"):
        client.update("s", "m", if_revision=3, text="mine")
