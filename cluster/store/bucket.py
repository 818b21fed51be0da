"""Storage on S3."""

import copy
import posixpath
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Self
from urllib.parse import quote

from cluster.store import folder as local
from cluster.store.aws import CONNECTIONS, Connection, as_os_errors, encryption
from cluster.store.write_failures import DISK_FULL, NO_PERMISSION, OVER_QUOTA, WriteProbe, failure_behind

LOCK_SECONDS = 120  # after this long, its holder is taken for dead
POLL_SECONDS = 0.01
UPLOAD_POLL_SECONDS = 1
PROBE_SECONDS = 30  # each is an upload, which a versioned bucket keeps
TURN, LOCK = ".turn", ".lock"


class Bucket:
    is_local = False

    def __init__(self, location: str) -> None:
        """The prefix is plain text, as for `aws s3`, and not part of a URL."""
        self._bucket, _, prefix = location.removeprefix("s3://").partition("/")
        # Lance resolves `.` and `..`, and refuses an empty name.
        self._prefix = f"{posixpath.normpath(f'/./{prefix}')}/".lstrip("/")
        self._connection = Connection(self._bucket)
        self._client = self._connection.client
        self._encryption = encryption()
        self.write_probe = WriteProbe(self._try_writing, PROBE_SECONDS)

    @property
    def uri(self) -> str:
        path = re.sub(r"[%#?\x00-\x1f]", lambda match: quote(match[0]), self._prefix)
        return f"s3://{self._bucket}/{path}".removesuffix("/")

    @property
    def options(self) -> dict[str, str]:
        return self._connection.options()

    @property
    def lasting_access(self) -> dict[str, Any]:
        return self._connection.lasting_access()

    def below(self, name: str) -> Self:
        inner = copy.copy(self)
        inner._prefix = f"{self._prefix}{name}/"
        return inner

    def has(self, name: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._call("head_object", name))
        return False

    def listing(self, folder: str = "") -> dict[str, float]:
        prefix = f"{self._prefix}{folder}/" if folder else self._prefix
        times: dict[str, float] = {}
        with as_os_errors():
            lister = self._client.get_paginator("list_objects_v2")
            for page in lister.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
                times |= {inner["Prefix"].rstrip("/"): 0 for inner in page.get("CommonPrefixes", ())}
                times |= {file["Key"]: file["LastModified"].timestamp() for file in page.get("Contents", ())}
        return {key.removeprefix(prefix): changed for key, changed in times.items() if key != prefix}

    def read(self, name: str) -> bytes:
        with as_os_errors():
            return bytes(self._call("get_object", name)["Body"].read())

    def delete(self, *names: str) -> None:
        """One by one, since servers disagree on the checksum that a bulk delete needs."""
        with ThreadPoolExecutor(CONNECTIONS // 2) as threads:
            list(threads.map(lambda name: self._call("delete_object", name), names))

    def delete_all(self) -> None:
        self._delete_below()
        with as_os_errors():
            left = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix).get("Contents", ())
        if kept := [file["Key"] for file in left if file["Size"]]:
            raise OSError(f"{kept[0]} is still there after it was deleted")

    def _delete_below(self) -> None:
        for name in self.listing():
            self.below(name)._delete_below()
        # It may be an object, or an empty folder, which SeaweedFS would go on listing.
        with as_os_errors():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix.removesuffix("/"))

    def abort_dead_uploads(self, idle_seconds: float) -> None:
        """Watches each until it ends, gains a part or has been idle for that long, and so compares no clocks."""
        try:
            idle, deadline = self._uploads(), time.monotonic() + idle_seconds
        except OSError as error:
            if failure_behind(error) == NO_PERMISSION:
                return  # then they are left to the bucket's lifecycle rule
            raise
        while idle and time.monotonic() < deadline:
            time.sleep(UPLOAD_POLL_SECONDS)
            idle &= self._uploads()
        for key, upload_id, _ in idle:
            with suppress(FileNotFoundError), as_os_errors():
                self._client.abort_multipart_upload(Bucket=self._bucket, Key=key, UploadId=upload_id)

    def _uploads(self) -> set[tuple[str, str, int]]:
        """The key, id and number of parts of each unfinished one."""

        def listed(operation: str, name: str, **subject: str) -> list[Any]:
            with as_os_errors():
                pages = self._client.get_paginator(operation).paginate(Bucket=self._bucket, **subject)
                return [entry for page in pages for entry in page.get(name, ())]

        uploads = set()
        for upload in listed("list_multipart_uploads", "Uploads", Prefix=self._prefix):
            key, id_ = upload["Key"], upload["UploadId"]
            with suppress(FileNotFoundError):  # it has just ended
                uploads.add((key, id_, len(listed("list_parts", "Parts", Key=key, UploadId=id_))))
        return uploads

    def sync(self, names: Iterable[str]) -> None:
        """An answered upload is durable."""

    def prepare_for_writing(self) -> None:
        """A server that ignores the condition would let two commits take one version, and lose the first."""
        probe = f".probe-{uuid.uuid4().hex}"
        try:
            self._claim(probe)
        except OSError as error:
            if failure_behind(error) in (DISK_FULL, NO_PERMISSION, OVER_QUOTA):
                return  # searches can be served meanwhile
            raise
        try:
            if self._claim(probe):
                raise OSError("its S3 server does not honour conditional writes (If-None-Match)")
        finally:
            self.delete(probe)

    def _try_writing(self) -> None:
        self._call("put_object", probe := f".probe-{uuid.uuid4().hex}", Body=bytes(4096))
        self.delete(probe)

    def locked(self) -> AbstractContextManager[None]:
        return self._after_waiting(LOCK, LOCK_SECONDS, claims=True)

    def turn(self, takes_lock: bool) -> AbstractContextManager[None]:
        """Claiming it takes two more requests, so the others only give way to those who insist."""
        return self._after_waiting(TURN, local.TURN_SECONDS, claims=takes_lock)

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
        more |= self._encryption.get(operation, {})
        with as_os_errors():
            return getattr(self._client, operation)(Bucket=self._bucket, Key=self._prefix + name, **more)
