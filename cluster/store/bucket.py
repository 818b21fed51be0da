"""A place on S3. Credentials, region and endpoint come from where AWS's own tools take them."""

import copy
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Self

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from cluster.store import files

ATTEMPTS = 3
CONNECT_SECONDS = 3
REQUEST_SECONDS = 30
LOCK_SECONDS = 120  # after this long, its holder is taken for dead
POLL_SECONDS = 0.01
TURN, LOCK = ".turn", ".lock"


def endpoint() -> str | None:
    """Lance knows only the last of these names, and botocore only the others."""
    return next(
        filter(None, map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))), None
    )


def region() -> str | None:
    return (
        os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or (endpoint() and "us-east-1")
    )


class Bucket:
    is_local = False

    def __init__(self, uri: str) -> None:
        self.uri = uri.rstrip("/")
        self._bucket, _, self._prefix = f"{self.uri.removeprefix('s3://')}/".partition("/")
        config = Config(
            connect_timeout=CONNECT_SECONDS,
            read_timeout=REQUEST_SECONDS,
            retries={"total_max_attempts": ATTEMPTS, "mode": "standard"},
            max_pool_connections=32,
        )
        with _as_os_errors():
            self._client = botocore.session.get_session().create_client(
                "s3", region(), endpoint_url=endpoint(), config=config
            )
        # By default Lance keeps trying for minutes.
        self.options = {
            "client_max_retries": str(ATTEMPTS - 1),
            "client_retry_timeout": str(REQUEST_SECONDS),
            "download_retry_count": "1",
            "connect_timeout": f"{CONNECT_SECONDS}s",
        }
        if name := region():
            self.options["aws_region"] = name
        if url := endpoint():
            self.options |= {"aws_endpoint": url, "allow_http": str(url.startswith("http:")).lower()}

    def below(self, name: str) -> Self:
        inner = copy.copy(self)
        inner.uri, inner._prefix = f"{self.uri}/{name}", f"{self._prefix}{name}/"
        return inner

    def has(self, name: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._call("head_object", name))
        return False

    def listing(self, folder: str = "") -> dict[str, float]:
        prefix = f"{self._prefix}{folder}/" if folder else self._prefix
        times: dict[str, float] = {}
        with _as_os_errors():
            lister = self._client.get_paginator("list_objects_v2")
            for page in lister.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
                times |= {inner["Prefix"].rstrip("/"): 0 for inner in page.get("CommonPrefixes", ())}
                times |= {file["Key"]: file["LastModified"].timestamp() for file in page.get("Contents", ())}
        return {key.removeprefix(prefix): changed for key, changed in times.items() if key != prefix}

    def read(self, name: str) -> bytes:
        with _as_os_errors():
            return bytes(self._call("get_object", name)["Body"].read())

    def delete(self, name: str) -> None:
        self._call("delete_object", name)

    def delete_all(self) -> None:
        for name in self.listing():
            self.below(name).delete_all()
        # It may be an object, or an empty folder, which SeaweedFS would go on listing.
        with _as_os_errors():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix.removesuffix("/"))

    def sync(self, names: Iterable[str]) -> None:
        """An answered upload is durable."""

    def prepare_for_writing(self) -> None:
        """A server that ignores the condition would let two commits take one version, and lose the first."""
        probe = f".probe-{uuid.uuid4().hex}"
        self._claim(probe)
        try:
            if self._claim(probe):
                raise OSError("its S3 server does not honour conditional writes (If-None-Match)")
        finally:
            self.delete(probe)

    def locked(self) -> AbstractContextManager[None]:
        return self._after_waiting(LOCK, LOCK_SECONDS, claims=True)

    def turn(self, insists: bool) -> AbstractContextManager[None]:
        """Claiming it takes two more requests, so the others only give way to those who insist."""
        return self._after_waiting(TURN, files.TURN_SECONDS, claims=insists)

    @contextmanager
    def _after_waiting(self, name: str, patience: float, claims: bool) -> Iterator[None]:
        deadline = time.monotonic() + patience
        while not self._claim(name) if claims else self.has(name):
            if time.monotonic() > deadline:
                self.delete(name)
                deadline = time.monotonic() + patience
            time.sleep(POLL_SECONDS)
        try:
            yield
        finally:
            if claims:
                with suppress(OSError):  # what it guarded is done, and the next in line will clear it
                    self.delete(name)

    def _claim(self, name: str) -> bool:
        with suppress(FileExistsError):
            return bool(self._call("put_object", name, Body=b"claimed", IfNoneMatch="*"))
        return False

    def _call(self, operation: str, name: str, **more: object) -> Any:
        with _as_os_errors():
            return getattr(self._client, operation)(Bucket=self._bucket, Key=self._prefix + name, **more)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        kinds = {404: FileNotFoundError, 409: FileExistsError, 412: FileExistsError}
        raise kinds.get(error.response["ResponseMetadata"]["HTTPStatusCode"], OSError)(str(error)) from None
    except (BotoCoreError, ValueError) as error:
        raise OSError(str(error)) from None
