from types import SimpleNamespace

import pytest

from scopefuse import Client, InvalidRequestError
from tests.support import ok, on_a_port


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with on_a_port(tmp_path_factory.mktemp("store")) as api, Client(api.url) as client:
        yield api, client


@pytest.fixture
def chat(server, request):
    return Chat(*server, request.node.name)


class Chat:
    """A thread in which each letter is a message."""

    def __init__(self, api, client, thread):
        self.api, self.client, self.thread = api, client, thread

    def send(self, messages, **facts):
        said = [{"role": "user", "content": m} if isinstance(m, str) else m for m in messages]
        return self.client.add_messages("s", said, thread=self.thread, **facts)

    def memories(self):
        return list(self.client.list("s", thread=self.thread, order="position"))

    def texts(self):
        return "".join(memory.text for memory in self.memories())


@pytest.mark.parametrize(
    ("calls", "stored"),
    [
        ("ab ab", "ab"),
        ("a ab abc abcd", "abcd"),
        ("abc bcd cde", "abcde"),
        ("ab cd ab", "abcd"),
        ("yy yy", "yy"),
        ("yy yyy", "yyy"),
        ("y a y", "yay"),
        ("abc bd", "abcbd"),
        ("abab ababc", "ababc"),
    ],
)
def test_only_what_the_thread_has_not_had_is_appended(chat, calls, stored):
    for call in calls.split():
        ids = chat.send(call)
        assert "".join(chat.client.get("s", id_).text for id_ in ids) == call
    assert [(m.position, m.text, m.revision) for m in chat.memories()] == [(*p, 1) for p in enumerate(stored)]


def test_the_whole_history_undoes_no_deletion_edit_or_forgetting(chat):
    ids = chat.send("abcde")
    for deleted in ids[0], ids[2]:
        chat.client.delete("s", deleted)
    chat.client.update("s", ids[1], text="B")
    ok(chat.api.try_forget("s", ids[4]))
    assert chat.send("abcdef")[:5] == ids
    assert chat.send("abc") == ids[:3]
    assert chat.texts() == "Bdf"


def test_an_opening_that_is_gone_swallows_no_new_turn(chat):
    chat.client.delete_where("s", {"id": {"$in": chat.send("abcd")[:2]}})
    chat.send("xy")
    assert chat.texts() == "cdxy"


def test_a_gap_before_a_stock_reply_swallows_no_new_turn(chat):
    ids = chat.send("abck")
    chat.client.delete("s", ids[2])
    chat.send("nk")
    assert chat.texts() == "abknk"


def test_two_writers_at_one_position_hide_no_earlier_one(chat):
    chat.send("ab")
    for text in "XY":
        chat.client.add("s", text, thread=chat.thread, position=1)
    chat.send("ab")
    assert len(chat.texts()) == 4
    chat.send("qb")
    assert chat.texts()[4:] == "qb"


def test_own_ids_tell_alike_messages_apart_and_edit_in_place(chat):
    def message(id_, text):
        return {"role": "user", "id": id_, "content": text}

    for id_, text in [("1", "y"), ("2", "y"), ("3", "a"), ("1", "y"), ("2", "n")]:
        assert chat.send([message(id_, text)]) == [id_]
    assert [(m.id, m.position, m.text) for m in chat.memories()] == [
        ("1", 0, "y"),
        ("2", 1, "n"),
        ("3", 2, "a"),
    ]
    with pytest.raises(InvalidRequestError, match="outside this thread"):
        chat.client.add_messages("s", [message("1", "x")], thread="another")


def test_every_shape_of_message_gives_its_text_and_author(client):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    parts = [{"type": "text", "text": "Look."}, image, SimpleNamespace(type="input_text", text="Nice?")]
    messages = [
        {"role": "user", "name": "Ada", "content": " cafe\u0301\n"},
        {"role": "assistant", "content": None, "tool_calls": []},
        {"type": "function_call", "name": "look_up"},
        {"role": "user", "content": [image]},
        SimpleNamespace(role="assistant", content=parts),
    ]
    ids = client.add_messages("s", iter(messages), thread="t", tags=["chat"])
    assert client.add_messages("s", messages, thread="t") == ids
    assert [(m.id, m.author, m.text, m.tags) for m in client.list("s", order="position")] == [
        (ids[0], "Ada", "café", ["chat"]),
        (ids[1], "assistant", "Look.\nNice?", ["chat"]),
    ]


@pytest.mark.parametrize(
    ("faulty", "parameter"),
    [
        ({"text": "x"}, "messages.2"),
        ({"content": "x"}, "messages.2.role"),
        ({"role": "user", "content": 3}, "messages.2.content"),
        ({"role": "user", "content": [{"type": "text"}]}, "messages.2.content.0"),
        ({"role": "user", "content": "x", "id": 3}, "messages.2.id"),
        ({"role": "u" * 300, "content": "x"}, "messages.2.author"),
    ],
)
def test_a_fault_is_named_by_its_message(chat, faulty, parameter):
    with pytest.raises(InvalidRequestError) as raised:
        chat.send(["", "a", faulty])
    assert (raised.value.parameter, chat.texts()) == (parameter, "")
