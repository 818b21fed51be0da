"""Files as people have them, read through `ingest --dry-run`."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

ROWS = [
    {
        "id": "007",
        "text": 'Café; "quoted", and\nbroken',
        "tags": ["a", "b c"],
        "position": 3,
        "source": "chat",
    },
    {"id": "1e5", "text": "数据库迁移", "time": "2025-03-04T09:30:00", "author": "NULL"},
]
CLEAN = (
    "id,text,tags,position,source,time,author\n"
    '007,"Café; ""quoted"", and\nbroken","a, b c",3,chat,,\n'
    "1e5,数据库迁移,,,,2025-03-04 09:30,NULL\n"
)
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def gzipped(text):
    """Without the time, which would get into a test's id and differ between pytest's workers."""
    return gzip.compress(text.encode(), mtime=0)


def delimited(delimiter, rows=None, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows or csv.reader(io.StringIO(CLEAN)))
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CLEAN),
        ("a.CSV", "\ufeff" + delimited(",", quoting=csv.QUOTE_ALL)),
        ("a.csv", "sep=;\r\n" + delimited(";")),
        ("a.csv", delimited(",", lineterminator="\r", quoting=csv.QUOTE_ALL)),
        ("a.csv", "Memories, exported,,,\nText\n\n" + CLEAN.replace("id,text", " ID , Text") + ",,,,\n\n"),
        ("a.csv", CLEAN.replace("1e5", CLEAN.splitlines()[0] + "\n1e5")),
        ("a.csv", CLEAN.replace('"a, b c",3', "\"['a', 'b c']\",3.0").replace("source", "Source")),
        ("a.csv", CLEAN.replace("\n", "\r\n")),
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.csv", CLEAN.replace('c",', 'c" , ').replace("007", '="007"')),
        ("a.csv", CLEAN.replace(",,,,2025", ",,NA,,2025").replace("chat,,", "chat,NULL,")),
        ("a.csv", "By Ana, on 4 March, 2025, for, the, whole, team, text\n" + CLEAN),
        ("a.tsv", delimited("\t")),
        ("A.TSV.GZ", gzipped(delimited("\t"))),
        ("a.json.gz", gzipped(json.dumps(ROWS))),
        ("a.json", json.dumps(list(csv.DictReader(io.StringIO(CLEAN)))).replace('"source": "", ', "")),
        ("a.jsonl", LINES.replace('"id"', '"ID"').replace('"text"', '" Text"').replace('"time"', '"Time"')),
        ("a.json", json.dumps([{"author": float("nan"), "position": float("nan")} | row for row in ROWS])),
        ("-", "[Draft] notes\n" + delimited("\t")),
        ("a.txt", delimited("|")),
        ("a.csv.gz", gzipped(CLEAN)),
        ("a.jsonl.gz", gzipped(LINES)),
        ("a.json", "\ufeff\n" + json.dumps(ROWS, indent=2)),
        ("a.json", LINES),
        ("-", CLEAN),
        ("-", LINES),
        ("-", json.dumps(ROWS)),
        ("a.json", "\n".join(json.dumps(row, indent=2) for row in ROWS)),
        ("-", json.dumps({"count": 2, "memories": ROWS}, indent=2)),
        ("a.json", f"```json\n{json.dumps(ROWS, indent=2)}\n```"),
        ("-", f"\n```jsonl\n{LINES}```\n"),
        ("a.csv", f"```csv\n{CLEAN}```\n"),
        ("a.txt", f"~~~\n{CLEAN}~~~\n"),
        ("a.csv", f"Here it is:\n\n```\n{CLEAN}```\n\nAnything else?\n"),
        ("a.csv", f"{CLEAN}```\n"),
        ("a.txt", delimited("|").replace("\r\n", "\n---|---|:--:\n", 1)),
        *(
            ("a.csv", CLEAN.replace(",3,", f",{three},"))
            for three in ("3E+00", "3.000e0", '"3,00E+00"', "+3")
        ),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_every_form_gives_the_same_rows(read, name, content):
    rows = read(name, content)
    assert rows == read("clean.jsonl", LINES)
    assert [row["artifact_id"] for row in rows] == ["007", "1e5"]


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
@pytest.mark.parametrize(("name", "content"), [("a.csv", CLEAN), ("a.jsonl", LINES)], ids=["csv", "jsonl"])
def test_another_encoding_needs_its_flag(read, try_reading, name, content, encoding):
    refusal = try_reading(name, content.encode(encoding))
    assert (refusal.exit_code, "is not UTF-8" in refusal.stderr, "--encoding" in refusal.stderr) == (
        2,
        True,
        True,
    )
    assert read(name, content.encode(encoding), "--encoding", encoding) == read(name, content)


cells = st.text(st.sampled_from("ab1 ,;|\t\"'\n数é{["), min_size=1).map(str.strip).filter(bool)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=5, unique=True),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "\ufeff", "A title\r\n\r\n", "Text\n", "By Ana, 4 March; 2025\n"]),
)
def test_whatever_a_csv_writer_writes_is_read_back(read, pairs, delimiter, quoting, top):
    content = top + delimited(delimiter, [("Text", "Author"), *pairs], quoting=quoting)
    as_json = json.dumps([{"text": text, "author": author} for text, author in pairs])
    rows = read("a.csv", content)
    assert [(row["content"]["text"], row["context"]["author"]) for row in rows] == pairs
    assert rows == read("a.json", as_json)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(cells, min_size=1, max_size=5, unique=True), st.sampled_from(",;\t"))
def test_one_column_is_read_back_whatever_its_writer_quotes_for(read, texts, delimiter):
    rows = read("a.csv", delimited(delimiter, [["text"], *([text] for text in texts)]))
    assert [row["content"]["text"] for row in rows] == texts


@pytest.mark.parametrize(
    "top",
    [
        "Notes\n",
        "Notes,\n,\n",
        "Exported by Ana, 4 March, 2025\n",
        "Exported,2025-03-04\nOwner,Ana\n\n",
    ],
    ids=ascii,
)
def test_a_title_is_left_out_with_a_note(try_reading, top):
    result = try_reading("a.csv", top + "notes,source\nhello,chat\n", "--json", "--column", "text=notes")
    (row,) = json.loads(result.stdout)["first_rows"]
    assert (row["content"]["text"], row["metadata"]) == ("hello", {"source": "chat"})
    assert f"took line {len(top.splitlines()) + 1} as the header" in result.stderr


def test_a_row_of_one_column_is_no_header(read):
    texts = ["Takes images, text, audio", "plain"]
    assert [row["content"]["text"] for row in read("a.csv", "\n".join(["text", *texts]))] == texts


def test_every_other_column_is_kept_under_some_name(read):
    (row,) = read("a.csv", ',"Made\nby",note,note,column_1,text\n0,Ana,a,b,c,hello\n')
    assert row["metadata"] == {
        "column_1_1": "0",
        "made_by": "Ana",
        "note": "a",
        "note_4": "b",
        "column_1": "c",
    }


@pytest.mark.parametrize(
    "cell", ["a; b c, A", "a、b c", '["a", "b c"]', "['a', 'b c']", "['a' 'b c']", "[a, b c]", '{a,"b c"}']
)
def test_tags_in_a_cell(read, cell):
    assert read("a.csv", delimited(",", [("text", "tags"), ("hello", cell)]))[0]["tags"] == ["a", "b c"]


def test_quotes_that_join_whole_rows_of_tsv_get_a_note(try_reading):
    assert "one row of lines 2 to 3" in try_reading("a.tsv", 'id\ttext\n1\t"Open\n2\tnail 5"\n').stderr


def test_a_database_does_not_quote_the_cells_of_tsv(read):
    texts = ['"Hello" she said', '"Unclosed', 'a 5" nail']
    rows = read("a.tsv", "id\ttext\n" + "".join(f"{number}\t{text}\n" for number, text in enumerate(texts)))
    assert [row["content"]["text"] for row in rows] == texts


def test_columns_can_have_other_names(read):
    flags = "--column", "text=Message Body", "--column", "time=sent", "--date-format", "%d/%m/%Y"
    rows = read("a.csv", "message body,sent,text\nhello,03/04/2025,kept\n", *flags)
    assert rows == read("a.json", '[{"Message Body": "hello", "sent": "03/04/2025", "text": "kept"}]', *flags)
    assert (rows[0]["content"]["text"], rows[0]["context"]) == ("hello", {"time": "2025-04-03T00:00:00Z"})
    assert rows[0]["metadata"] == {"other_text": "kept"}


def test_another_family_has_its_own_columns(read):
    (row,) = read(
        "a.csv",
        'Name,Description,Instructions,Validation\nship,Ships,Run it,"one, two\nthree"',
        "--family",
        "skill",
    )
    assert row["content"]["validation"] == ["one, two", "three"]


@pytest.mark.parametrize(
    ("name", "content", "flags", "cause"),
    [
        (
            "a.csv",
            "id,body\n1,hello\n2,text\n",
            [],
            "no column 'text', but 'id', 'body'; name the one that holds it with --column",
        ),
        (
            "a.jsonl",
            '{"body": "hello"}',
            [],
            "but found an object with the keys 'body'. If one key holds the text, name it with --column",
        ),
        ("a.csv", "text\nhello\n", ["--column", "time=sent"], "no column 'sent'"),
        ("a.csv", "text\nhello\n", ["--column", "txt=text"], "'txt' is no field"),
        ("a.csv", "text\nhello\n", ["--column", "text"], "must look like text=body"),
        ("a.csv", "text\nhello\n", ["--encoding", "rot13"], "is no encoding"),
        ("a.csv", "text\nhello\n", ["--date-format", "dd/mm/yyyy"], "like %d/%m/%Y"),
        (
            "a.csv",
            'text,time\n"two\nlines",\nhello,03/04/2025\n',
            [],
            "line 4: time: '03/04/2025' is ambiguous",
        ),
        ("a.csv", "id,text,,\n1,hello, world\n", [], "line 2: has 3 cells, and the header 2"),
        ("a.csv", 'id,text\n1,"open\n2,more\n', [], "line 2: has a quote out of place"),
        ("a.csv", ",type,body\n1,text,hi\n2,text,ho\n", [], "no column 'text', but 'type', 'body'"),
        ("a.csv", 'id,body\n1,"a\ntext\nb"\n', [], "no column 'text', but 'id', 'body'"),
        ("a.csv", 'text\n"open\nmore\n', [], "line 2: has a quote out of place"),
        ("a.csv", "text;position\na;1.000\n", [], "line 2: position: '1.000' is no whole number"),
        ("a.jsonl", '{"text": "a"}'.encode("utf-16-le"), [], "--encoding utf-16-le"),
        ("-", gzipped(CLEAN), [], "if it is compressed, unpack it"),
        ("a.csv", "text,Text\na,b\n", [], "two columns named 'text'"),
        ("a.csv", "text,metadata\na,{broken\n", [], "line 2: metadata: is not JSON"),
        ("a.csv", b"text\n" + b"fine\n" * 5000 + b"caf\xe9\n", [], "line 5002: is not UTF-8"),
        ("a.csv", CLEAN.encode("utf-16-le")[:80], [], "--encoding utf-16-le"),
        ("a.csv.gz", gzipped(CLEAN)[:-9], [], "cannot read a.csv.gz"),
        ("a.json", '[{"text": "a"},\n {"text": }]', [], "is not JSON (Expecting value at line 2, column 11)"),
        ("a.json", '[{"text": "a"}, 7]', [], "row 2: a row must be a JSON object"),
        ("a.json", '[{"text": "a"}, {"body": "b", "items": []}]', [], "row 2: text: is missing"),
        ("a.json", '[{"text": "a"} {"text": "b"}]', [], "Expecting ',' or ']' at line 1, column 16"),
        ("a.json", '[{"text": "a"}, {"text": "b', [], "it may be cut short"),
        ("a.json", '[{"text": "a"}', [], "it may be cut short"),
        ("a.json", "[7]", [], "Expected rows with 'text', ChatGPT's"),
        ("a.json", "[" * 100_000, [], "nesting too deep"),
        ("a.csv", "id,text\n1,\n2, \n", [], "text: is empty in every row"),
        ("a.csv", "text,position\na,1.5E+00\n", [], "position: '1.5E+00' is no whole number"),
        ("a.pdf", b"%PDF", [], "save it as Markdown or text"),
        ("a.xlsx", b"PK", [], "save its sheet as CSV"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_refusal_names_the_cause(try_reading, name, content, flags, cause):
    result = try_reading(name, content, *flags)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


def test_a_dry_run_shows_the_rows_and_makes_no_store(try_reading, tmp_path):
    result = try_reading("a.csv", CLEAN)
    assert all(
        shown in result.stdout
        for shown in ("007", "2025-03-04T09:30:00Z", "Wrote nothing, and checked 2 rows")
    )
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,text\n1,one\n2,\n3\n4,two\n"),
        ("a.jsonl", '{"text": null}\n{"text": "one"}\n{"Text": " \\n"}\n{"text": "two"}'),
        ("a.json", '[{"text": NaN}, {"text": "one"}, {"text": ""}, {"text": null, "title": "two"}]'),
    ],
)
def test_rows_without_text_are_skipped_and_counted(read, try_reading, name, content):
    assert [row["content"]["text"] for row in read(name, content)] == ["one", "two"]
    result = try_reading(name, content)
    assert ("and skipped 2" in result.stdout, "without text: 2" in result.stderr) == (True, True)


def test_a_fence_inside_a_cell_stays(read):
    text = "Run:\n```\nls\n```"
    rows = read("a.csv", f"```csv\n{delimited(',', [['text'], [text], ['next']])}```")
    assert [row["content"]["text"] for row in rows] == [text, "next"]


def test_what_follows_a_closing_fence_is_left_out_with_a_note(try_reading):
    result = try_reading("a.csv", "```\ntext\none\n```\nAnything else?", "--json")
    assert (json.loads(result.stdout)["rows"], "below the closing fence on line 4" in result.stderr) == (
        1,
        True,
    )


def test_a_position_may_have_an_exponent_of_three_digits(memories):
    assert memories("a.csv", "text,position\nyes,1.20E+001\n")[0]["position"] == 12
