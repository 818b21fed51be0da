"""The files in infra/ agree with the code that they deploy."""

import json
import pkgutil
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest
import yaml

from cluster.ray_runtime.internals import SETUP_HOOK_VARIABLE
from schemas.settings.root import Settings
from scopefuse.cli import main
from scopefuse.deploy import prepare_worker
from serve_app.routes import ROUTERS
from serve_app.telemetry.metrics import METRICS, PREFIX

ROOT = Path(__file__).parents[2]
SUFFIXES = {"counter": ["_total"], "histogram": ["_bucket", "_count", "_sum"], "gauge": [""]}
VALIDATE_SERVE_CONFIG = """
import json, pkgutil, sys
from ray.serve.schema import ServeApplicationSchema, ServeDeploySchema

config = json.load(sys.stdin)
[application] = ServeDeploySchema.model_validate(config).applications
assert callable(pkgutil.resolve_name(application.import_path))
# Serve ignores the fields that it does not know.
assert config.keys() <= ServeDeploySchema.model_fields.keys()
assert config["applications"][0].keys() <= ServeApplicationSchema.model_fields.keys()
"""


def text(name):
    return (ROOT / "infra" / name).read_text()


def load(name):
    return yaml.safe_load(text(name))


SERVICE = load("kuberay/rayservice.yaml")["spec"]
SERVE_CONFIG = yaml.safe_load(SERVICE["serveConfigV2"])
ARGS = SERVE_CONFIG["applications"][0]["args"]
JOB = load("kuberay/rayjob.yaml")["spec"]
COMPOSE = load("compose.yaml")["services"]
IMAGE_COMMAND = json.loads(re.search(r"^CMD (.*)", text("Dockerfile"), re.MULTILINE)[1])
RULES = [rule for group in load("prometheus/alerts.yaml")["groups"] for rule in group["rules"]]
PANELS = json.loads(text("grafana/dashboard.json"))["panels"]
ALERT_QUERIES = " ".join(rule["expr"] for rule in RULES)
PANEL_QUERIES = " ".join(target["expr"] for panel in PANELS for target in panel["targets"])


def parsed(words):
    program, name, *arguments = words
    assert program == main.name
    return main.commands[name].make_context(name, arguments, parent=click.Context(main)).params


def test_ray_accepts_the_serve_config():
    # Ray reads its flags when imported, which other tests must be the first to do.
    command = [sys.executable, "-c", VALIDATE_SERVE_CONFIG]
    done = subprocess.run(command, input=json.dumps(SERVE_CONFIG), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_applications_args_are_settings_that_ask_for_keys():
    assert Settings.model_validate(ARGS).auth


def test_every_deployment_reserves_a_processor_and_the_head_has_none():
    assert SERVICE["rayClusterConfig"]["headGroupSpec"]["rayStartParams"]["num-cpus"] == "0"
    replicas = Settings.model_validate(ARGS).replicas
    assert all(own.cpus for own in (replicas.fusion, replicas.lexical, replicas.vector, replicas.keeper))


def test_the_serve_config_names_the_hook_as_ray_reads_it():
    variables = SERVE_CONFIG["controller_options"]["runtime_env"]["env_vars"]
    assert pkgutil.resolve_name(variables[SETUP_HOOK_VARIABLE]) is prepare_worker


def test_the_workers_hold_the_most_replicas():
    [workers] = SERVICE["rayClusterConfig"]["workerGroupSpecs"]
    cpus = int(workers["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"])
    wanted = sum((own.get("max") or own["count"]) * own["cpus"] for own in ARGS["replicas"].values())
    assert wanted <= cpus * workers["maxReplicas"]


@pytest.mark.parametrize(
    "cluster", [SERVICE["rayClusterConfig"], JOB["rayClusterSpec"]], ids=["service", "job"]
)
def test_a_cluster_has_the_pinned_ray_a_token_and_no_usage_reports(cluster):
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()
    assert cluster["authOptions"] == {"mode": "token"}
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        [container] = group["template"]["spec"]["containers"]
        assert {"name": "RAY_USAGE_STATS_ENABLED", "value": "0"} in container["env"]


def test_the_job_parses_and_works_on_the_services_store():
    assert parsed(shlex.split(JOB["entrypoint"]))["data"] == ARGS["data"]


@pytest.mark.parametrize(
    "command", [IMAGE_COMMAND, COMPOSE["scopefuse"].get("command", IMAGE_COMMAND)], ids=["image", "compose"]
)
def test_a_container_serves_with_keys(command):
    flags = parsed(command)
    assert (flags["host"], flags["auth"]) == ("0.0.0.0", True)


def test_the_build_context_holds_every_package():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    sent = text("Dockerfile.dockerignore").splitlines()
    assert {f"!{name.rstrip('*')}" for name in packages["find"]["include"]} <= set(sent)


def test_compose_publishes_on_loopback_and_has_no_default_secrets():
    for service in COMPOSE.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            assert service["environment"][name].startswith(f"${{{name}:?")


def test_the_bucket_step_is_python():
    compile(COMPOSE["bucket"]["command"][-1], "bucket", "exec")


@pytest.mark.parametrize("queries", [ALERT_QUERIES, PANEL_QUERIES], ids=["alerts", "dashboard"])
def test_queries_name_only_real_metrics_and_operations(queries):
    series = {PREFIX + name + suffix for name, (kind, _) in METRICS.items() for suffix in SUFFIXES[kind]}
    assert set() < set(re.findall(rf"{PREFIX}\w+", queries)) <= series
    operations = {route.name for router in ROUTERS for route in router.routes}
    named = {name for names in re.findall(r'operation[=!~]+"(.*?)"', queries) for name in names.split("|")}
    assert set() < named <= operations
