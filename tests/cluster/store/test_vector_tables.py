"""Writing, searching and checking a huge scope's vector table."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest

from cluster.store import Store
from cluster.store.vector_tables import IndexedVectors, check_vector_table, write_vector_table
from schemas.errors import ScopefuseError
from schemas.storage import tables
from tests.s3_proxy import Answer, error, stand_in, through_a_proxy

ROWS, WIDTH = 400, 16
VECTORS = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)
VECTORS /= np.linalg.norm(VECTORS, axis=1, keepdims=True)


def written(location, vectors=VECTORS):
    rows, width = vectors.shape
    keys = [pa.repeat(value, rows) for value in ("", "", 1, 0)]
    columns = [*keys, pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)]
    batches = pa.table(columns, schema=tables.vector_table(width)).to_batches(8192)
    table = Store(str(location), 1).table("vectors")
    assert write_vector_table(table, width, iter(batches)) == rows
    return table


@pytest.mark.parametrize("folder", ["store", "a b?c=d#e%20f", "数据:x"])
def test_it_finds_the_nearest_rows_before_and_after_a_restricted_search(tmp_path, folder):
    stored = IndexedVectors(written(tmp_path / folder), WIDTH, ROWS, 2**20)
    before = [stored.nearest(vector, 5).tolist() for vector in VECTORS[:20]]
    assert [found[0] for found in before] == list(range(20))

    among = np.arange(1, ROWS, 40)
    assert sorted(stored.nearest(VECTORS[0], ROWS, among)) == among.tolist()
    assert [stored.nearest(vector, 5).tolist() for vector in VECTORS[:20]] == before
    assert np.array_equal(stored.take(among), VECTORS[among])
    assert [path.name for path in tmp_path.iterdir()] == [folder]


def test_more_rows_than_lances_default_fragment_holds_stay_in_one(tmp_path, failpoints):
    failpoints.fail("vector_table.before_index", InterruptedError)  # indexing them would take long
    with pytest.raises(ScopefuseError):
        written(tmp_path, np.ones((2**20 + 1, 1), np.float32))
    assert [part.count_rows() for part in lance.dataset(tmp_path / "vectors.lance").get_fragments()] == [
        2**20 + 1
    ]


@pytest.mark.parametrize("files", ["_indices/*/index.idx", "_indices/*/auxiliary.idx", "_versions/*"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(b"garbled" * 99)])
def test_a_damaged_table_is_a_clear_error(tmp_path, files, damage):
    check_vector_table(table := written(tmp_path), WIDTH, ROWS, thorough=True)
    for file in (tmp_path / "vectors.lance").glob(files):
        damage(file)
    with pytest.raises(ScopefuseError, match=r"^the store's table vectors cannot be reached$"):
        IndexedVectors(table, WIDTH, ROWS, 0).nearest(VECTORS[0], 1)


def test_the_server_and_the_jobs_load_without_lancedb():
    program = (
        "import sys, cluster.engine, cluster.store.vector_tables, jobs.compact, serve_app.api;"
        "sys.exit('lancedb' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_lancedb_takes_renewed_credentials_while_it_indexes_and_searches(
    s3, s3_server, tmp_path, monkeypatch
):
    monkeypatch.setattr("cluster.store.aws.CREDENTIAL_SECONDS", 0)
    keys, index_readers = ["first"], set()

    def issue(_):
        expiry = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()  # so soon that botocore always renews
        issued = {"AccessKeyId": keys[-1], "SecretAccessKey": "s", "Token": keys[-1], "Expiration": expiry}
        return Answer(200, {}, json.dumps(issued).encode())

    def check(request, forward):
        if (token := request.headers["x-amz-security-token"]) != keys[-1]:
            return error(400, "ExpiredToken")
        if request.command == "GET" and "/_indices/" in request.path:
            index_readers.add(token)
        if request.command == "PUT" and request.path.endswith("/index.idx"):
            keys.append("second")  # before the index is committed
        return forward()

    with stand_in(issue) as container_agent, through_a_proxy(s3_server, monkeypatch, check):
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            monkeypatch.setenv(name, str(tmp_path / "none"))
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", container_agent)
        stored = IndexedVectors(written(f"{s3}/a%20b#c?d"), WIDTH, ROWS, 0)
        assert stored.nearest(VECTORS[7], 1).tolist() == [7]
        keys.append("third")
        assert stored.nearest(VECTORS[8], 1).tolist() == [8]
    assert index_readers >= {"second", "third"}
