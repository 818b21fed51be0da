"""The folder or S3 prefix of a store or a table, with the file operations that Lance leaves to us."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self

from cluster.store.write_failures import WriteProbe


class Storage(Protocol):
    """Names are paths below it. Failures are `OSError`."""

    @property
    def uri(self) -> str:
        """As Lance reads it."""

    @property
    def options(self) -> dict[str, str] | None:
        """Lance's `storage_options`, for one call: the credentials in them may expire."""

    @property
    def lasting_access(self) -> dict[str, Any]:
        """Lance's arguments for a handle that is kept, with which it renews its credentials."""

    @property
    def write_probe(self) -> WriteProbe:
        """Of the whole store."""

    @property
    def is_local(self) -> bool: ...

    def below(self, name: str) -> Self: ...

    def has(self, name: str) -> bool: ...

    def listing(self, folder: str = "") -> dict[str, float]:
        """The names directly in it, each with its last change by the store's clock. A missing folder is empty."""

    def read(self, name: str) -> bytes: ...

    def delete(self, *names: str) -> None:
        """Those that are there, begun in this order."""

    def delete_all(self) -> None:
        """Returns only if nothing is left."""

    def abort_dead_uploads(self, idle_seconds: float) -> None:
        """The uploads below it that a killed writer left unfinished, and that no listing shows."""

    def sync(self, names: Iterable[str]) -> None:
        """Make those that exist outlast a crash."""

    def prepare_for_writing(self) -> None: ...

    def locked(self) -> AbstractContextManager[None]: ...

    def turn(self, takes_lock: bool) -> AbstractContextManager[None]:
        """An advisory lock for committing, or a large write would lose every race against a stream of small ones.

        It times out, since its holder may have been suspended. On S3 it is only waited for, unless `takes_lock`.
        """
