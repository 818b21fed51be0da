"""Queries and labels as people save them."""

import json

import pytest

from jobs.replay.labelled import labelled_cases
from jobs.replay.qrels import read_qrels
from schemas.errors import ScopefuseError

BEIR = "query-id\tcorpus-id\tscore\n1\t7\t2\n1\t8\t0\n"
QUERIES = [{"_id": "1", "text": "kayak"}, {"_id": "2", "text": "canoe"}]


@pytest.mark.parametrize(
    "content",
    [
        BEIR,
        "1\t7\t2E+00\r\n\t\t\r\n1\t8\t0.000\r\n",
        "a\tb\tc\n1\t7\t2\n1\t8\t0\n",
        "1 0 7 2\n1  Q0  8  0\n",
        BEIR.replace("\t", ",").replace("\n", ",\n"),
        BEIR.replace("\t", ";").replace(";2", ";2,0"),
        f"```tsv\n{BEIR}```",
        f"Labels, March\n\n{BEIR}{BEIR}",
        "Doc ID\tnote\tQuery ID\tRelevance\n7\tgood\t1\t2\n8\t\t1\t0\n",
    ],
    ids=ascii,
)
def test_every_form_gives_the_same_labels(tmp_path, content):
    (file := tmp_path / "qrels").write_text(content)
    assert read_qrels(file) == {"1": {"7": 2, "8": 0}}


@pytest.mark.parametrize("line", ["1\t9\t1.5", "1\t9", "\t9\t1", "1\t9\tn/a", "1\t9\t1\t1"])
def test_a_bad_label_is_shown(tmp_path, line):
    (file := tmp_path / "qrels").write_text(BEIR + line)
    with pytest.raises(ScopefuseError, match=r"line 4: must hold .* but holds '"):
        read_qrels(file)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(QUERIES, indent=2),
        "```json\n" + "\n".join(json.dumps(query, indent=2) for query in QUERIES) + "\n```",
        "\n".join(map(json.dumps, QUERIES)).replace("text", "Text"),
    ],
    ids=["array", "fenced", "capitals"],
)
def test_every_form_gives_the_same_queries(tmp_path, content):
    (file := tmp_path / "queries").write_text(content)
    cases = labelled_cases(file, None, "atomic-memory", ["s"])
    assert [(case.id, case.request.query) for case in cases.each] == [("1", "kayak"), ("2", "canoe")]
