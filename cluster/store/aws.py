"""One way to S3 for every client: botocore resolves it as AWS's own tools do, and Lance is told the result."""

import base64
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import responses
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import botocore.session
from botocore.config import Config
from botocore.credentials import RefreshableCredentials
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.utils import get_environ_proxies
from lance_namespace import DescribeTableResponse, LanceNamespace

ATTEMPTS = 3
CONNECT_SECONDS = 3
REQUEST_SECONDS = 30
CONNECTIONS = 32
CREDENTIAL_SECONDS = 5.0  # then Lance asks again; botocore renews them minutes before they expire


class Connection(LanceNamespace):
    """To one bucket. It is a namespace because Lance takes renewed credentials from nothing else."""

    def __init__(self, bucket: str) -> None:
        config = Config(
            connect_timeout=CONNECT_SECONDS,
            read_timeout=REQUEST_SECONDS,
            retries={"total_max_attempts": ATTEMPTS, "mode": "standard"},
            max_pool_connections=CONNECTIONS,
        )
        with as_os_errors():
            session = botocore.session.get_session()
            region = os.environ.get("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
            self.client = session.create_client("s3", region, endpoint_url=_lance_endpoint(), config=config)
            self._credentials = session.get_credentials()
            if self._credentials is None:
                raise NoCredentialsError
            url, region = self._locate(bucket)
        self._options = {
            # By default Lance keeps trying for minutes.
            "client_max_retries": str(ATTEMPTS - 1),
            "client_retry_timeout": str(REQUEST_SECONDS),
            "download_retry_count": "1",
            "connect_timeout": f"{CONNECT_SECONDS}s",
            "aws_region": region,
            "aws_endpoint": url,
            "aws_endpoint_url_s3": url,
            "aws_virtual_hosted_style_request": "true",  # that is, the URL already names the bucket
            "allow_http": str(url.startswith("http:")).lower(),
        }
        bundle = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
        if bundle and url.startswith("https:"):
            self._options |= _trusting(Path(bundle).read_text(errors="replace"), url)

    def _locate(self, bucket: str) -> tuple[str, str]:
        """Its URL and region, read off a real request, since a redirect may correct both."""
        sent = []

        def note(request: Any, **_: object) -> None:
            sent.append(request)

        self.client.meta.events.register("before-send.s3.HeadBucket", note)
        with suppress(ClientError):  # the next request's answer says more
            self.client.head_bucket(Bucket=bucket)
        scope = re.search(r"/([^/]+)/s3(express)?/aws4_request", str(sent[-1].headers.get("Authorization")))
        return sent[-1].url.rstrip("/"), scope[1] if scope else self.client.meta.region_name

    def options(self) -> dict[str, str]:
        """Lance's `storage_options`, with credentials that hold for some minutes at least."""
        with as_os_errors():
            key, secret, token, *_ = self._credentials.get_frozen_credentials()
        credentials = {"aws_access_key_id": key, "aws_secret_access_key": secret}
        return self._options | credentials | ({"aws_session_token": token} if token else {})

    def lasting_access(self) -> dict[str, Any]:
        if not isinstance(self._credentials, RefreshableCredentials):
            return {"storage_options": self.options()}
        expired = self._options | {"expires_at_millis": "0", "refresh_offset_millis": "0"}
        return {"storage_options": expired, "namespace_client": self, "table_id": ["any"]}

    def namespace_id(self) -> str:
        return f"botocore-{id(self)}"

    def describe_table(self, request: object) -> DescribeTableResponse:
        expiry = {"expires_at_millis": f"{(time.time() + CREDENTIAL_SECONDS) * 1000:.0f}"}
        return DescribeTableResponse(storage_options=self.options() | expiry)


def _lance_endpoint() -> str | None:
    """The name that only Lance knows, where botocore's own variables do not override it."""
    is_overridden = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return None if is_overridden else os.environ.get("AWS_ENDPOINT") or None


def _trusting(certificates: str, url: str) -> dict[str, str]:
    """Lance takes certificates only with a proxy. Where there is none, name one that is never used."""
    proxy = os.environ.get("AWS_PROXY_URL") or get_environ_proxies(url).get("https")
    route = {"proxy_url": proxy} if proxy else {"proxy_url": url, "proxy_excludes": urlsplit(url).hostname}
    return {"proxy_ca_certificate": certificates, **route}  # type: ignore[dict-item]


def encryption() -> dict[str, dict[str, Any]]:
    """By operation, the parameters for the headers that Lance sends under the same variables."""
    kind = os.environ.get("AWS_SERVER_SIDE_ENCRYPTION")
    if kind == "sse-c":
        key = base64.b64decode(os.environ.get("AWS_SSE_CUSTOMER_KEY_BASE64", ""))
        own_key = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": key}
        return dict.fromkeys(("put_object", "get_object", "head_object"), own_key)
    given = {
        "ServerSideEncryption": kind,
        "SSEKMSKeyId": os.environ.get("AWS_SSE_KMS_KEY_ID"),
        "BucketKeyEnabled": os.environ.get("AWS_SSE_BUCKET_KEY_ENABLED", "").lower()
        in ("1", "true", "on", "yes", "y"),
    }
    return {"put_object": {name: value for name, value in given.items() if value}} if kind else {}


@contextmanager
def as_os_errors() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        kinds = {404: FileNotFoundError, 409: FileExistsError, 412: FileExistsError}
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        raise kinds.get(status, OSError)(f"{error} ({status} {responses.get(status, '')})") from None
    except (BotoCoreError, ValueError, RuntimeError) as error:
        raise OSError(str(error)) from None
