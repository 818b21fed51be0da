import pytest

from schemas.api.memories import MAX_MEMORIES
from schemas.fields import MAX_BODY_BYTES
from scopefuse import ConflictError, InvalidRequestError
from scopefuse.client.operations import adding


def test_parts_are_as_large_as_the_server_takes_and_no_larger():
    vector = [1 / 3] * 8192
    for memories, limit, measure in [
        ([{"text": "x"}] * 2001, MAX_MEMORIES, lambda body: body.count(b'"text"')),
        ([{"text": "苹果", "vector": vector}] * 120, MAX_BODY_BYTES, len),
    ]:
        bodies = [call.body for call in adding.add_many("s", memories)]
        assert 0.98 * limit < max(map(measure, bodies)) <= limit
        assert sum(body.count(b'"text"') for body in bodies) == len(memories)


def test_the_input_is_read_as_parts_are_sent_and_a_fault_is_named_by_its_place_in_all(client, monkeypatch):
    monkeypatch.setattr(adding, "PART_MEMORIES", 3)
    monkeypatch.setattr(adding, "PART_BYTES", 1000)

    def memories(scope, faulty):
        for number in range(9):
            yield faulty if number == 7 else {"id": str(number), "text": "x"}
        pytest.fail(f"it read ahead in {scope}")

    for scope, faulty, parameter in [
        ("server", {"text": " "}, "memories.7.text"),
        ("client", {"text": "x", "tag": "t"}, "memories.7.tag"),
        ("repeat", {"text": "x", "id": "1"}, "memories.7.id"),
        ("large", {"text": "x" * 1000}, "memories.7"),
    ]:
        with pytest.raises(InvalidRequestError, match=f"^{parameter}: .*the first 6 were stored") as raised:
            client.add_many(scope, memories(scope, faulty))
        assert (raised.value.parameter, raised.value.stored, client.count(scope)) == (parameter, 6, 6)

    with pytest.raises(ZeroDivisionError, match="the first 3 were stored"):
        client.add_many("own", ({"text": str(1 / (4 - n))} for n in range(9)))


def test_a_known_id_is_replaced_skipped_or_refused_on_request(client):
    facts = {
        "kind": "fact",
        "tags": ["t"],
        "metadata": {"a": 1},
        "thread": "t",
        "position": 1,
        "author": "Ada",
    }
    client.add("s", "apples", id="old", time="2026-03-04", ttl=3600, **facts)
    old, both = client.get("s", "old"), [{"id": "new", "text": "plums"}, {"id": "old", "text": "pears"}]

    with pytest.raises(ConflictError, match="already has a memory 'old'"):
        client.add_many("s", both, if_exists="refuse")
    assert list(client.list("s")) == [old]
    assert client.add_many("s", both, if_exists="skip") == ["new"]
    assert client.get("s", "old") == old

    for _ in range(2):
        assert client.add_many("s", both, if_exists="replace") == ["new", "old"]
        replaced, new = client.get("s", "old"), client.get("s", "new")
        assert (replaced.text, replaced.revision, replaced.expires) == ("pears", 2, old.expires)
        assert all(getattr(replaced, name) == getattr(new, name) for name in (*facts, "time"))
    with pytest.raises(InvalidRequestError, match="if_exists"):
        client.add_many("s", both, if_exists="overwrite")
