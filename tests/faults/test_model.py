"""Each of the model's checks can fail: it passes on the product, and objects when something is broken on purpose."""

import re

import httpx
import pytest
from click.testing import CliRunner

from cluster.store import Store, table
from cluster.tables.keys import Keyring
from schemas.api.keys import CreateKey
from scopefuse.cli import main
from tests.faults.clients import Choices
from tests.faults.model import Model
from tests.faults.site import wait_until
from tests.mock_models import mock_models


@pytest.fixture
def open_model(open_api):
    """Of that many replicas, which ask for keys."""

    def open_(replicas=1):
        apis = [open_api(mock.embedder(), shards=1, auth=True) for _ in range(replicas)]
        token = Keyring(apis[0].engine.store).create(CreateKey(admin=True)).token
        for api in apis:
            api.http.headers["Authorization"] = f"Bearer {token}"
        return Model(apis, seed=0)

    with mock_models() as mock:
        yield open_


def run_until(model, holds, writers=1, tenants=2):
    with model.running(writers, tenants):
        wait_until(holds, "the clients had done enough", seconds=120, pause=0.02)


def kinds(violations):
    return {violation.partition(":")[0] for violation in violations}


@pytest.mark.parametrize("is_fenced", [True, False])
def test_the_model_notices_a_missing_fence(open_model, monkeypatch, is_fenced):
    monkeypatch.setattr("cluster.store.folder.TURN_SECONDS", 0)
    if not is_fenced:
        monkeypatch.setattr(table, "_fence", lambda schema: None)
    model = open_model(replicas=2)
    run_until(model, lambda: model.counts["writes"] >= 150, writers=8, tenants=2 * is_fenced)
    model.check_store(model.apis[0].engine.store, model.now(), None)
    assert (model.violations == []) == is_fenced, model.violations[:5]


def ignores_erasures(send):
    return lambda method, url, **more: (
        httpx.Response(204) if method == "DELETE" and "/artifacts/" in url else send(method, url, **more)
    )


def ignores_revocations(send):
    return lambda method, url, **more: (
        httpx.Response(204) if method == "DELETE" and "/keys/" in url else send(method, url, **more)
    )


def erases_too_much(send):
    def request(method, url, **more):
        if method == "DELETE" and "/artifacts/" in url:
            for other in "abcd":
                send(method, url[:-1] + other, **more)
        return send(method, url, **more)

    return request


def searches_a_neighbour(send):
    return lambda method, url, **more: send(
        method, re.sub(r"tenant\ds\d(?=.*/search)", "tenant0s0", url), **more
    )


def takes_any_key_for_an_admins(send):
    return lambda method, url, **more: send(method, url, **more | {"headers": None})


def keeps_a_records_first_text(send):
    first = {}

    def request(method, url, **more):
        if not url.endswith("/search") or not (response := send(method, url, **more)).is_success:
            return send(method, url, **more)
        results = [first.setdefault((url, own["artifact_id"]), own) for own in response.json()["results"]]
        return httpx.Response(200, json={"results": results})

    return request


def numbers_every_revision_one(send):
    def request(method, url, **more):
        response = send(method, url, **more)
        if "tenant" in url and url.endswith("/batch"):
            return httpx.Response(200, json={"artifacts": [{"revision": 1}]})
        return response

    return request


@pytest.mark.parametrize(
    ("breakage", "expected"),
    [
        (ignores_erasures, {"erased and returned"}),
        (ignores_revocations, {"a key returned"}),
        (erases_too_much, {"lost"}),
        (searches_a_neighbour, {"another tenant's"}),
        (takes_any_key_for_an_admins, {"another tenant's"}),
        (keeps_a_records_first_text, {"stale", "stale or halved"}),
        (numbers_every_revision_one, {"misnumbered"}),
    ],
)
def test_the_clients_notice_a_server_that(open_model, monkeypatch, breakage, expected):
    model = open_model()
    http = model.apis[0].http
    monkeypatch.setattr(http, "request", breakage(http.request))
    run_until(model, lambda: expected <= kinds(model.violations))
    assert expected <= kinds(model.violations)


def test_the_model_notices_a_restore_that_revives_or_loses(open_model, open_api, tmp_path):
    def scopefuse(*arguments):
        done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output

    def found_in(name, written_by):
        model.violations.clear()
        model.check_store(Store(str(tmp_path / name)), written_by, model.now())
        model.check_keys(open_api(data=tmp_path / name, auth=True), model.now())
        return kinds(model.violations)

    model, file = open_model(), tmp_path / "export.jsonl"
    choices = Choices(0, model.apis)
    scopes = model.tenants.before_export(choices)
    model.pairs.write(0, choices)
    scopefuse("export", "--all", "--out", file, "--data", tmp_path / "store")
    exported = model.now()
    model.tenants.after_export(scopes, choices)
    model.pairs.write(0, choices)
    scopefuse("restore", file, "--data", tmp_path / "told", "--erasures-from", tmp_path / "store")
    scopefuse("restore", file, "--data", tmp_path / "untold")

    assert model.violations == []
    assert found_in("told", exported) == set()
    assert found_in("untold", exported) == {"erased and returned", "a key returned"}
    assert found_in("told", model.now()) == {"lost", "lost or duplicated"}
