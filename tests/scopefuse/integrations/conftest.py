import uuid

import pytest

from scopefuse import AsyncClient, Client
from tests.support import on_a_port


@pytest.fixture(scope="session")
def url_without_ray(tmp_path_factory, minilm):
    with on_a_port(tmp_path_factory.mktemp("integrations"), [minilm]) as api:
        yield api.url


@pytest.fixture
def url(url_without_ray):
    return url_without_ray


@pytest.fixture
def scope():
    return f"tenant {uuid.uuid4().hex}"


@pytest.fixture
def client(url):
    with Client(url) as client:
        yield client


@pytest.fixture
async def async_client(url):
    async with AsyncClient(url) as client:
        yield client


@pytest.fixture(params=["client", "async_client"])
def either_client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def conversation(client, scope):
    """Stored by the client, as an agent or an import would."""
    turns = [
        ("peanuts", "Mei", "I am allergic to peanuts, so no satay.", "2026-03-04T09:30:00+08:00"),
        ("question", "Assistant", "Noted. And for the flight?", "2026-03-04T02:00:00Z"),
        ("seat", "Mei", "An aisle seat, please.", "2026-03-04T03:00:00Z"),
    ]
    for position, (id_, author, text, time) in enumerate(turns):
        client.add(scope, text, id=id_, thread="trip", position=position, author=author, time=time)
    client.add(scope, "Invoices close on the 25th.", id="invoices", metadata={"year": 2026})
