import json

import pytest
from click.testing import CliRunner

from scopefuse.cli import main


@pytest.fixture
def try_reading(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def try_reading(name, content, *flags):
        content = content.encode() if isinstance(content, str) else content
        if name != "-":
            (tmp_path / name).write_bytes(content)
        return CliRunner().invoke(main, ["ingest", name, "--scope", "s", "--dry-run", *flags], input=content)

    return try_reading


@pytest.fixture
def read(try_reading):
    def read(name, content, *flags):
        result = try_reading(name, content, "--json", *flags)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)["first_rows"]

    return read


@pytest.fixture
def memories(read):
    """A file's rows, flat. Anything but text and bytes is written as JSON."""

    def memories(name, content, *flags):
        rows = read(name, content if isinstance(content, str | bytes) else json.dumps(content), *flags)
        return [
            {"id": row.get("memory_id", row["artifact_id"]), "text": row["content"]["text"]}
            | row.get("context", {})
            | {key: row[key] for key in ("tags", "metadata") if key in row}
            for row in rows
        ]

    return memories
