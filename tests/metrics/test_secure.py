"""Secured `/metrics`, with real tokens and the real API server's verdicts."""

import ssl
from pathlib import Path

import aiohttp
import pytest
import trustme
import yaml

from controller import Manager, SecureMetrics
from controller._serving import reviews as _reviews
from controller.errors import ConfigError, StartupError
from moorage import manifests, wiring
from moorage._preflight import preflight
from moorage.settings import Settings, load
from tests.metrics.queries import CONFIG
from tests.runtime.programs import fetch, free_port


def token_of(connection):
    return yaml.safe_load(Path(connection.kubeconfig).read_text())["users"][0]["user"]["token"]


def build(sandbox, folder):
    text = sandbox.kubectl("kustomize", str(CONFIG / folder)).stdout
    return {each["kind"]: each for each in yaml.safe_load_all(text)}


@pytest.fixture(scope="module")
def reader(sandbox, account):
    """The token of the account that config/ ships, once its ServiceMonitor has been checked."""
    built = build(sandbox, "prometheus")
    [endpoint] = built["ServiceMonitor"]["spec"]["endpoints"]
    assert endpoint["scheme"] == "https"
    assert endpoint["authorization"]["credentials"]["name"] == built["Secret"]["metadata"]["name"]
    sandbox.kubectl("apply", "-f", str(CONFIG / "prometheus/reader.yaml"))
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
    with pytest.raises(ConfigError, match="no effect with metricsSecure: false"):
        load(environ={"MOORAGE_METRICS_CERT_PATH": "certs", "MOORAGE_METRICS_SECURE": "false"})
    with pytest.raises(SystemExit, match="add --metrics-secure"):
        Manager("m").main(["manifests", "--metrics-cert-path=certs"])


@pytest.mark.parametrize("secure", ["true", "false"])
def test_roles_allow_reviews_only_if_they_are_needed(secure, capsys):
    Manager("m").main(["manifests", f"--metrics-secure={secure}"])
    printed = capsys.readouterr().out
    granted = str(manifests.rbac(load(environ={"MOORAGE_METRICS_SECURE": secure})))
    for resource in ("tokenreviews", "subjectaccessreviews"):
        assert (resource in printed) == (resource in granted) == (secure == "true")


@pytest.mark.parametrize(
    ("given", "in_a_pod", "elsewhere"),
    [
        ({}, True, False),
        ({"metricsBindAddress": "0.0.0.0:8080"}, True, True),
        ({"metricsBindAddress": "[::]:8080"}, True, True),
        ({"metricsBindAddress": "10.0.0.1:8080"}, True, True),
        ({"metricsBindAddress": "localhost.example:8080"}, True, True),
        ({"metricsBindAddress": "127.0.0.2:8080"}, False, False),
        ({"metricsBindAddress": "[::1]:8080"}, False, False),
        ({"metricsBindAddress": "localhost:8080"}, False, False),
        ({"metricsBindAddress": "0", "metricsSecure": True}, False, False),
        ({"metricsBindAddress": "0.0.0.0:8080", "metricsSecure": False}, False, False),
        ({"metricsBindAddress": "127.0.0.1:8080", "metricsSecure": True}, True, True),
        ({"metricsCertPath": "certs"}, True, True),
    ],
)
def test_metrics_are_private_wherever_another_machine_could_read_them(given, in_a_pod, elsewhere):
    settings = Settings.model_validate(given)
    assert settings.secures_metrics(in_pod=True) is in_a_pod
    assert settings.secures_metrics(in_pod=False) is elsewhere
    assert ("tokenreviews" in str(manifests.rbac(settings))) is in_a_pod


async def test_on_loopback_they_stay_plain(sandbox, account):
    port = free_port()
    manager = wiring.build(Settings(), connection=account, metrics_address=f":{port}")
    async with manager.running():
        status, text = await fetch(port, "/metrics")
    assert (status, "moorage_informer_up" in text) == (200, True)


async def test_a_role_with_no_reviews_stops_a_private_manager_with_both_fixes(sandbox, reader):
    powerless = sandbox.service_account("moorage-system", "moorage-metrics-reader")
    with pytest.raises(StartupError, match=r"(?s)moorage manifests.*--metrics-secure=false"):
        await preflight(Settings(metrics_bind_address="0.0.0.0:8080"), powerless)
    with pytest.raises(StartupError) as on_loopback:
        await preflight(Settings(), powerless)
    assert "metrics" not in str(on_loopback.value).replace("metrics-reader", "")


def test_the_monitor_for_plain_metrics_has_no_token(sandbox):
    built = build(sandbox, "prometheus-plain")
    assert set(built) == {"ServiceMonitor", "PrometheusRule"}
    [endpoint] = built["ServiceMonitor"]["spec"]["endpoints"]
    assert set(endpoint) == {"port", "path", "interval"}
