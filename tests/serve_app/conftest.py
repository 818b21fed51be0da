import psutil
import pytest

from tests.support import served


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
