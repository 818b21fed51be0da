"""A stand-in for an S3 service that misbehaves or has demands, in front of the real server."""

import http.client
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

PASSED_ON = ("content-md5", "content-type", "if-match", "if-none-match", "range")


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes = b""


def error(status, code, **headers):
    return Answer(status, headers, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())


@contextmanager
def stand_in(answer_to, tls=None):
    """Yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer_to(self)
            self.send_response_only(status)
            is_head = self.command == "HEAD"
            length = headers.get("content-length", 0) if is_head else len(body)
            for name, value in (headers | {"content-length": length}).items():
                if name != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if is_head else body)

        do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = answer

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def through_a_proxy(server, monkeypatch, intercept, tls=None):
    """`intercept` gets a request, and a function that passes it on under the real server's key."""
    known = server.environment
    signer = S3SigV4Auth(
        Credentials(known["AWS_ACCESS_KEY_ID"], known["AWS_SECRET_ACCESS_KEY"]), "s3", known["AWS_REGION"]
    )

    def forward(request):
        headers = {name: value for name, value in request.headers.items() if name.lower() in PASSED_ON}
        path = (
            request.path.replace("?delete", "?delete=") if request.path.endswith("?delete") else request.path
        )
        signer.add_auth(
            signed := AWSRequest(request.command, known["AWS_ENDPOINT_URL"] + path, headers, request.body)
        )
        upstream = http.client.HTTPConnection("127.0.0.1", server.port)
        upstream.request(request.command, path, request.body, dict(signed.headers))
        body = (answer := upstream.getresponse()).read()
        upstream.close()
        return Answer(answer.status, {name.lower(): value for name, value in answer.getheaders()}, body)

    with stand_in(lambda request: intercept(request, lambda: forward(request)), tls) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        yield url
