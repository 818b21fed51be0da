"""The Arrow schemas of a store's tables. docs/storage.md explains the format."""

import pyarrow as pa

FORMAT = 2

SCOPE_ENTRY = "scope"
ARTIFACT_ENTRY = "artifact"
ERASURE_ENTRY = "erasure"  # of an artifact or, without a family, of the scope
PASSAGES_ENTRY = "passages"  # tokens or vectors that a job made for a revision
MOVED_ENTRY = "moved"  # its `scope_hash` is the bitwise complement of that of the scope which has left


def _key(name: str, type_: pa.DataType) -> pa.Field:
    return pa.field(name, type_, nullable=False, metadata={"lance-schema:unenforced-primary-key": "true"})


STORE = pa.schema([_key("format", pa.int64()), ("shards", pa.int64())])

SHARD = pa.schema(
    [
        _key("scope_id", pa.string()),
        _key("seq", pa.int64()),
        _key("family", pa.string()),  # empty, like artifact_id, in a scope entry
        _key("artifact_id", pa.string()),
        ("scope_hash", pa.int64()),  # what scans filter on, so that an id never becomes SQL
        ("entry", pa.string()),
        ("revision", pa.int64()),
        ("body", pa.large_string()),  # a ScopeRecord or an Artifact
        # Copied from the body, so that the channels need not read it.
        ("state", pa.string()),
        ("kind", pa.string()),
        ("tags", pa.list_(pa.string())),
        ("context", pa.string()),  # with `expires`, for a memory that does
        # One element per passage. Null where the entry adds none.
        ("analyzer", pa.string()),
        ("tokens", pa.list_(pa.large_string())),  # joined by spaces
        ("model", pa.string()),
        ("vectors", pa.list_(pa.large_binary())),  # little-endian float32
    ]
)

MIGRATED = "migrate"  # as the `analyzer` of an entry without tokens: `migrate` changed the tags or state
PASSAGES_BY_PRODUCER = {"analyzer": "tokens", "model": "vectors"}


def vector_table(width: int) -> pa.Schema:
    """A row for each passage of a huge scope's heads. An artifact's stand together, in order."""
    names = [("family", pa.string()), ("artifact_id", pa.string()), ("revision", pa.int64())]
    return pa.schema([*names, ("part", pa.int16()), ("vector", pa.list_(pa.float32(), width))])


KEYS = pa.schema(
    [
        _key("key_id", pa.string()),
        _key("seq", pa.int64()),  # counts one key's entries, from 1
        ("body", pa.string()),  # a KeyRecord
    ]
)

TOMBSTONES = pa.schema([_key("body", pa.string()), ("scope_hash", pa.int64())])
"""A Tombstone with its scope's hash, or a Revocation without one."""

ANALYZERS = pa.schema([_key("version", pa.string()), ("name", pa.string()), ("body", pa.large_string())])

JOBS = pa.schema([_key("job_id", pa.string()), ("body", pa.string())])  # a JobRecord

QUERIES = pa.schema(
    [
        _key("search_id", pa.string()),
        _key("written_at", pa.int64()),  # microseconds since 1970, like expires_at
        ("expires_at", pa.int64()),
        ("scope_hash", pa.int64()),
        ("search", pa.large_string()),  # a LoggedSearch, or null in a row of feedback
        ("labels", pa.large_string()),  # grades by artifact id, or null in a search's row
    ]
)
