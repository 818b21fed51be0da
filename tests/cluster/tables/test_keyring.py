import asyncio
import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import lance
import pyarrow as pa
import pytest

from cluster.store import Store
from cluster.tables.keys import Keyring
from schemas.api.keys import CreateKey
from schemas.errors import SetupError
from schemas.storage import tables

ADMIN = CreateKey(admin=True)


@pytest.fixture
def open_keyring(tmp_path):
    return lambda: Keyring(Store(str(tmp_path), 1))


def states(keyring):
    return [key.state for key in keyring.listed()]


def test_the_stored_format(open_keyring, tmp_path):
    keyring = open_keyring()
    new = keyring.create(CreateKey(scopes=["b", "a", "b"], write=True, expires="2999-01-01T08:00:00+08:00"))
    revoked = keyring.revoke(new.id)
    assert keyring.revoke(new.id) == revoked
    body = {
        "token_sha256": hashlib.sha256(new.token.encode()).hexdigest(),
        "role": "write",
        "scopes": ["a", "b"],
        "created_at": revoked.created_at,
        "expires_at": "2999-01-01T00:00:00Z",
    }
    rows = lance.dataset(tmp_path / "keys.lance").to_table().to_pylist()
    assert [(row["key_id"], row["seq"], json.loads(row["body"])) for row in rows] == [
        (new.id, 1, body | {"revoked_at": None}),
        (new.id, 2, body | {"revoked_at": revoked.revoked_at}),
    ]


@pytest.mark.parametrize(
    ("asked", "stored"),
    [
        ({"scope_prefix": "org-7:"}, {"scopes": [], "scope_prefix": "org-7:"}),
        ({"name": "CI", "all_scopes": True}, {"scopes": None, "name": "CI"}),
    ],
)
def test_a_name_and_a_prefix_are_stored_only_when_set(open_keyring, tmp_path, asked, stored):
    keyring = open_keyring()
    keyring.revoke(keyring.create(CreateKey(**asked)).id)
    always = {"token_sha256", "role", "created_at", "expires_at", "revoked_at"}
    bodies = [
        json.loads(row["body"]) for row in lance.dataset(tmp_path / "keys.lance").to_table().to_pylist()
    ]
    assert [{field: body[field] for field in body.keys() - always} for body in bodies] == [stored] * 2


def test_no_file_holds_the_token(open_keyring, tmp_path):
    new = open_keyring().create(ADMIN)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert hashlib.sha256(new.token.encode()).hexdigest().encode() in stored  # so the search can find things
    assert new.token[-16:].encode() not in stored


def test_everything_is_synced_before_the_answer(open_keyring, tmp_path, monkeypatch):
    keyring = open_keyring()
    keyring.revoke(keyring.create(ADMIN).id)  # which makes the table of revocations
    before = set(tmp_path.rglob("*"))
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    keyring.revoke(keyring.create(ADMIN).id)
    made = set(tmp_path.rglob("*")) - before
    assert len(made) == 9  # three commits of three files
    assert {path.stat().st_ino for path in made} <= synced


@pytest.mark.parametrize("with_lock", [True, False])
def test_racing_writers_lose_nothing(open_keyring, tmp_path, monkeypatch, with_lock):
    if not with_lock:  # as between machines
        monkeypatch.setattr("cluster.store.folder.TURN_SECONDS", 0)
    doomed = open_keyring().create(ADMIN)

    def revoke_and_create(keyring):
        keyring.revoke(doomed.id)
        return [keyring.create(ADMIN).id for _ in range(4)]

    with ThreadPoolExecutor(6) as pool:
        made = [
            key_id
            for ids in pool.map(revoke_and_create, [open_keyring() for _ in range(6)])
            for key_id in ids
        ]
    found = {key.id: key.state for key in open_keyring().listed()}
    assert found == {doomed.id: "revoked"} | dict.fromkeys(made, "active")
    assert lance.dataset(tmp_path / "keys.lance").count_rows() == 2 + 24


def test_a_compaction_changes_nothing(open_keyring, tmp_path):
    writer, follower = open_keyring(), open_keyring()
    first, second, _ = (writer.create(ADMIN) for _ in range(3))
    writer.revoke(first.id)
    assert states(follower) == ["revoked", "active", "active"]
    writer.revoke(second.id)
    assert lance.dataset(tmp_path / "keys.lance").optimize.compact_files().fragments_removed == 5
    assert states(follower) == states(open_keyring()) == ["revoked", "revoked", "active"]


def test_wrong_tokens_do_not_read_the_table(open_keyring, monkeypatch, failpoints):
    monkeypatch.setattr("cluster.store.table.PROBE_TRUST_SECONDS", 3600)
    keyring = open_keyring()
    keyring.create(ADMIN)
    readings = failpoints.record("keys.before_read")

    async def guess():
        at_once = await asyncio.gather(*(keyring.find(f"wrong{number}") for number in range(50)))
        return at_once + [await keyring.find(f"wrong{number}") for number in range(50)]

    assert asyncio.run(guess()) == [None] * 100
    assert len(readings) == 1


def test_a_field_from_a_newer_version_is_not_ignored(open_keyring, tmp_path):
    new = open_keyring().create(ADMIN)
    [row] = lance.dataset(tmp_path / "keys.lance").to_table().to_pylist()
    row |= {"seq": 2, "body": json.dumps(json.loads(row["body"]) | {"only_on_sundays": True})}
    lance.write_dataset(pa.Table.from_pylist([row], tables.KEYS), tmp_path / "keys.lance", mode="append")
    with pytest.raises(SetupError, match="only_on_sundays"):
        asyncio.run(open_keyring().find(new.token))
