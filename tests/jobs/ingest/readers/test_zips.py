import gzip
import io
import json
import zipfile

import pytest
from click.testing import CliRunner

from scopefuse.cli import main
from tests.jobs.ingest.exports import chatgpt, claude, zipped

SPLIT = {
    "export/conversations-001.json": chatgpt("two", id_="c2"),
    "export/conversations-000.json": chatgpt("one"),
    "export/user.json": {"id": "user-1"},
    "export/chat.html": "<html>",
    "export/sora.json": [{"prompt": "a cat"}],
    "export/user-1/upload.csv": "a,b\n1,2",
    "export/file-1.png": b"\x89PNG",
    "__MACOSX/export/._conversations-000.json": b"\0\5",
}


def test_only_an_exports_conversations_are_read(memories, try_reading, tmp_path):
    assert [row["text"] for row in memories("a.ZIP", zipped(SPLIT))] == ["one", "two"]
    from_zip = try_reading("a.zip", zipped(SPLIT), "--json")
    assert "left out 5 of the files in a.zip, such as a.zip/export/chat.html" in from_zip.stderr
    zipfile.ZipFile(io.BytesIO(zipped(SPLIT))).extractall(tmp_path / "unpacked")
    from_folder = CliRunner().invoke(main, ["ingest", "unpacked", "--scope", "s", "--dry-run", "--json"])
    assert json.loads(from_folder.stdout)["first_rows"] == json.loads(from_zip.stdout)["first_rows"]


def test_a_zip_may_hold_zips_and_any_format(memories):
    inner = zipped({"conversations.json": claude("one"), "users.json": [{"uuid": "u"}], "projects.json": []})
    files = {"a.zip": inner, "b.csv.gz": gzip.compress(b"text\ntwo"), "notes\\_index.md": "three"}
    assert [row["text"] for row in memories("a.zip", zipped(files))] == ["one", "two", "three"]


def test_a_document_among_rows_is_left_out_when_a_column_is_named(memories):
    files = zipped({"README.md": "About", "a.csv": "body\none"})
    assert [row["text"] for row in memories("a.zip", files, "--column", "text=body")] == ["one"]


def test_a_members_name_is_only_a_label(memories, tmp_path):
    (work := tmp_path / "work").mkdir()
    names = "../up.md", f"{tmp_path}/absolute.md", "a/../../笔记.md"
    rows = memories("work/a.zip", zipped(dict.fromkeys(names, "hello")))
    assert {row["thread"].rpartition("/")[2] for row in rows} == {"up.md", "absolute.md", "笔记.md"}
    assert set(tmp_path.rglob("*")) == {work, work / "a.zip"}


def with_a_password(packed):
    flags = packed.rindex(b"PK\1\2") + 8
    return packed[:flags] + b"\1" + packed[flags + 1 :]


NOTE = {"a.md": "hello"}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: zipped(NOTE)[:-10], "cannot read a.zip as a zip"),
        (lambda: zipped(NOTE, zipfile.ZIP_STORED).replace(b"hello", b"jello"), "a.zip/a.md: Bad CRC"),
        (lambda: with_a_password(zipped(NOTE)), "a.zip/a.md: it has a password"),
        (lambda: zipped(NOTE, zipfile.ZIP_BZIP2), "another method"),
        (lambda: zipped({"a.png": ""}), "holds no file that ends in"),
        (lambda: zipped({"a.json": {"name": "x"}}), "a.zip/a.json, line 1: has an unknown layout"),
        (
            lambda: zipped({"b.zip": zipped({"c.zip": zipped(NOTE)})}),
            "c.zip is a zip nested more than 2 deep",
        ),
        (lambda: zipped({"a.json": b" " * (2**24 + 1)}), "a.zip unpacks to over 500 times its size"),
        (
            lambda: zipped({"b.zip": zipped({"a.json": b" " * (2**24 + 1)})}),
            "a.zip unpacks to over 500 times",
        ),
        (lambda: zipped({"a.json.gz": gzip.compress(b" " * (2**24 + 1))}), "gz unpacks to over 500 times"),
    ],
)
def test_a_bad_zip_is_refused_with_the_cause(try_reading, make, cause):
    result = try_reading("a.zip", make())
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("MAX_MEMBERS", 2, "holds over 2 files"), ("MAX_UNPACKED_BYTES", 9, "unpacks to over")],
)
def test_limits_are_checked_before_any_member_is_read(try_reading, monkeypatch, limit, value, cause):
    monkeypatch.setattr(f"jobs.ingest.readers.zips.{limit}", value)
    assert cause in try_reading("a.zip", zipped({f"{n}.json": "broken" for n in range(3)})).stderr


@pytest.mark.parametrize("folder", ["", "notes/"])
def test_a_note_has_the_same_id_in_a_zip_as_in_its_folder(memories, tmp_path, folder):
    (tmp_path / "notes").mkdir()
    unpacked = memories("notes/caf\u00e9.md", "hello")
    assert memories("notes.zip", zipped({f"{folder}cafe\u0301.md": "hello"})) == unpacked


def test_loose_notes_of_two_zips_stay_apart(memories):
    (work,), (home,) = (memories(name, zipped({"todo.md": name})) for name in ("work.zip", "home.zip"))
    assert (work["thread"], home["thread"]) == ("work/todo.md", "home/todo.md")
    assert work["id"] != home["id"]


def test_rows_named_like_an_exports_files_are_all_read(memories):
    files = {"conversations.json": [{"text": "one"}], "memories.json": [{"text": "two"}]}
    assert [row["text"] for row in memories("a.zip", zipped(files))] == ["one", "two"]


def test_unmarked_names_are_read_as_utf8_or_refused(memories, try_reading):
    unmarked = zipped({"notes/______.md": "one"})
    (row,) = memories("a.zip", unmarked.replace(b"______", "笔记".encode()))
    assert row["thread"] == "notes/笔记.md"
    refused = try_reading("a.zip", unmarked.replace(b"______", "笔记本".encode("gbk")))
    assert refused.exit_code == 2 and "file names that are not UTF-8; unpack it" in refused.stderr
