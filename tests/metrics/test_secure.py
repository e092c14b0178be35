"""Secured `/metrics`, with real tokens and the real API server's verdicts."""

import os
import ssl
from pathlib import Path

import aiohttp
import pytest
import trustme
import yaml

from controller import Manager, SecureMetrics
from controller._serving import reviews as _reviews
from controller.errors import ConfigError
from moorage import wiring
from moorage.settings import load
from tests.metrics.queries import CONFIG
from tests.runtime.programs import free_port


def token_of(connection):
    return yaml.safe_load(Path(connection.kubeconfig).read_text())["users"][0]["user"]["token"]


@pytest.fixture(scope="module")
def reader(sandbox, account, tmp_path_factory):
    """The token of the account that config/ ships, once its ServiceMonitor has been checked."""
    overlay = tmp_path_factory.mktemp("overlay")
    base = os.path.relpath(CONFIG / "prometheus", overlay)
    text = yaml.safe_dump({"resources": [base], "components": [f"{base}/secure"]})
    (overlay / "kustomization.yaml").write_text(text)
    built = {
        o["kind"]: o for o in yaml.safe_load_all(sandbox.kubectl("kustomize", str(overlay)).stdout)
    }
    [endpoint] = built["ServiceMonitor"]["spec"]["endpoints"]
    assert endpoint["scheme"] == "https"
    assert endpoint["authorization"]["credentials"]["name"] == built["Secret"]["metadata"]["name"]
    sandbox.kubectl("apply", "-f", str(CONFIG / "prometheus/secure/reader.yaml"))
    return token_of(sandbox.service_account("moorage-system", "moorage-metrics-reader"))


def secured(connection, secure):
    port = free_port()
    manager = Manager(
        "m", connection=connection, metrics_address=f"127.0.0.1:{port}", secure_metrics=secure
    )

    async def scrape(token=None, authority=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        tls = (
            ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
            if authority
            else False
        )
        url = f"https://127.0.0.1:{port}/metrics"
        async with (
            aiohttp.ClientSession() as http,
            http.get(url, headers=headers, ssl=tls) as reply,
        ):
            assert ("rest_client_requests_total" in await reply.text()) == (reply.status == 200)
            return reply.status

    return manager, scrape


def reviews_by(manager):
    samples = (s for family in manager.registry.collect() for s in family.samples)
    return sum(
        s.value
        for s in samples
        if s.name == "rest_client_requests_total" and s.labels["method"] == "POST"
    )


async def test_only_a_reader_gets_metrics_and_few_answers_are_remembered(
    sandbox, account, reader, monkeypatch
):
    monkeypatch.setattr(_reviews, "_ANSWERS_KEPT", 4)
    manager, scrape = secured(sandbox.connection, SecureMetrics())
    async with manager.running():
        assert [await scrape(), await scrape("unknown"), await scrape("é")] == [401] * 3
        assert await scrape(token_of(account)) == 403
        assert await scrape(reader) == 200
        before = reviews_by(manager)
        assert [await scrape(reader), await scrape(token_of(account))] == [200, 403]
        assert reviews_by(manager) == before
        assert await scrape("unknown") == 401
        assert reviews_by(manager) == before + 1


async def test_a_lapsed_answer_is_asked_for_again(sandbox, reader, monkeypatch):
    monkeypatch.setattr(_reviews, "_ALLOWED_TTL", 0)
    manager, scrape = secured(sandbox.connection, SecureMetrics())
    async with manager.running():
        assert [await scrape(reader), await scrape(reader)] == [200, 200]
        assert reviews_by(manager) == 3  # one of the token, and two of access


async def test_a_manager_that_may_not_review_serves_no_one(sandbox, reader):
    powerless = sandbox.service_account("moorage-system", "moorage-metrics-reader")
    manager, scrape = secured(powerless, SecureMetrics())
    async with manager.running():
        assert await scrape(reader) == 500


@pytest.mark.parametrize("anyio_backend", [("asyncio", {"use_uvloop": True})], ids=["uvloop"])
async def test_a_renewed_certificate_is_served_once_its_key_is_there(
    sandbox, tmp_path, anyio_backend
):
    old, new = trustme.CA(), trustme.CA()
    first, second = old.issue_cert("127.0.0.1"), new.issue_cert("127.0.0.1")
    first.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    first.private_key_pem.write_to_path(tmp_path / "tls.key")
    manager, scrape = secured(sandbox.connection, SecureMetrics(tmp_path))
    async with manager.running():
        second.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
        assert await scrape(authority=old) == 401
        second.private_key_pem.write_to_path(tmp_path / "tls.key")
        assert await scrape(authority=new) == 401


async def test_a_missing_certificate_stops_the_start(sandbox, tmp_path):
    flags = {"metricsSecure": ("-", "true"), "metricsCertPath": ("-", str(tmp_path))}
    settings = load(environ={"MOORAGE_METRICS_CERT_NAME": "my.crt"}, flags=flags)
    manager = wiring.build(settings, connection=sandbox.connection, metrics_address="127.0.0.1:0")
    with pytest.raises(ConfigError, match=r"cannot load the certificate .*my\.crt.*No such file"):
        await manager.run()


def test_a_certificate_without_https_is_refused():
    with pytest.raises(ConfigError, match="set metricsSecure"):
        load(environ={"MOORAGE_METRICS_CERT_PATH": "certs"})
    with pytest.raises(SystemExit, match="add --metrics-secure"):
        Manager("m").main(["manifests", "--metrics-cert-path=certs"])


@pytest.mark.parametrize("secure", ["true", "false"])
def test_roles_allow_reviews_only_if_they_are_needed(secure, capsys):
    Manager("m").main(["manifests", f"--metrics-secure={secure}"])
    printed = capsys.readouterr().out
    granted = str(wiring.permissions(load(environ={"MOORAGE_METRICS_SECURE": secure})))
    for resource in ("tokenreviews", "subjectaccessreviews"):
        assert (resource in printed) == (resource in granted) == (secure == "true")
