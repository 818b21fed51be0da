"""Other programs' exports, read through `ingest --dry-run`."""

import json

import pytest

from tests.jobs.ingest.exports import (
    NOON,
    ROOT,
    chatgpt,
    claude,
    claude_message,
    gpt_conversation,
    gpt_node,
    mem0,
    messages,
    slack,
    slack_message,
    zipped,
)


def columns(rows, *names):
    return [tuple(row.get(name) for name in names) for row in rows]


def texts(rows):
    return [row["text"] for row in rows]


BRANCHED = [
    gpt_node("system", "root", "system", ""),
    gpt_node(
        "custom", "system", "user", "Be brief.", metadata={"is_visually_hidden_from_conversation": True}
    ),
    gpt_node("typo", "custom", "user", "Wich kayak?", time=NOON + 1),
    gpt_node("ask", "custom", "user", {"asset_pointer": "file-service://a"}, "Which kayak?", time=NOON + 2.5),
    gpt_node("think", "ask", "assistant", content={"content_type": "thoughts", "thoughts": []}),
    gpt_node(
        "call", "think", "assistant", content={"content_type": "code", "text": "find()"}, recipient="web"
    ),
    gpt_node("found", "call", "tool", "Ten results"),
    gpt_node(
        "reply", "found", "assistant", 'A \ue200entity\ue202["x","Skua"]\ue201. \ue200cite\ue202t0\ue201'
    ),
    gpt_node("photo", "reply", "user", {"content_type": "image_asset_pointer"}),
    gpt_node(
        "voice", "photo", "user", {"content_type": "audio_transcription", "text": "Good"}, time=NOON + 9
    ),
    gpt_node("dropped", "found", "assistant", "A canoe.", time=NOON + 4),
]


@pytest.mark.parametrize("current_node", ["voice", None])
def test_chatgpt_gives_what_the_user_saw(memories, try_reading, current_node):
    export = [gpt_conversation("c1", *BRANCHED, current_node=current_node)]
    rows = memories("a.json", export)
    assert columns(rows, "id", "position", "author", "time", "text") == [
        ("c1:ask", 0, "user", "2026-03-01T12:00:02.500000Z", "Which kayak?"),
        ("c1:reply", 1, "assistant", "2026-03-01T12:00:02.500000Z", "A Skua."),
        ("c1:voice", 2, "user", "2026-03-01T12:00:09Z", "Good"),
    ]
    assert (rows[0]["thread"], rows[0]["metadata"]) == ("c1", {"source": "chatgpt", "title": "Kayaks"})
    notes = try_reading("a.json", json.dumps(export)).stderr
    assert all(note in notes for note in ("branches: 2", "thinking messages: 5", "without text: 1"))


def test_chatgpt_follows_the_current_node_even_to_an_older_answer(memories):
    export = [gpt_conversation("c1", *BRANCHED, current_node="dropped")]
    assert texts(memories("a.json", export)) == ["Which kayak?", "A canoe."]


def test_chatgpts_conversations_may_share_messages_or_loop(memories):
    loop = gpt_conversation("c3", gpt_node("a", "b", "user", "one"), gpt_node("b", "a", "user", "two"))
    export = [*chatgpt("hello"), *chatgpt("hello", id_="c2"), loop, {"id": "c4", "mapping": None}]
    assert texts(memories("a.json", export)) == ["hello", "hello", "one", "two"]


def test_a_damaged_conversation_is_named(try_reading):
    export = [*chatgpt("hello"), gpt_conversation("c2", gpt_node("a", "root", "user", "one", author=7))]
    assert "a.json, row 2: mapping.a.message.author: " in try_reading("a.json", json.dumps(export)).stderr


def test_claude_gives_texts_and_attachments_but_no_thinking(memories):
    blocks = [
        {"type": "thinking", "thinking": "Hmm."},
        {"type": "text", "text": "It leaks."},
        {"type": "tool_result", "content": [{"type": "text", "text": "Ten results"}]},
        {"type": "text", "text": "Patch it."},
    ]
    said = [
        claude_message("a", "human", "", attachments=[{"file_name": "log.txt", "extracted_content": "Wet."}]),
        claude_message("b", "assistant", "Hmm. It leaks. Patch it.", content=blocks),
        claude_message("c", "human", "Thanks", content=None, created_at=None),
    ]
    rows = memories("a.json", [{"uuid": "c1", "chat_messages": said}, {"uuid": "c2", "chat_messages": []}])
    assert columns(rows, "id", "position", "author", "text") == [
        ("c1:a:file-1", 0, "user", "log.txt\nWet."),
        ("c1:b", 1, "assistant", "It leaks.\n\nPatch it."),
        ("c1:c", 2, "user", "Thanks"),
    ]
    assert set(columns(rows, "thread", "time")) == {("c1", "2026-03-01T12:00:00Z")}


@pytest.mark.parametrize(
    ("parents", "kept"),
    [
        ((ROOT, "a", "a"), "ac"),
        ((ROOT, ROOT, ROOT), "abc"),
        ((ROOT, "a", "lost"), "abc"),
        ((None,) * 3, "abc"),
    ],
)
def test_claudes_links_drop_a_branch_only_if_they_make_a_tree(memories, parents, kept):
    senders = "human", "assistant", "assistant"
    said = [
        claude_message(id_, sender, id_, parent_message_uuid=parent)
        for id_, sender, parent in zip("abc", senders, parents, strict=True)
    ]
    assert texts(memories("a.json", [{"uuid": "c1", "chat_messages": said}])) == list(kept)


CHAT = [
    {"role": "system", "content": "Be brief."},
    {
        "role": "user",
        "name": "Ada",
        "content": [
            {"type": "text", "text": "yes"},
            {"type": "image_url", "image_url": {"url": "data:,AAAA"}},
        ],
    },
    {"role": "assistant", "content": None, "tool_calls": [{"id": "call"}]},
    {"role": "tool", "content": [12]},
    {"type": "function_call_output", "output": "12"},
    {"role": "assistant", "content": [{"type": "text", "text": {"value": "Sure?"}}], "timestamp": NOON},
    {"role": "user", "name": "Ada", "content": "yes", "lang": "en"},
]


@pytest.mark.parametrize(
    "content",
    [CHAT, [CHAT], {"messages": CHAT}, [{"messages": CHAT, "tools": [{}]}], "\n".join(map(json.dumps, CHAT))],
    ids=["list", "lists", "object", "objects", "lines"],
)
def test_a_list_of_messages_is_one_thread(memories, content):
    rows = memories("a.json", content)
    assert columns(rows, "position", "author", "text", "time", "metadata") == [
        (0, "Ada", "yes", None, None),
        (1, "assistant", "Sure?", "2026-03-01T12:00:00Z", None),
        (2, "Ada", "yes", None, {"lang": "en"}),
    ]
    assert rows == memories("renamed.json", CHAT)
    assert len({row["thread"] for row in rows}) == 1


@pytest.mark.parametrize("wrap", [list, lambda said: {"messages": said}])
def test_conversations_that_start_alike_stay_apart(memories, wrap):
    chats = messages("hi", "hello", "one"), messages("hi", "hello", "two"), messages("hi", "hey")
    rows = memories("a.jsonl", "\n".join(json.dumps(wrap(chat)) for chat in chats))
    assert [row["position"] for row in rows] == [0, 1, 2, 0, 1, 2, 0, 1]
    assert len({row["thread"] for row in rows}) == 3


def test_messages_keep_their_own_threads_and_ids(memories):
    log = [
        {"role": "user", "content": "yes", "session_id": thread, "id": n // 2}
        for n, thread in enumerate("abab")
    ]
    assert columns(memories("a.json", log), "id", "thread", "position") == [
        ("a:0", "a", 0),
        ("b:0", "b", 0),
        ("a:1", "a", 1),
        ("b:1", "b", 1),
    ]
    (row,) = memories("a.json", {"id": 7, "title": "Kayaks", "messages": messages("hi")})
    assert (row["thread"], row["metadata"]) == ("7", {"title": "Kayaks"})


def test_naming_a_column_reads_an_export_as_plain_rows(memories):
    assert memories("a.json", slack("hi"), "--column", "author=user")[0]["id"].startswith("row_")
    (row,) = memories("a.json", CHAT[:1], "--column", "text=content")
    assert (row["id"][:4], row["metadata"]) == ("row_", {"role": "system"})


def test_slack_gives_channels_threads_and_names(memories):
    parent = slack_message(1, "<@U2> see <#C1> &amp; <https://a.example|this>, <!here> &amp;lt;3 &lt;b&gt;")
    export = {
        "users.json": [
            {"id": "U1", "name": "ada", "profile": {"real_name": "Ada Lind"}},
            {"id": "U2", "name": "ben"},
        ],
        "channels.json": [{"id": "C1", "name": "general"}],
        "integration_logs.json": [{"date": "1"}],
        "_ops/2026-03-01.json": [
            slack_message(1, "", user=None, username="CI", attachments=[{"text": "Failed"}])
        ],
        "general/2026-03-01.json": [
            slack_message(0, "<@U2> has joined the channel", subtype="channel_join"),
            parent | {"thread_ts": parent["ts"]},
        ],
        "general/2026-03-02.json": [slack_message(86_400, "yes", user="U2", thread_ts=parent["ts"])],
    }
    rows, thread = memories("a.zip", zipped(export)), f"general/{parent['ts']}"
    assert columns(rows, "thread", "author", "time", "text") == [
        ("_ops", "CI", "2026-03-01T12:00:01.000100Z", "Failed"),
        (
            thread,
            "Ada Lind",
            "2026-03-01T12:00:01.000100Z",
            "@ben see #general & this (https://a.example), @here &lt;3 <b>",
        ),
        (thread, "ben", "2026-03-02T12:00:00.000100Z", "yes"),
    ]
    assert rows[1]["position"] < rows[2]["position"]


def test_a_lone_file_of_slack_names_its_authors_itself(memories):
    said = [
        slack_message(0, "Hello", user_profile={"real_name": "Ada"}),
        slack_message(1, "<@U1>", user="U9"),
    ]
    rows = memories("a.json", {"ok": True, "messages": said})
    assert columns(rows, "author", "text") == [("Ada", "Hello"), ("U9", "@Ada")]


@pytest.mark.parametrize("keys", [("user_id", "run_id", "created_at"), ("userId", "runId", "createdAt")])
def test_mem0_keeps_its_facts(memories, keys):
    memory = {
        "id": "m",
        "memory": "Paddles",
        "categories": ["sport", "Sport"],
        "metadata": {"n": 1},
        "hash": "f",
    }
    memory |= dict(zip(keys, ("ada", "r1", "2026-03-01T04:00:00-08:00"), strict=True))
    expected = {
        "id": "m",
        "text": "Paddles",
        "thread": "r1",
        "author": "ada",
        "time": "2026-03-01T04:00:00-08:00",
        "tags": ["Sport"],
        "metadata": {"source": "mem0", "n": 1, "user_id": "ada", "run_id": "r1"},
    }
    assert (
        memories("a.json", [memory]) == memories("a.json", {"next": None, "results": [memory]}) == [expected]
    )


@pytest.mark.parametrize("export", [chatgpt, claude, messages, slack, mem0])
def test_no_one_message_spoils_an_export(memories, export):
    long = "长 words " * 40_000
    first, *parts = memories("a.json", export("cut \ud83d", " ", long))
    assert first["text"] == "cut \ufffd"
    assert (len(parts) > 1, " ".join(texts(parts))) == (True, long.strip())


@pytest.mark.parametrize("welcome", [[], [{"role": "assistant", "content": "Welcome."}]])
def test_conversations_that_greet_alike_stay_apart_across_loads(memories, welcome):
    boats, cars = (memories("a.json", welcome + messages("hi", "Hello!", wish)) for wish in ("boats", "cars"))
    assert boats[0]["thread"] != cars[0]["thread"]


def test_conversations_that_open_alike_overwrite_nothing_across_loads(memories):
    def last(answer, **whole):
        said = messages("Which kayak suits a beginner?", "Sea or lake?", answer)
        return memories("a.json", whole | {"messages": [m | {"id": n} for n, m in enumerate(said)]})[-1]

    assert last("Sea")["id"] != last("Lake")["id"]
    assert last("Sea", user_id="ada")["thread"] != last("Sea", user_id="ben")["thread"]


def test_messages_may_name_their_thread_and_time_in_camel_case(memories):
    log = [{"role": "user", "content": "yes", "conversationId": id_, "createdAt": NOON} for id_ in "ab"]
    assert columns(memories("a.json", log), "thread", "time") == [
        (id_, "2026-03-01T12:00:00Z") for id_ in "ab"
    ]


def test_chatgpts_conversations_without_ids_stay_apart(memories):
    one, two = memories("a.json", chatgpt("one", id_=None) + chatgpt("two", id_=None))
    assert one["thread"] != two["thread"]
    assert memories("a.json", chatgpt("one", "more", id_=None))[0] == one


@pytest.mark.parametrize("key", ["user_id", "userId"])
def test_mem0s_memories_belong_to_the_user_whose_list_they_are_in(memories, key):
    lists = [
        {key: user, "results": [{"memory": "Rows", "agent_id": "bot", key: None}]} for user in ("ada", "ben")
    ]
    assert [row["metadata"]["user_id"] for row in memories("a.json", lists)] == ["ada", "ben"]


@pytest.mark.parametrize("step", [1, -1])
def test_openais_list_of_a_thread_is_read_oldest_first(memories, step):
    said = [message | {"created_at": NOON + n} for n, message in enumerate(messages("one", "two"))]
    rows = memories("a.json", {"object": "list", "data": said[::step]})
    assert columns(rows, "position", "text") == [(0, "one"), (1, "two")]


@pytest.mark.parametrize(
    "more",
    [{"ts": "2026-03-01T12:00:00Z"}, {"ts": NOON * 1000}, {"_id": "a"}, {"thread": "t"}, {"tags": ["a"]}],
)
def test_a_row_that_only_resembles_slacks_stays_a_row(memories, more):
    (row,) = memories("a.json", [slack_message(0, "hi") | more])
    assert row["metadata"].keys() == {"type", "user", "ts"}


def test_slack_keeps_what_apps_say_and_what_is_forwarded_but_no_preview(memories):
    link = {"from_url": "https://a.example", "text": "Drill at 11"}
    fields = [{"type": "section", "fields": [{"type": "mrkdwn", "text": "Disk full"}]}]
    said = [
        slack_message(
            0, "Alert", attachments=[{"title": "db1", "fields": [{"title": "Load", "value": "9"}]}]
        ),
        slack_message(1, "", blocks=[*fields, {"type": "actions", "elements": [{"text": {"text": "Mute"}}]}]),
        slack_message(2, "See", attachments=[link | {"is_share": True}]),
        slack_message(3, "See", attachments=[link], blocks=fields),
    ]
    assert texts(memories("a.json", said)) == ["Alert\ndb1\nLoad\n9", "Disk full", "See\nDrill at 11", "See"]


def test_lists_of_messages_may_come_on_standard_input(memories):
    assert texts(memories("-", [messages("one"), messages("two")])) == ["one", "two"]
