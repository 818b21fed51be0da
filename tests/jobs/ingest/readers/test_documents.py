import pytest

NOTES = """\
Loose words.

# Boat

## Hull

It leaks.

---

Oars
----
```sh
# no heading

ls
```
## Sell it
# Car
![](data:image/png;base64,AAAA) Red.

```
"""


def test_markdown_gives_a_memory_for_each_section(memories, tmp_path):
    rows = memories("notes.md", NOTES)
    assert [row["text"] for row in rows] == [
        "Loose words.",
        "Boat > Hull\nIt leaks.",
        "Boat > Oars\n```sh\n# no heading\n\nls\n```",
        "Boat\nSell it",
        "Car\n![]() Red.",
    ]
    assert [(row["thread"], row["position"]) for row in rows] == [
        (f"{tmp_path.name}/notes.md", n) for n in range(5)
    ]
    assert rows == memories("notes.md", "\ufeff```markdown\r\n" + f"{NOTES}```".replace("\n", "\r\n"))


def test_an_edited_section_keeps_its_id_and_another_folder_has_its_own(memories, tmp_path):
    def ids(name, content):
        return [row["id"] for row in memories(name, content)]

    (tmp_path / "other").mkdir()
    before = ids("notes.md", NOTES)
    assert ids(str(tmp_path / "notes.md"), NOTES.replace("It leaks.", "Patched.")) == before
    assert set(before) < set(ids("notes.md", NOTES.replace("## Hull", "## Mast\nTall.\n## Hull")))
    assert not set(before) & set(ids("other/notes.md", NOTES))
    assert len(set(ids("notes.md", "# Log\nyes\n# Log\nyes"))) == 2


def test_front_matter_gives_fields(memories):
    (row,) = memories(
        "a.md", "---\nTitle: Boat\nauthor: Ada\ndate: 2026-03-01\ntags: [sea]\nn: 1\n---\n# Boat\nWet."
    )
    assert (row["text"], row["author"], row["time"]) == ("Boat\nWet.", "Ada", "2026-03-01T00:00:00Z")
    assert (row["tags"], row["metadata"]["n"]) == (["sea"], "1")
    assert memories("2026-03-02 log.md", "---\ndate: someday\n---\nWet.")[0]["time"] == "2026-03-02T00:00:00Z"
    assert "date: {{date}}" in memories("a.md", "---\ndate: {{date}}\n---\nWet.")[0]["text"]


@pytest.mark.parametrize("name", ["a.md", "a.TXT"])
def test_a_long_section_is_divided_between_paragraphs(memories, name):
    text = "\n\n".join(f"Paragraph {n}." + " word" * 300 for n in range(5))
    rows = memories(name, text)
    assert (len(rows), "\n\n".join(row["text"] for row in rows)) == (3, text)


@pytest.mark.parametrize(
    "prose",
    [
        "It takes images, text, audio\nand more.\nMuch more.",
        "Notes\nText\nMore",
        "{name} wrote",
        "[1] A",
        "[ ] Buy oars",
    ],
)
def test_prose_is_not_taken_for_rows(memories, prose):
    assert [row["text"] for row in memories("a.txt", prose)] == [prose]


def test_a_rule_under_a_paragraph_loses_none_of_it(memories):
    text = "word " * 500 + "end\n---\nMore."
    assert [row["text"] for row in memories("a.md", text)] == [text]


@pytest.mark.parametrize(("piece", "count"), [("x", 2**24 + 1), ("x\n", 500_001)])
def test_a_text_past_the_limit_is_refused(try_reading, piece, count):
    assert "is a text of over 16,777,216 characters" in try_reading("a.md", piece * count).stderr


def test_two_notes_may_not_share_a_thread_but_one_may_be_named_twice(try_reading, memories, tmp_path):
    for folder in ("work/notes", "home/notes"):
        (tmp_path / folder).mkdir(parents=True)
    assert len(memories("work/notes/a.md", "# Desk\nOak.", str(tmp_path / "work/notes"))) == 1
    refusal = try_reading("home/notes/a.md", "# Boat\nWet.", "work/notes").stderr
    assert "home/notes/a.md and work/notes/a.md would both be the thread notes/a.md" in refusal


def test_a_note_of_front_matter_alone_is_kept(memories):
    (row,) = memories("a.md", "---\nphone: 555 0100\ntags: [people]\n---\n")
    assert (row["text"], row["tags"]) == ("phone: 555 0100\ntags: [people]", ["people"])
