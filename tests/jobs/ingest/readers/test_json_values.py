import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.ingest.readers import json_values
from jobs.ingest.readers.json_values import json_records
from schemas.errors import ScopefuseError

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3), max_leaves=5)
arrays = st.lists(st.dictionaries(st.text(max_size=3), values, max_size=3), max_size=4)


def read_in_chunks(text, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_values, "PIECE_BYTES", 1)
        chunks = (text[start : start + size] for start in range(0, len(text), size))
        return [record.value for record in json_records("a", chunks)]


@given(arrays, st.sampled_from([None, 1]), st.integers(1, 20))
def test_an_array_reads_the_same_wherever_it_is_cut(array, indent, size):
    assert read_in_chunks(json.dumps(array, indent=indent), size) == array


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_fault_has_the_place_that_a_whole_parse_gives(size, indent):
    text = json.dumps([{"a": n} for n in range(20)], indent=indent).replace("15", "?")
    with pytest.raises(json.JSONDecodeError) as whole:
        json.loads(text)
    with pytest.raises(ScopefuseError, match=rf"line {whole.value.lineno}, column {whole.value.colno}\)$"):
        read_in_chunks(text, size)


def test_an_endless_array_is_read_as_it_is_used():
    records = json_records("a", itertools.chain(["["], itertools.repeat('{"a": 1},' * 1000)))
    assert next(itertools.islice(records, 9, None)).location.number == 10


def test_an_endless_record_is_refused(monkeypatch):
    monkeypatch.setattr(json_values, "MAX_RECORD_CHARACTERS", 2**21)
    with pytest.raises(ScopefuseError, match="a, row 2: is one value of over 2,097,152 characters"):
        list(json_records("a", itertools.chain(['[{}, {"a": "'], itertools.repeat("x" * 1000))))
