"""Running the Serve application for the length of a `with` block."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

from cluster.ray_runtime import environment, internals
from cluster.ray_runtime.connection import StartupError
from cluster.ray_runtime.direct_ingress import drain
from cluster.ray_runtime.liveness import ClusterLost, require_cluster
from cluster.ray_runtime.ports import is_loopback, require_free_port, wait_until_listening
from cluster.ray_runtime.signals import uninterrupted
from schemas.errors import SetupError

if TYPE_CHECKING:
    from ray.serve import Application

logger = logging.getLogger(__name__)

APP_NAME = "scopefuse"
SOLE_REPLICA_HOOK = "cluster.ray_runtime.direct_ingress.prepare_worker"
LOGGING = {"enable_access_log": False, "log_level": "WARNING"}
POLL_SECONDS = 0.1
DRAIN_SECONDS = 5
DELETE_SECONDS = 5
WATCH_SECONDS = 1
# Counted in polls, so that a pause of this process is not held against the controller.
SILENT_POLLS_TO_NOTE, SILENT_POLLS_TO_END = 15, 90


@contextmanager
def serving(app: "Application", host: str, port: int, proxy_hook: str | None = None) -> Iterator[None]:
    """Answer on `host:port` from entry to exit. Enter this inside `ray_cluster`.

    `proxy_hook` is the import path of a function that calls `prepare_worker_behind_haproxy`. Without one, the
    cluster must be a private one, and the ingress a sole replica.
    """
    from ray import serve
    from ray.exceptions import RayError
    from ray.serve.exceptions import RayServeException

    is_direct = proxy_hook is None
    variables = environment.without_proxy(port) if is_direct else {}
    variables[internals.SETUP_HOOK_VARIABLE] = proxy_hook or SOLE_REPLICA_HOOK
    starts_serve = not _joins_running_serve(host, port)
    if starts_serve:
        require_free_port(host, port)
    is_running = is_lost = False
    try:
        try:
            with internals.serve_polling_every(POLL_SECONDS):
                if starts_serve:
                    # Another node's loopback is of no use to the caller.
                    nodes = "HeadOnly" if is_loopback(host) else "EveryNode"
                    serve.start(
                        nodes,
                        http_options={"host": host, "port": port},
                        logging_config=LOGGING,
                        controller_options={"runtime_env": {"env_vars": variables}},
                    )
                serve.run(app, name=APP_NAME, logging_config=LOGGING)
        except (RayError, RayServeException, RuntimeError, TimeoutError) as error:
            raise startup_error(_deployment_failure() or str(error)) from error
        is_running = True
        wait_until_listening(host, port)
        yield
    except ClusterLost:
        is_lost = True
        raise
    finally:
        # A private cluster that never served is about to be killed anyway.
        if not is_lost and (is_running or not is_direct):
            with uninterrupted():
                require_cluster()
                with suppress(RayError, RayServeException, KeyError, ValueError):
                    drain(APP_NAME, DRAIN_SECONDS)
                with suppress(RayError, RayServeException):
                    _delete_app(stop_serve_if_unused=starts_serve and not is_direct)


def wait_while_serving() -> NoReturn:
    """Call this inside `serving`. Raises once nothing serves, or nothing would replace a replica."""
    from ray.exceptions import RayError

    controller, silent_polls = internals.serve_controller(), 0
    while True:
        next_poll = time.monotonic() + WATCH_SECONDS
        require_cluster()
        if internals.actor_state(controller) == "DEAD":
            raise ClusterLost("Serve's controller was shut down or has died; run the command again")
        try:
            if not internals.is_deployed(controller, APP_NAME, timeout=WATCH_SECONDS):
                raise SetupError(f"the application {APP_NAME!r} was deleted from the cluster")
            silent_polls = 0
        except RayError:
            silent_polls += 1
        if silent_polls == SILENT_POLLS_TO_NOTE:
            logger.warning("note: Serve's controller does not answer, so no replica would be replaced")
        if silent_polls == SILENT_POLLS_TO_END:
            seconds = silent_polls * WATCH_SECONDS
            raise ClusterLost(f"Serve's controller has not answered for {seconds} s; run the command again")
        # Short sleeps, since a signal that one of Ray's threads takes does not end one.
        while time.monotonic() < next_poll:
            time.sleep(POLL_SECONDS)


def startup_error(report: str) -> SetupError:
    """Reduce Serve's report, which ends in a replica's traceback, to the last exception in it."""
    plain_report = re.sub(r"\x1b\[[0-9;]*m", "", report)
    exceptions = re.findall(r"^(?:\w+\.)*(\w*(?:Error|Exception)): (.+)$", plain_report, re.MULTILINE)
    if not exceptions:
        return StartupError(f"the server did not start ({' '.join(plain_report.split())[:300]})")
    kind, message = exceptions[-1]
    if kind == SetupError.__name__:
        return SetupError(message)
    return StartupError(f"the server did not start ({kind}: {message})")


def _deployment_failure() -> str | None:
    """The error of `serve.run` only names the deployment that failed; its status says why."""
    from ray import serve

    with suppress(Exception):  # whatever stopped the start may stop this too
        for deployment in serve.status().applications[APP_NAME].deployments.values():
            if deployment.status == "DEPLOY_FAILED":
                return deployment.message
    return None


def _joins_running_serve(host: str, port: int) -> bool:
    # Moving Serve's proxy would mean restarting it under other people's applications.
    if (running := internals.serve_address()) and running != (host, port):
        raise SetupError(
            f"Serve already listens on {running[0]}:{running[1]} in this cluster; "
            f"use --host {running[0]} --port {running[1]}, or another cluster"
        )
    return running is not None


def _delete_app(*, stop_serve_if_unused: bool) -> None:
    from ray import serve

    internals.begin_deleting(APP_NAME)
    deadline = time.monotonic() + DELETE_SECONDS
    while APP_NAME in serve.status().applications and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    # A proxy left behind would keep the port.
    if stop_serve_if_unused and serve.status().applications.keys() <= {APP_NAME}:
        serve.shutdown()
