import json

from click.testing import CliRunner

from benchmarks.chat_export import Export, zipped
from scopefuse.cli import main


def test_ingest_finds_the_messages_that_the_export_shows(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.chat_export.SENTENCES", 100)
    (export := Export()).write(file := tmp_path / "conversations.json", 300_000)
    result = CliRunner().invoke(main, ["ingest", str(zipped(file)), "--scope", "s", "--dry-run", "--json"])
    assert json.loads(result.stdout)["rows"] == export.shown_messages > 100
    assert "abandoned branches" in result.stderr
