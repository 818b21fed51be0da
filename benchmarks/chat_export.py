"""The memory that `scopefuse ingest` takes for a large ChatGPT export, with all of Ray's processes. For Linux."""

import itertools
import json
import random
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from benchmarks.errors import BenchmarkError
from benchmarks.job_runs import run_job

SYLLABLES = [
    consonant + vowel for consonant in "bdfghklmnprstvw" for vowel in ("a", "e", "i", "o", "un", "ar")
]
WORDS = 30_000
SENTENCES = 100_000
MEAN_EXCHANGES = 8
MEAN_SENTENCES = {"user": 2, "assistant": 16, "tool": 20}  # of about 85 characters
TOOL_CALLS = REGENERATED = 0.1  # of the exchanges
FIRST_TIME = 1_700_000_000.0

Json = dict[str, Any]


class Export:
    """Conversations with hidden messages, tool calls and abandoned answers, in words of a Zipf distribution."""

    def __init__(self) -> None:
        self.shown_messages = 0
        self._dice = dice = random.Random(0)
        self._time = FIRST_TIME
        words = ["".join(dice.choices(SYLLABLES, k=1 + (rank > 50) + (rank > 2000))) for rank in range(WORDS)]
        weights = list(itertools.accumulate(1 / rank for rank in range(1, WORDS + 1)))
        self._sentences = [
            " ".join(dice.choices(words, cum_weights=weights, k=dice.randint(6, 24))).capitalize() + "."
            for _ in range(SENTENCES)
        ]

    def write(self, file: Path, nbytes: int) -> None:
        """On one line, as ChatGPT does."""
        with file.open("w") as text:
            while text.tell() < nbytes:
                text.write((", " if text.tell() else "[") + json.dumps(self._conversation()))
            text.write("]")

    def _conversation(self) -> Json:
        leaf, id_, started = self._id(), self._id(), self._time
        mapping: Json = {leaf: {"id": leaf, "message": None, "parent": None, "children": []}}
        for role, is_abandoned in self._turns():
            node: Json = {"id": self._id(), "parent": leaf, "children": []}
            mapping[node["id"]] = node | {"message": self._message(node["id"], role)}
            mapping[leaf]["children"].append(node["id"])
            if not is_abandoned:
                leaf = node["id"]
                self.shown_messages += role in ("user", "assistant")
        times = {"create_time": started, "update_time": self._time}
        return {"title": self._text(1)[:40], **times, "mapping": mapping, "current_node": leaf, "id": id_}

    def _turns(self) -> Iterator[tuple[str, bool]]:
        yield "system", False
        for _ in range(self._about(MEAN_EXCHANGES)):
            yield "user", False
            if self._dice.random() < TOOL_CALLS:
                yield "tool", False
            if self._dice.random() < REGENERATED:
                yield "assistant", True
            yield "assistant", False

    def _message(self, id_: str, role: str) -> Json:
        self._time += self._dice.uniform(5, 300)
        text = "" if role == "system" else self._text(self._about(MEAN_SENTENCES[role]))
        return {
            "id": id_,
            "author": {"role": role, "name": None, "metadata": {}},
            "create_time": None if role == "system" else self._time,
            "update_time": None,
            "content": {"content_type": "text", "parts": [text]},
            "status": "finished_successfully",
            "end_turn": role == "assistant",
            "weight": 1.0,
            "metadata": {"model_slug": "gpt-4o", "request_id": self._id(), "citations": []},
            "recipient": "all",
            "channel": None,
        }

    def _text(self, sentences: int) -> str:
        return " ".join(self._dice.choices(self._sentences, k=sentences))

    def _about(self, mean: int) -> int:
        return 1 + int(self._dice.expovariate(1 / mean))

    def _id(self) -> str:
        return str(uuid.UUID(int=self._dice.getrandbits(128), version=4))


def zipped(conversations: Path) -> Path:
    with zipfile.ZipFile(path := conversations.with_name("export.zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(conversations, conversations.name, compresslevel=1)
        archive.writestr("user.json", '{"id": "user-1"}')
        archive.writestr("chat.html", "<html></html>")
    return path


@click.command(context_settings={"show_default": True})
@click.option("--megabytes", type=click.IntRange(1), default=500, help="The size of conversations.json.")
@click.option("--zip", "in_a_zip", is_flag=True, help="Load it from a zip.")
@click.option("--embed", is_flag=True, help="With the default model, which takes far longer.")
@click.option("--again", is_flag=True, help="Load it a second time, too.")
def main(megabytes: int, in_a_zip: bool, embed: bool, again: bool) -> None:
    """Generate an export, load it into one scope, and print the time and the peak memory."""
    with TemporaryDirectory() as work:
        export, file = Export(), Path(work, "conversations.json")
        export.write(file, megabytes * 10**6)
        arguments = [zipped(file) if in_a_zip else file, "--scope", "ada", "--data", Path(work, "store")]
        for name in ["First load", "Second load"][: 1 + again]:
            run = run_job("ingest", *arguments, *["--no-embed"] * (not embed), watches_memory=True)
            if (rows := run.summary["rows"]) != export.shown_messages:
                raise BenchmarkError(f"{rows:,} of {export.shown_messages:,} messages were loaded")
            click.echo(
                f"{name}: {rows:,} memories in {run.summary['seconds']:,.0f} s with {run.summary['workers']} "
                f"workers, and at most {run.peak_bytes / 1e6:,.0f} MB"
            )


if __name__ == "__main__":
    main()
