"""The folders that exports come as, in which only some files hold messages."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jobs.ingest.readers.sources import Source


class Bundle(NamedTuple):
    messages: str
    """A pattern of their paths in the folder."""
    companions: tuple[str, ...]
    """Any one of these beside the messages marks the folder as an export."""


BUNDLES = (
    Bundle(  # ChatGPT's
        r"conversations(-\d+)?\.json",
        (
            "chat.html",
            "user.json",
            "message_feedback.json",
            "shared_conversations.json",
            "export_manifest.json",
        ),
    ),
    Bundle(r"conversations(-\d+)?\.(json|zip)", ("users.json", "projects.json")),  # Claude's
    Bundle(  # Slack's
        r"[^/]+/\d{4}-\d\d-\d\d\.json",
        ("users.json", "org_users.json", "channels.json", "groups.json", "dms.json", "integration_logs.json"),
    ),
)


def split_exports(files: list[Source]) -> tuple[list[Source], list[Source]]:
    """The exports' files of messages, and the files that lie in no export."""
    found = list(_messages_with_folders(files))
    folders = tuple({folder for _, folder in found})
    return [file for file, _ in found], [file for file in files if not str(file.path).startswith(folders)]


def _messages_with_folders(files: list[Source]) -> Iterator[tuple[Source, str]]:
    by_path = {str(file.path): file for file in files}
    patterns = [(re.compile(f"(.*/|){bundle.messages}"), bundle.companions) for bundle in BUNDLES]
    for file in files:
        for pattern, names in patterns:
            if match := pattern.fullmatch(str(file.path)):
                folder = match[1]
                if companions := tuple(by_path[folder + name] for name in names if folder + name in by_path):
                    yield file._replace(companions=companions), folder
                    break
