"""Lance and botocore reach S3 in the same way, under each kind of AWS configuration."""

import base64
import hashlib
import json
import os
import re
import ssl
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from cluster.ray_runtime import environment
from cluster.store.store import open_storage
from tests.cluster.maintenance.test_huge_scopes import made_huge
from tests.jobs.support import Bench, notes
from tests.s3_proxy import Answer, error, stand_in, through_a_proxy
from tests.seaweed import BUCKET
from tests.support import memory

SSE = "x-amz-server-side-encryption"


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """Writes the default profile, which then stands in for those variables."""

    def write(lines, *instead_of):
        (tmp_path / "config").write_text(f"[default]\n{lines}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
        for name in instead_of:
            monkeypatch.delenv(name, raising=False)

    return write


def signer(request):
    """Its access key and region."""
    return re.search(r"Credential=(.+?)/\d+/(.+?)/", request.headers["Authorization"]).groups()


def check_writing_and_reading(open_api, data):
    open_api(data=data, shards=1).batch("s", memory("a", "apples"))
    assert open_api(data=data).ids("s", "apples") == ["a"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "where", ["endpoint_url = {}", "services = own\n[services own]\ns3 =\n  endpoint_url = {}"]
)
def test_a_profiles_endpoint_and_region_hold_for_both(s3, s3_server, open_api, monkeypatch, profile, where):
    seen = set()

    def note(request, forward):
        seen.add((request.headers["User-Agent"].startswith("Botocore"), signer(request)[1]))
        return forward()

    with through_a_proxy(s3_server, monkeypatch, note) as url:
        profile(f"region = eu-north-1\n{where.format(url)}", "AWS_ENDPOINT_URL", "AWS_REGION")
        assert open_storage(s3).options.get("aws_endpoint", "").startswith(url)  # before anything goes astray
        check_writing_and_reading(open_api, s3)
    assert seen == {(True, "eu-north-1"), (False, "eu-north-1")}


@pytest.mark.slow
def test_both_follow_a_bucket_to_its_region(s3, s3_server, open_api, monkeypatch):
    def redirect(request, forward):
        moved = error(301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-north-1"})
        return forward() if signer(request)[1] == "eu-north-1" else moved

    with through_a_proxy(s3_server, monkeypatch, redirect):
        check_writing_and_reading(open_api, s3)


@pytest.mark.slow
def test_both_trust_the_ca_bundle(s3, s3_server, open_api, monkeypatch, tmp_path):
    def certificate(name, *more):
        new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
        subprocess.run(
            [*new, "-keyout", f"{name}.key", "-out", name, *more],
            cwd=tmp_path,
            check=True,
            capture_output=True,
        )
        return (tmp_path / name).read_text()

    authorities = [certificate(name, "-addext", "keyUsage=keyCertSign") for name in ("other", "ca")]
    (tmp_path / "bundle").write_text("".join(authorities))
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    certificate("server", "-CA", "ca", "-CAkey", "ca.key", *leaf)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(
        tmp_path / "server", tmp_path / "server.key"
    )
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "bundle"))
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")  # the proxy reads no chunks
    with through_a_proxy(s3_server, monkeypatch, lambda _, forward: forward(), tls):
        check_writing_and_reading(open_api, s3)


@pytest.mark.slow
def test_tables_that_are_open_take_renewed_credentials(
    s3, s3_server, open_api, mock, tmp_path, monkeypatch, profile
):
    monkeypatch.setattr("cluster.store.aws.CREDENTIAL_SECONDS", 0)
    valid = []

    def issue(key):
        expiry = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()  # so soon that botocore always renews
        valid[:] = [
            {"AccessKeyId": key, "SecretAccessKey": "s", "Token": f"{key}-token", "Expiration": expiry}
        ]

    def check(request, forward):
        given = signer(request)[0], request.headers["x-amz-security-token"]
        return (
            forward() if given == (valid[0]["AccessKeyId"], valid[0]["Token"]) else error(400, "ExpiredToken")
        )

    issue("first")
    with (
        stand_in(lambda _: Answer(200, {}, json.dumps(valid[0]).encode())) as container_agent,
        through_a_proxy(s3_server, monkeypatch, check),
    ):
        profile("", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", container_agent)
        bench = made_huge(Bench(tmp_path, open_api, mock, s3, shards=1))
        bench.api.batch("s", *notes(50))
        bench.command("compact")
        assert len(bench.api.ids("s", "apples", mode="vector")) == 10
        issue("second")
        bench.api.batch("s", memory("later", "quinces"))
        assert bench.api.ids("s", "quinces", mode="hybrid")[0] == "later"


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables",
    [
        {"SERVER_SIDE_ENCRYPTION": "AES256"},
        {
            "SERVER_SIDE_ENCRYPTION": "aws:kms",
            "SSE_KMS_KEY_ID": "alias/ours",
            "SSE_BUCKET_KEY_ENABLED": "true",
        },
        {
            "SERVER_SIDE_ENCRYPTION": "sse-c",
            "SSE_CUSTOMER_KEY_BASE64": base64.b64encode(bytes(range(32))).decode(),
        },
    ],
    ids=["s3", "kms", "customer"],
)
def test_both_send_the_same_encryption_headers(s3, s3_server, open_api, monkeypatch, variables):
    seen = {True: set(), False: set()}

    def note(request, forward):
        if "?" not in request.path and request.path != f"/{BUCKET}" and request.command != "DELETE":
            headers = frozenset(
                (name.lower(), value) for name, value in request.headers.items() if SSE in name.lower()
            )
            seen[request.headers["User-Agent"].startswith("Botocore")].add(
                (request.command == "PUT", headers)
            )
        return forward()

    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    with through_a_proxy(s3_server, monkeypatch, note):
        check_writing_and_reading(open_api, s3)
    assert seen[True] == seen[False]
    assert dict(seen[True])[True]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a%20b", "a#b?c", "a b+数据"])
def test_a_prefix_is_plain_text(s3, s3_server, open_api, mock, tmp_path, name):
    root = s3.removeprefix(f"s3://{BUCKET}/")
    rows = "\n".join(json.dumps({"id": id_, "text": "apples"}) for id_ in "ab")
    s3_server.client.put_object(Bucket=BUCKET, Key=f"{root}/{name}/in/{name}.jsonl", Body=rows)
    bench = Bench(tmp_path, open_api, mock, f"{s3}/{name}/store", shards=1)
    for scope, source in (("folder", f"{s3}/{name}/in"), ("file", f"{s3}/{name}/in/{name}.jsonl")):
        bench.command("ingest", source, "--scope", scope)
    bench.command("erase", "--scope", "folder", "--yes")
    assert bench.server().ids("file", "apples") == ["a", "b"]
    listed = s3_server.client.list_objects_v2(Bucket=BUCKET, Prefix=root)["Contents"]
    assert {file["Key"].split("/")[1] for file in listed} == {name}


def test_a_folder_behind_a_link_and_two_dots_is_one_place(open_api, tmp_path):
    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far/away")
    check_writing_and_reading(open_api, tmp_path / "link/../store")
    assert not (tmp_path / "store").exists()


def test_a_private_clusters_home_keeps_the_sso_login(tmp_path, monkeypatch):
    def portal(request):
        assert request.headers["x-amz-sso_bearer_token"] == "logged-in"
        role = {
            "accessKeyId": "from-sso",
            "secretAccessKey": "s",
            "sessionToken": "t",
            "expiration": 4 * 10**12,
        }
        return Answer(200, {}, json.dumps({"roleCredentials": role}).encode())

    (cache := tmp_path / "user/.aws/sso/cache").mkdir(parents=True)
    login = {"accessToken": "logged-in", "expiresAt": "2100-01-01T00:00:00Z"}
    (cache / f"{hashlib.sha1(b'ours').hexdigest()}.json").write_text(json.dumps(login))
    (tmp_path / "user/.aws/config").write_text(
        "[default]\nsso_session = ours\nsso_account_id = 1\nsso_role_name = role\n"
        "[sso-session ours]\nsso_region = us-east-1\nsso_start_url = https://sso.invalid/start\n"
    )
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (node := tmp_path / "node").mkdir()
    program = "import botocore.session; print(botocore.session.get_session().get_credentials().access_key)"
    with stand_in(portal) as url:
        variables = environment.private_home(node) | {
            "AWS_ENDPOINT_URL": url,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        done = subprocess.run(
            [sys.executable, "-c", program], env=os.environ | variables, capture_output=True, text=True
        )
    assert done.stdout == "from-sso\n", done.stderr
