import asyncio
import base64
import json
import os
import pty
import sys
import tempfile
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import trustme
from aiohttp import web
from structlog.testing import capture_logs

from controller._http import credentials, exec_plugin
from controller.errors import ConfigError, Forbidden, TransportError, Unauthorized
from tests.runtime.http_peers import (
    inline,
    network_fixture,  # noqa: F401
    server_tls,
    status,
    until,
)

VERSION = "client.authentication.k8s.io/v1"
UNUSED = "https://api.invalid"  # loading credentials contacts no server


class Plugin:
    """A credential plugin that notes each run, then does what the test last said."""

    def __init__(self, directory):
        self._script, self._log = directory / "plugin.sh", directory / "runs"
        self._log.touch()

    def user(self, **options):
        args = [str(self._script)]
        return {"exec": {"apiVersion": VERSION, "command": "sh", "args": args, **options}}

    def does(self, script):
        note = f'printf "%s %s\\n" $$ "$KUBERNETES_EXEC_INFO" >> "{self._log}"'
        self._script.write_text(f"{note}\n{script}\n")

    def grants(self, *, first="", **grant):
        reply = json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": grant})
        self.does(f"{first}\ncat <<END\n{reply}\nEND")

    @property
    def runs(self):
        lines = (line.split(" ", 1) for line in self._log.read_text().splitlines())
        return [SimpleNamespace(pid=int(pid), info=json.loads(info)) for pid, info in lines]


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)


@pytest.fixture
def always_due(monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_INTERVAL", 0)


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


def trusting(authority):
    return {"certificate-authority-data": inline(authority.cert_pem)}


def accepting(token):
    async def handler(request):
        known = request.headers.get("Authorization") == f"Bearer {token}"
        return web.Response(body=b"ok") if known else status(401, "Unauthorized")

    return handler


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({}, None),
        ({"token": "abc\n"}, "Bearer abc"),
        ({"username": "me", "password": "pw"}, "Basic bWU6cHc="),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "a.b.c"}}}, "Bearer a.b.c"),
        ({"token": "abc", "exec": {"apiVersion": VERSION, "command": "false"}}, "Bearer abc"),
    ],
)
async def test_each_kind_of_user_sends_its_header(network, user, header):
    peer = await network.serve_https()
    await (await network.connect(peer.url, user=user)).request("GET", "/")
    assert peer.seen("Authorization") == [header]


@pytest.mark.parametrize(
    "user",
    [
        {"token": "hunter2"},
        {"tokenFile": "token"},
        {"username": "me", "password": "hunter2"},
        {"auth-provider": {"name": "oidc", "config": {"id-token": "hunter2"}}},
        "plugin",
    ],
)
async def test_a_server_without_tls_gets_no_credentials(network, plugin, tmp_path, user):
    peer = await network.serve()
    (tmp_path / "token").write_text("hunter2")
    plugin.grants(token="hunter2")
    with capture_logs() as logs:
        transport = await network.connect(
            peer.url, user=plugin.user() if user == "plugin" else user
        )
        await transport.request("GET", "/")
    assert (peer.seen("Authorization"), plugin.runs) == ([None], [])
    assert ["not sent over plain HTTP" in entry["event"] for entry in logs] == [True]


@pytest.mark.parametrize(("code", "error"), [(401, Unauthorized), (403, Forbidden)])
async def test_a_refusal_without_tls_says_that_the_credentials_were_withheld(network, code, error):
    peer = await network.serve(status(code), status(code))
    transport = await network.connect(peer.url, user={"token": "abc"})
    with pytest.raises(error, match=r"got no credentials.*https://"):
        await transport.request("GET", "/")


async def test_a_token_does_not_import_kubernetes_asyncio(network):
    program = """
import asyncio, sys
from controller import Client, Connection

async def main():
    async with Client(Connection(sys.argv[1])):
        sys.exit("kubernetes_asyncio" in sys.modules)

asyncio.run(main())
"""
    path = network.connection(UNUSED, user={"token": "abc"}).kubeconfig
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", program, path)
    assert await process.wait() == 0


@pytest.mark.parametrize("serve", ["serve", "serve_https"])
async def test_impersonation_is_honoured(network, serve):
    peer = await getattr(network, serve)()
    user = {"as": "jo", "as-uid": 7, "as-groups": ["a", "b"], "as-user-extra": {"x.io/y": ["z"]}}
    await (await network.connect(peer.url, user=user)).request("GET", "/")
    assert [h for h in peer.requests[0].headers.items() if h[0].startswith("Impersonate")] == [
        ("Impersonate-User", "jo"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
        ("Impersonate-Extra-x.io%2Fy", "z"),
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"user": {"tokenFile": "absent"}}, "token file .*absent: No such file"),
        ({"user": {"tokenFile": os.devnull}}, "token file .* is empty"),
        ({"user": {"token": "a\nb"}}, "line break"),
        ({"user": {"as-groups": ["a"]}}, "need a user"),
        ({"user": {"auth-provider": {"name": "gcp"}}}, "'gcp'. Switch to its exec plugin"),
        ({"user": {"client-certificate": "absent"}}, "client-certificate .*absent: No such file"),
        ({"user": {"client-certificate-data": "eA=="}}, "has no key"),
        ({"user": {"client-certificate-data": "eA==", "client-key-data": "eA=="}}, "must be .*PEM"),
        ({"cluster": {"certificate-authority": os.devnull}}, "holds no PEM certificate"),
        (
            {"cluster": {"certificate-authority-data": "eA==", "insecure-skip-tls-verify": True}},
            "contradicts",
        ),
    ],
)
async def test_unusable_credentials_fail_on_entering(network, options, expected):
    with pytest.raises(ConfigError, match=f"context 'main' of .*{expected}"):
        await network.connect(UNUSED, **options)


@pytest.mark.usefixtures("always_due")
async def test_a_token_file_is_reread_and_a_bad_read_keeps_the_last_token(network, tmp_path):
    peer, file = await network.serve_https(), tmp_path / "token"
    file.write_text("one\n")
    transport = await network.connect(peer.url, user={"tokenFile": "token", "token": "stale"})
    with capture_logs() as logs:
        for content in ("one\n", "two\n", ""):
            file.write_text(content)
            await transport.request("GET", "/")
    assert peer.seen("Authorization") == ["Bearer one", "Bearer two", "Bearer two"]
    assert [entry["event"] for entry in logs] == ["Cannot refresh credentials"]


async def test_a_401_rereads_the_token_file_for_streams_too(network, tmp_path):
    peer = await network.serve_https(accepting("two"), accepting("two"))
    (tmp_path / "token").write_text("one")
    transport = await network.connect(peer.url, user={"tokenFile": "token"})
    (tmp_path / "token").write_text("two")
    async with transport.stream("/", params={}, deadline=None, idle=None) as chunks:
        assert [chunk async for chunk in chunks] == [b"ok"]
    assert peer.seen("Authorization") == ["Bearer one", "Bearer two"]


async def test_a_refused_credential_is_retried_once_and_never_blacklisted(network):
    peer = await network.serve_https(status(401), status(401))
    transport = await network.connect(peer.url, user={"token": "abc"})
    with pytest.raises(Unauthorized, match=f"{peer.url} refused the credentials"):
        await transport.request("GET", "/")
    assert await transport.request("GET", "/") == b"ok"
    assert peer.seen("Authorization") == ["Bearer abc"] * 3


@pytest.mark.parametrize("interval", [0, 60])
async def test_concurrent_401s_run_the_plugin_once(network, plugin, monkeypatch, interval):
    monkeypatch.setattr(credentials, "REREAD_INTERVAL", interval)
    peer = await network.serve_https()
    peer.default = accepting("two")
    plugin.grants(token="one")
    transport = await network.connect(peer.url, user=plugin.user())
    plugin.grants(token="two")
    posts = (transport.request("POST", "/", body=b"{}", retry=False) for _ in range(20))
    assert await asyncio.gather(*posts) == [b"ok"] * 20
    assert len(plugin.runs) == 2


@pytest.mark.usefixtures("always_due")
async def test_a_plugin_runs_again_when_its_token_expires_and_no_sooner(
    network, plugin, monkeypatch
):
    peer, expiry = await network.serve_https(), datetime.now(UTC) + timedelta(hours=1)
    plugin.grants(token="one", expirationTimestamp=expiry.isoformat())
    transport = await network.connect(peer.url, user=plugin.user())
    plugin.grants(token="two")
    await transport.request("GET", "/")
    monkeypatch.setattr(credentials, "time", SimpleNamespace(time=expiry.timestamp))
    await transport.request("GET", "/")
    assert peer.seen("Authorization") == ["Bearer one", "Bearer two"]


async def test_a_failed_renewal_is_explained_and_can_recover(network, plugin, capfd):
    peer = await network.serve_https()
    peer.default = accepting("two")
    plugin.grants(token="one")
    transport = await network.connect(peer.url, user=plugin.user())
    plugin.does("echo session over >&2; exit 1")
    with pytest.raises(Unauthorized, match=r"could not be renewed.*status 1.*standard error"):
        await transport.request("GET", "/")
    assert "session over" in capfd.readouterr().err
    plugin.grants(token="two")
    assert await transport.request("GET", "/") == b"ok"


async def test_a_caller_that_gives_up_does_not_abort_the_login(network, plugin, tmp_path):
    peer = await network.serve_https()
    peer.default = accepting("two")
    plugin.grants(token="one")
    transport = await network.connect(peer.url, user=plugin.user())
    plugin.grants(token="two", first=f"until [ -e '{tmp_path}/go' ]; do sleep 0.01; done")
    impatient = asyncio.create_task(transport.request("GET", "/"))
    await until(lambda: len(plugin.runs) == 2)
    impatient.cancel()
    (tmp_path / "go").touch()
    assert await transport.request("GET", "/") == b"ok"
    assert len(plugin.runs) == 2


async def test_a_plugin_gets_its_environment_and_cluster_and_may_be_verbose(network, plugin):
    peer = await network.serve_https()
    plugin.grants(token="$WHO", first="head -c 1000000 /dev/zero >&2")
    user = plugin.user(env=[{"name": "WHO", "value": "jo"}], provideClusterInfo=True)
    cluster = {"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"a": 1}}]}
    await (await network.connect(peer.url, user=user, cluster=cluster)).request("GET", "/")
    assert peer.seen("Authorization") == ["Bearer jo"]
    told = plugin.runs[0].info["spec"]["cluster"]
    assert base64.b64decode(told.pop("certificate-authority-data")).startswith(b"-----BEGIN")
    assert told == {"server": peer.url, "config": {"a": 1}}


async def test_a_plugins_prompt_shows_while_it_waits_for_the_login(
    network, plugin, tmp_path, capfd
):
    wait = f"until [ -e '{tmp_path}/typed' ]; do sleep 0.01; done"
    plugin.grants(token="one", first=f"echo Enter the code ABCD >&2; {wait}")
    entering = asyncio.create_task(network.connect(UNUSED, user=plugin.user()))
    try:
        await until(lambda: "Enter the code ABCD" in capfd.readouterr().err)
    finally:
        (tmp_path / "typed").touch()
        await entering


@pytest.mark.parametrize("memfd", [True, False])
async def test_a_browser_that_a_plugin_leaves_running_is_neither_awaited_nor_harmed(
    network, plugin, tmp_path, monkeypatch, memfd
):
    if not memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    peer, used, survived = await network.serve_https(), tmp_path / "used", tmp_path / "survived"
    browser = f"until [ -e '{used}' ]; do sleep 0.01; done; echo chatter && touch '{survived}'"
    plugin.grants(token="one", first=f"({browser}) &")
    try:
        await (await network.connect(peer.url, user=plugin.user())).request("GET", "/")
    finally:
        used.touch()
    assert peer.seen("Authorization") == ["Bearer one"]
    await until(survived.exists)


@contextmanager
def standard_input(typed, *, terminal):
    """Replaces this process's own, which is the one that a plugin would inherit."""
    theirs, ours = reversed(pty.openpty()) if terminal else os.pipe()
    saved = os.dup(0)
    os.write(ours, typed)
    os.dup2(theirs, 0)
    try:
        yield
    finally:
        os.dup2(saved, 0)
        for descriptor in (saved, theirs, ours):
            os.close(descriptor)


@pytest.mark.parametrize(
    ("mode", "terminal", "interactive"),
    [
        ("Always", True, True),
        ("IfAvailable", True, True),
        ("IfAvailable", False, False),
        ("Never", True, False),
    ],
)
async def test_a_plugin_reads_our_input_only_from_a_terminal_and_if_its_mode_allows(
    network, plugin, mode, terminal, interactive
):
    peer = await network.serve_https()
    plugin.grants(token="${typed:-nothing}", first="read typed")
    with standard_input(b"secret\n", terminal=terminal):
        transport = await network.connect(peer.url, user=plugin.user(interactiveMode=mode))
    await transport.request("GET", "/")
    assert plugin.runs[0].info["spec"] == {"interactive": interactive}
    assert peer.seen("Authorization") == ["Bearer secret" if interactive else "Bearer nothing"]


async def test_a_plugin_that_needs_a_terminal_is_not_run_without_one(network, plugin):
    plugin.grants(token="one")
    with standard_input(b"", terminal=False), pytest.raises(ConfigError, match="needs a terminal"):
        await network.connect(UNUSED, user=plugin.user(interactiveMode="Always"))
    assert not plugin.runs


async def test_a_request_that_runs_out_during_a_login_blames_the_login(network, plugin):
    peer = await network.serve_https()
    plugin.grants(token="one")
    transport = await network.connect(peer.url, user=plugin.user())
    plugin.does("exec sleep 600")
    peer.default = accepting("two")
    waiting = asyncio.create_task(transport.request("GET", "/"))
    await until(lambda: len(plugin.runs) == 2)
    transport._credentials.reread_soon()
    with pytest.raises(TransportError, match=r"being renewed.*log in"):
        await transport.request("GET", "/", timeout=0.05)
    waiting.cancel()


@pytest.mark.parametrize(
    ("script", "options", "expected"),
    [
        ("echo log in first >&2; exit 3", {}, "status 3. See what it wrote to standard error"),
        ("echo hunter2", {}, "did not print an ExecCredential"),
        (None, {}, "neither a token nor a certificate"),
        (None, {"apiVersion": "v0"}, "not 'v0'"),
        (None, {"command": "./absent", "installHint": "Ask IT"}, "No such file.*Ask IT"),
    ],
)
async def test_a_failing_plugin_is_explained(network, plugin, script, options, expected):
    plugin.does(script) if script else plugin.grants()
    with pytest.raises(ConfigError, match=expected) as caught:
        await network.connect(UNUSED, user=plugin.user(**options))
    assert "hunter2" not in str(caught.value)


async def test_a_hanging_plugin_times_out(network, plugin, monkeypatch):
    monkeypatch.setattr(exec_plugin, "TIMEOUT", 0.1)
    plugin.does("exec sleep 600")
    with pytest.raises(ConfigError, match="did not finish within"):
        await network.connect(UNUSED, user=plugin.user())


async def test_a_plugin_does_not_outlive_its_caller(network, plugin):
    plugin.does("exec sleep 600")
    entering = asyncio.create_task(network.connect(UNUSED, user=plugin.user()))
    await until(lambda: plugin.runs)
    entering.cancel()
    await asyncio.wait([entering])
    with pytest.raises(ProcessLookupError):
        os.kill(plugin.runs[0].pid, 0)


@pytest.mark.parametrize("memfd", [True, False])
async def test_inline_keys_work_and_leave_no_file(network, authority, tmp_path, monkeypatch, memfd):
    peer = await network.serve(tls=server_tls(authority, clients=authority))
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    if not memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    client = authority.issue_cert("admin")
    user = {
        "client-certificate-data": inline(client.cert_chain_pems[0]),
        "client-key-data": inline(client.private_key_pem),
    }
    transport = await network.connect(peer.url, cluster=trusting(authority), user=user)
    await transport.request("GET", "/")
    assert peer.requests[0].client == "admin"
    assert not list(scratch.iterdir())


async def test_a_plugin_can_grant_and_renew_a_certificate(network, authority, plugin):
    def grant(name):
        client = authority.issue_cert(name)
        plugin.grants(
            clientCertificateData=client.cert_chain_pems[0].bytes().decode(),
            clientKeyData=client.private_key_pem.bytes().decode(),
        )

    peer = await network.serve(status(401), tls=server_tls(authority, clients=authority))
    grant("one")
    transport = await network.connect(peer.url, cluster=trusting(authority), user=plugin.user())
    grant("two")
    await transport.request("GET", "/")
    assert [request.client for request in peer.requests] == ["one", "two"]


@pytest.mark.usefixtures("always_due")
async def test_connections_last_until_the_certificate_rotates(network, authority, tmp_path):
    def rotate(name):
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")

    peer = await network.serve(tls=server_tls(authority, clients=authority))
    rotate("one")
    user = {"client-certificate": "pem", "client-key": "pem"}
    transport = await network.connect(peer.url, cluster=trusting(authority), user=user)
    await transport.request("GET", "/")
    await transport.request("GET", "/")
    rotate("two")
    await transport.request("GET", "/")
    assert [request.client for request in peer.requests] == ["one", "one", "two"]
    assert peer.requests[0].address == peer.requests[1].address


async def test_an_untrusted_server_gets_nothing_until_the_ca_rotates(network, authority, tmp_path):
    peer = await network.serve(tls=server_tls(authority))
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca")
    transport = await network.connect(peer.url, cluster={"certificate-authority": "ca"})
    with pytest.raises(TransportError, match=r"not trusted.*certificate-authority"):
        await transport.request("GET", "/")
    assert not peer.requests
    authority.cert_pem.write_to_path(tmp_path / "ca")
    assert await transport.request("GET", "/") == b"ok"


async def test_the_servers_name_is_verified_unless_the_kubeconfig_says_how(network, authority):
    peer = await network.serve(tls=server_tls(authority, "kubernetes"))
    for cluster in ({}, trusting(authority)):
        with pytest.raises(TransportError, match="not trusted"):
            await (await network.connect(peer.url, cluster=cluster)).request("GET", "/")
    named = {**trusting(authority), "tls-server-name": "kubernetes"}
    for cluster in (named, {"insecure-skip-tls-verify": True}):
        assert await (await network.connect(peer.url, cluster=cluster)).request("GET", "/") == b"ok"
