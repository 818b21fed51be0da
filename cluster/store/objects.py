"""Reading the files to load from S3, which is reached as a store is."""

import functools
import io
from contextlib import suppress
from typing import IO, Any

from cluster.store.aws import Connection, as_os_errors

READ_BYTES = 8 * 2**20


def size_of(uri: str) -> int | None:
    """None if it is no object."""
    client, bucket, key = _locate(uri)
    with suppress(FileNotFoundError), as_os_errors():
        return int(client.head_object(Bucket=bucket, Key=key)["ContentLength"]) if key else None
    return None


def sizes_below(uri: str) -> dict[str, int]:
    """By path from there."""
    client, bucket, prefix = _locate(f"{uri}/")
    with as_os_errors():
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        sizes = {file["Key"]: file["Size"] for page in pages for file in page.get("Contents", ())}
    if not sizes:
        raise FileNotFoundError("there is no such file or folder")
    return {key.removeprefix(prefix): size for key, size in sizes.items() if not key.endswith("/")}


def open_object(uri: str) -> IO[bytes]:
    return io.BufferedReader(_Ranges(uri), READ_BYTES)


class _Ranges(io.RawIOBase):
    def __init__(self, uri: str) -> None:
        self._client, bucket, key = _locate(uri)
        with as_os_errors():
            head = self._client.head_object(Bucket=bucket, Key=key)
        # The condition makes it an error, and not a mixture, if the object is replaced meanwhile.
        self._object = {"Bucket": bucket, "Key": key, "IfMatch": head["ETag"]}
        self._size = int(head["ContentLength"])
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (end := min(self._position + len(buffer), self._size)) <= self._position:
            return 0
        with as_os_errors():
            answer = self._client.get_object(**self._object, Range=f"bytes={self._position}-{end - 1}")
            data = answer["Body"].read()
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        self.readinto(rest := bytearray(max(0, self._size - self._position)))
        return bytes(rest)


def _locate(uri: str) -> tuple[Any, str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    return _client(bucket), bucket, key


@functools.cache
def _client(bucket: str) -> Any:
    return Connection(bucket).client
