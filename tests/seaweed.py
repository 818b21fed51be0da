"""A real S3 server on loopback. `make test-slow` installs it."""

import json
import os
import random
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

PROGRAM = os.environ.get("SEAWEEDFS", str(Path(__file__).parents[1] / ".seaweedfs/bin/weed"))
BUCKET = "scopefuse"
LISTENERS = ["master.port", "volume.port", "filer.port", "s3.port"]


class Seaweed:
    def __init__(self, folder):
        self._folder = folder
        self._ports = dict(
            zip([*LISTENERS, *(f"{name}.grpc" for name in LISTENERS)], _free_ports(8), strict=True)
        )
        self.port = self._ports["s3.port"]
        # All of them, or a client would ask a cloud's metadata address for the rest.
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": "only-for-tests",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        identity = {
            "name": "tester",
            "credentials": [{"accessKey": "tester", "secretKey": "only-for-tests"}],
            "actions": ["Admin"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.client = botocore.session.get_session().create_client(
            "s3",
            "us-east-1",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id="tester",
            aws_secret_access_key="only-for-tests",
            config=Config(retries={"total_max_attempts": 1}, read_timeout=10),
        )

    def start(self):
        flags = [f"-{name}={port}" for name, port in self._ports.items()]
        flags += [
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            "-dir=.",
        ]
        flags += [
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=256",
            "-volume.max=100",
            "-volume.minFreeSpace=0",
            "-master.electionTimeout=1s",
        ]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [PROGRAM, "server", *flags], cwd=self._folder, stdout=log, stderr=log
            )
        deadline = time.monotonic() + 120
        while not self._takes_writes():
            assert self._process.poll() is None and time.monotonic() < deadline, (
                self._folder / "log"
            ).read_text()[-3000:]
            time.sleep(0.25)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _takes_writes(self):
        with suppress(BotoCoreError, ClientError):
            self.client.create_bucket(Bucket=BUCKET)
        with suppress(BotoCoreError, ClientError):
            return self.client.put_object(Bucket=BUCKET, Key=".ready", Body=b"x" * 4096)


def _free_ports(count):
    """Below those that the system hands to clients, so that they are still free after a restart."""
    with ExitStack() as stack:
        ports = []
        while len(ports) < count:
            with suppress(OSError):
                ports.append(
                    stack.enter_context(
                        socket.create_server(("127.0.0.1", random.randrange(21000, 29000)))
                    ).getsockname()[1]
                )
        return ports


@contextmanager
def seaweed(folder):
    server = Seaweed(folder)
    try:
        server.start()
        yield server
    finally:
        server.kill()
