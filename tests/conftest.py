import os
import uuid
from contextlib import ExitStack, closing

import psutil
import pytest
from hypothesis import settings

from cluster.models.embedders import load_embedder
from retrieval.kernels import load_kernels
from tests.failpoints import Failpoints
from tests.mock_models import mock_models
from tests.seaweed import BUCKET, seaweed

pytest.register_assert_rewrite("tests.support")
from tests.jobs.support import Bench  # noqa: E402
from tests.support import api_without_ray, served  # noqa: E402

LONGEST_GROUPS = "cluster", "test_machine", "test_examples", "test_cases", "test_openapi"

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

for name in [name for name in os.environ if name.startswith("SCOPEFUSE_")]:
    del os.environ[name]
os.environ |= {"HAYSTACK_TELEMETRY_ENABLED": "False", "LANGSMITH_TRACING": "false"}
load_kernels()  # as a server does


@pytest.fixture(scope="session")
def minilm():
    return load_embedder("minilm")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The URI of an empty place on a real S3 server."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def open_api(tmp_path):
    """Opens the test's store once more, as another replica would."""
    with ExitStack() as stack:

        def open_(*embedders, data=tmp_path / "store", **settings):
            return stack.enter_context(api_without_ray(data, embedders, **settings))

        yield open_


@pytest.fixture
def api(open_api):
    return open_api()


@pytest.fixture
def hybrid_api(open_api, minilm):
    return open_api(minilm)


@pytest.fixture
def failpoints():
    with closing(Failpoints()) as failpoints:
        yield failpoints


@pytest.fixture
def mock():
    with mock_models() as server:
        yield server


@pytest.fixture
def bench(tmp_path, open_api, mock):
    return Bench(tmp_path, open_api, mock)


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def anywhere(request, tmp_path, open_api, mock):
    """A bench on each kind of store."""
    return Bench(tmp_path, open_api, mock, request.getfixturevalue("s3") if request.param == "s3" else None)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A working folder whose own modules must not shadow ours."""
    folder = tmp_path_factory.mktemp("cluster")
    for name in ("schemas", "jobs", "cluster"):
        (folder / f"{name}.py").write_text("raise RuntimeError('the wrong module was imported')")
    return folder


@pytest.fixture(scope="session")
def server(folder):
    """One real cluster for all tests, since it is slow to start. It must end cleanly and leave no process."""
    with served(folder / "store", cwd=folder) as (process, api):
        yield process, api
        family = psutil.Process(process.pid).children(recursive=True)
    assert process.returncode == 0
    _, alive = psutil.wait_procs(family, timeout=10)
    assert [member.cmdline() for member in alive if member.status() != psutil.STATUS_ZOMBIE] == []


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A file's tests stay in one process for their fixtures' sake, and so do all that share the cluster."""
    groups = {item: "cluster" if "server" in item.fixturenames else item.path.stem for item in items}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
    if hasattr(config, "workerinput"):
        items.sort(
            key=lambda item: groups[item] not in LONGEST_GROUPS
        )  # or one would run on alone at the end
