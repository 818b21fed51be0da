import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from cluster.ray_runtime import environment, private_node, ray_cluster, require_free_port
from cluster.ray_runtime.connection import StartupError
from cluster.ray_runtime.serve_run import startup_error
from cluster.ray_runtime.signals import sigterm_unwinds, uninterrupted
from schemas.errors import SetupError


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture
def node_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / ("deep" * 30)))
    folder = private_node.make_folder()
    yield folder
    shutil.rmtree(folder)


def test_a_busy_port_is_refused(listener):
    with pytest.raises(SetupError, match="already in use"):
        require_free_port(*listener.getsockname())


def test_a_port_with_only_closed_connections_is_free(listener):
    address = listener.getsockname()
    with socket.create_connection(address):
        listener.accept()[0].close()  # the side that closes first is left in TIME_WAIT
    listener.close()
    assert require_free_port(*address) is None


@pytest.mark.parametrize("port", [-1, 0, 65536])
def test_an_impossible_port_is_refused(port):
    with pytest.raises(SetupError, match="between 1 and 65535"):
        require_free_port("127.0.0.1", port)


def test_an_unreachable_cluster_fails_in_one_line_and_restores_the_environment():
    before = dict(os.environ)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with (
            pytest.raises(SetupError, match=rf"\Acannot connect to Ray at {address} .*\Z"),
            ray_cluster(address),
        ):
            pass
    assert os.environ == before


@pytest.mark.parametrize("address", ["local", "", "127.0.0.1:port"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(SetupError, match="check --address"), ray_cluster(address):
        pass


def test_importing_the_launcher_does_not_import_ray():
    script = "import sys, cluster.ray_runtime; print('ray' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[3], text=True)
    assert output == "False\n"


def test_a_private_cluster_ignores_the_users_cluster_and_keeps_its_token_on(monkeypatch, tmp_path):
    theirs = {"RAY_ADDRESS": "theirs", "RAY_AUTH_MODE": "disabled", "RAY_AUTH_TOKEN": "theirs"}
    for name, value in theirs.items():
        monkeypatch.setenv(name, value)
    with environment.applied(environment.private_cluster(tmp_path)):
        assert [os.environ.get(name) for name in theirs] == [None, "token", None]
    assert {name: os.environ[name] for name in theirs} == theirs


def test_a_new_home_leaves_the_model_cache_where_it_was(monkeypatch, tmp_path):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert environment.private_home(tmp_path)["XDG_CACHE_HOME"] == str(Path.home() / ".cache")


def test_the_node_folder_is_private_and_leaves_room_for_socket_paths(node_folder):
    longest_socket = node_folder / "ray/session_2030-01-01_00-00-00_000000_4194304/sockets/plasma_store"
    assert len(str(longest_socket)) <= 103
    assert stat.S_IMODE(node_folder.stat().st_mode) == 0o700


def test_stopping_a_node_spares_other_processes(node_folder):
    command = [sys.executable, "-c", "print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([*command, node_folder], **pipes) as ours,
        subprocess.Popen(command, **pipes) as other,
    ):
        ours.stdout.readline()
        private_node.stop(node_folder)
        assert ours.poll() is not None
        assert other.poll() is None
        other.communicate(b"\n")


def test_sigterm_unwinds_except_during_cleanup():
    with sigterm_unwinds():
        with uninterrupted():
            signal.raise_signal(signal.SIGTERM)
        with pytest.raises(SystemExit):
            signal.raise_signal(signal.SIGTERM)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_replicas_setup_error_is_passed_on_as_it_was_raised():
    error = startup_error(
        "Deploying failed:\nRuntimeError: Traceback\n  x\nschemas.errors.SetupError: no model\n"
    )
    assert (type(error), str(error)) == (SetupError, "no model")


@pytest.mark.parametrize("report", ["\x1b[36mray::Replica\x1b[39m\nKeyError: 'shard'", "no\n'shard' here"])
def test_other_start_up_failures_become_one_line(report):
    error = startup_error(report)
    assert isinstance(error, StartupError)
    assert "'shard'" in str(error)
    assert "\n" not in str(error)
