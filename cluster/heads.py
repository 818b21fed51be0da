"""An artifact as a catalog holds it: encoded, which is compact and quick to load."""

from typing import NamedTuple

import orjson

from schemas.records import ACTIVE, Artifact


class Listing(NamedTuple):
    """What a search needs of an artifact."""

    revision: int
    eligible: bool
    result: bytes
    """A `SearchResult` without scores, as JSON."""


class Head:
    __slots__ = ("_listing", "body")

    def __init__(self, body: bytes) -> None:
        self.body = body
        self._listing: Listing | None = None

    @property
    def nbytes(self) -> int:
        """With room for the listing. The constant is Python's share: the id, headers and a dictionary slot."""
        return 2 * len(self.body) + 300

    def artifact(self) -> Artifact:
        return Artifact.decode(self.body)

    def listing(self) -> Listing:
        if self._listing is None:
            artifact = self.artifact()
            lineage = artifact.lineage() | {"publication_source": None, "publication_digest": None}
            lineage |= {"tags": artifact.tags, "context": artifact.context, "metadata": artifact.metadata}
            result = orjson.dumps(artifact.ref() | {"content": artifact.content, "lineage": lineage})
            # Copied, because orjson's bytes keep the whole of their growth buffer.
            self._listing = Listing(artifact.revision, artifact.state == ACTIVE, bytes(memoryview(result)))
        return self._listing
