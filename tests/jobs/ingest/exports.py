"""Small exports, in the layouts of the programs that write them."""

import io
import json
import zipfile

NOON = 1772366400
ROOT = "00000000-0000-4000-8000-000000000000"


def gpt_node(id_, parent, role, *parts, time=None, content=None, **more):
    content = content or {"content_type": "text", "parts": list(parts)}
    message = {
        "id": id_,
        "author": {"role": role},
        "create_time": time,
        "content": content,
        "recipient": "all",
    }
    return {"id": id_, "parent": parent, "message": message | more}


def gpt_conversation(id_, *nodes, **more):
    mapping = {"root": {"id": "root", "parent": None, "message": None}} | {node["id"]: node for node in nodes}
    whole = {"title": "Kayaks", "create_time": NOON, "mapping": mapping, "current_node": list(mapping)[-1]}
    return whole | {"conversation_id": id_} | more


def chatgpt(*texts, id_="c1"):
    nodes = (
        gpt_node(f"n{n}", f"n{n - 1}" if n else "root", ("user", "assistant")[n % 2], text, time=NOON + n)
        for n, text in enumerate(texts)
    )
    return [gpt_conversation(id_, *nodes)]


def claude_message(id_, sender, text, **more):
    content = [{"type": "text", "text": text}]
    message = {"uuid": id_, "sender": sender, "text": text, "content": content}
    return message | {"created_at": "2026-03-01T12:00:00.000000Z"} | more


def claude(*texts):
    said = [claude_message(f"m{n}", ("human", "assistant")[n % 2], text) for n, text in enumerate(texts)]
    return [{"uuid": "c1", "name": "Kayaks", "chat_messages": said}]


def messages(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def slack_message(second, text, **more):
    return {"type": "message", "user": "U1", "ts": f"{NOON + second}.000100", "text": text} | more


def slack(*texts):
    return [slack_message(n, text) for n, text in enumerate(texts)]


def mem0(*texts, user="ada"):
    times = {"created_at": "2026-03-01T04:00:00-08:00", "updated_at": None}
    own = [{"id": f"{user}-{n}", "memory": text, "user_id": user} | times for n, text in enumerate(texts)]
    return {"results": own, "relations": []}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    """Anything but text and bytes is written as JSON."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, str | bytes) else json.dumps(content))
    return packed.getvalue()
