import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from controller._http import Connection, in_cluster
from controller._http import kubeconfig as lookup
from controller._http.kubeconfig import find_profile
from controller._http.proxy import find_proxy
from controller.errors import ConfigError
from tests.runtime.http_peers import kubeconfig, write


@pytest.fixture(autouse=True)
def _bare_machine(tmp_path, monkeypatch):
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(lookup, "SERVICE_ACCOUNT", tmp_path / "account")


@pytest.fixture
def pod(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "pod.invalid")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    account = tmp_path / "account"
    account.mkdir()
    (account / "token").write_text("secret")
    (account / "namespace").write_text("batch\n")
    return account


def host(**options):
    return find_profile(Connection(**options)).url.host


def complaint(**options):
    with pytest.raises(ConfigError) as caught:
        find_profile(Connection(**options))
    return str(caught.value)


def test_order_is_flag_then_variable_then_pod_then_home(tmp_path, monkeypatch, pod):
    flag = write(tmp_path / "flag", kubeconfig("flag.invalid"))
    monkeypatch.setenv("KUBECONFIG", str(write(tmp_path / "env", kubeconfig("env.invalid"))))
    write(tmp_path / ".kube/config", kubeconfig("home.invalid"))
    assert host(kubeconfig=flag) == "flag.invalid"
    assert host() == "env.invalid"
    monkeypatch.setenv("KUBECONFIG", "")
    assert (host(), in_cluster()) == ("pod.invalid", True)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    assert (host(), in_cluster()) == ("home.invalid", False)


def test_kubectls_order_is_variable_then_home_then_pod(tmp_path, monkeypatch, pod):
    monkeypatch.setenv("KUBECONFIG", str(write(tmp_path / "env", kubeconfig("env.invalid"))))
    home = write(tmp_path / ".kube/config", kubeconfig("home.invalid"))
    assert host(prefer_service_account=False) == "env.invalid"
    monkeypatch.delenv("KUBECONFIG")
    assert host(prefer_service_account=False) == "home.invalid"
    home.write_text("users: [")
    assert "not valid YAML" in complaint(prefer_service_account=False)
    write(home, kubeconfig("home.invalid") | {"current-context": ""})
    assert host(prefer_service_account=False) == "pod.invalid"
    assert host(prefer_service_account=False, context="main") == "home.invalid"
    home.unlink()
    assert host(prefer_service_account=False) == "pod.invalid"


def test_a_pod_uses_its_service_account_also_over_ipv6(monkeypatch, pod):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "2001:db8::1")
    profile = find_profile(Connection())
    assert profile.url == URL("https://[2001:db8::1]:443")
    assert profile.namespace == "batch"
    assert profile.user.token_file == pod / "token"
    assert profile.cluster.certificate_authority == pod / "ca.crt"


def test_a_named_source_never_falls_back_to_another_cluster(tmp_path, monkeypatch, pod):
    assert "no context 'staging'" in complaint(context="staging")
    write(tmp_path / ".kube/config", kubeconfig())
    assert "absent: No such file" in complaint(kubeconfig=tmp_path / "absent")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    assert "names no existing file" in complaint()


def test_finding_nothing_says_where_we_looked(tmp_path):
    message = complaint()
    assert "$KUBECONFIG is not set" in message
    assert str(tmp_path / ".kube/config") in message
    assert "--kubeconfig" in message


def test_a_pod_without_a_token_is_told_why(pod):
    (pod / "token").unlink()
    assert "automountServiceAccountToken" in complaint()


def test_the_first_file_to_define_something_wins_whole(tmp_path, monkeypatch):
    first = kubeconfig("first.invalid", user={"token": "first"})
    second = kubeconfig("second.invalid", user={"as": "admin"}, namespace="second")
    other = kubeconfig("other.invalid", name="other")
    files = [
        tmp_path / "absent",
        "",
        write(tmp_path / "empty", None),
        *(write(tmp_path / str(n), each) for n, each in enumerate([first, second, other])),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    profile = find_profile(Connection())
    assert (profile.url.host, profile.namespace) == ("first.invalid", "default")
    assert (profile.user.token, profile.user.as_user) == ("first", None)
    assert host(context="other") == "other.invalid"


@pytest.mark.parametrize(("command", "found"), [("./login", "{}/login"), ("login", "login")])
def test_relative_paths_start_at_the_file_that_holds_them(tmp_path, monkeypatch, command, found):
    document = kubeconfig(
        cluster={"certificate-authority": "ca.crt"},
        user={"tokenFile": "token", "exec": {"command": command, "apiVersion": "v1"}},
    )
    write(tmp_path / "b/config", {"users": document.pop("users")})
    write(tmp_path / "a/config", document)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["a/config", "b/config"]))
    profile = find_profile(Connection())
    assert profile.cluster.certificate_authority == tmp_path / "a/ca.crt"
    assert profile.user.token_file == tmp_path / "b/token"
    assert profile.user.exec.command == found.format(tmp_path / "b")


def test_unset_fields_and_broken_unused_entries_are_no_obstacle(tmp_path):
    document = kubeconfig(user={"exec": None, "as-groups": None, "tokenFile": ""}, namespace="")
    document["clusters"].append({"name": "broken", "cluster": {"server": []}})
    profile = find_profile(Connection(write(tmp_path / "config", document)))
    assert (profile.namespace, profile.user.token_file) == ("default", None)


def test_merged_entries_can_be_reused_and_the_last_of_a_repeated_key_wins(tmp_path):
    (tmp_path / "config").write_text("""
        current-context: old
        clusters: [{name: c, cluster: {server: api.invalid}}]
        contexts:
        - {name: old, context: &old {cluster: c, namespace: a}}
        - {name: new, context: &new {<<: *old, namespace: b}}
        - {name: copy, context: *new}
        current-context: copy
    """)
    assert find_profile(Connection(tmp_path / "config")).namespace == "b"


def test_an_unknown_context_is_answered_with_the_known_ones(tmp_path):
    path = write(tmp_path / "config", kubeconfig())
    assert "no context 'mian'. Its contexts are 'main'" in complaint(
        kubeconfig=path, context="mian"
    )


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (["a list"], "is not a kubeconfig"),
        ({"clusters": {"a": "map"}}, "'clusters' must be a list"),
        ({**kubeconfig(), "current-context": ""}, "no current-context. Its contexts are 'main'"),
        ({**kubeconfig(), "users": None}, "no user 'main'. It defines no users"),
        (kubeconfig(""), "cluster 'main': server: Field required"),
        (kubeconfig("ftp://api.invalid"), "must be a URL"),
        (kubeconfig("https://api.invalid:port"), "must be a URL"),
        (kubeconfig("https://me:hunter2@api.invalid"), "move the password"),
        (kubeconfig(user={"client-key-data": "hunter2!"}), "client-key-data: .*expected base64"),
        (kubeconfig(user={"token": ["hunter2"]}), "user 'main': token: "),
        ("users:\n- user: {token: hunter2\n", ":3: this is not valid YAML"),
        ("\0hunter2", ":1: there is a control character"),
        ("token: !!bool hunter2", ":1: a value does not fit its !!tag"),
        ("token: !!timestamp hunter2", ":1: this is not valid YAML"),
        ("token: !hunter2", ":1: this is not valid YAML"),
        ("token: !!float ''", ":1: a value does not fit its !!tag"),
        ('token: "\\UFFFFFFFF"', "out of range"),
        ("users: &a [*a]", "a value contains itself"),
        pytest.param("- " * 600, "nested over 100 levels", id="deep"),
        pytest.param("current-context: 0x" + "f" * 4000, "has no context", id="long number"),
    ],
)
def test_a_broken_kubeconfig_is_explained_without_its_secrets(tmp_path, document, expected):
    path = write(tmp_path / "config", document)
    if isinstance(document, str):
        path.write_text(document)
    with pytest.raises(ConfigError, match=expected) as caught:
        find_profile(Connection(path))
    assert str(path) in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_profile_does_not_print_its_secrets(tmp_path):
    path = write(tmp_path / "config", kubeconfig(user={"token": "hunter2"}))
    assert "hunter2" not in repr(find_profile(Connection(path)))


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("api.example.com", "", False),
        ("localhost", "", True),
        ("127.0.0.1:6443", "", True),
        ("[::1]", "", True),
        ("api.example.com", "*", True),
        ("api.example.com", "other, Example.com", True),
        ("example.com", ".example.com", False),
        ("api.example.com", "*.example.com", True),
        ("notexample.com", "example.com", False),
        ("example.com", "example.com:443", True),
        ("example.com:6443", "example.com:443", False),
        ("192.0.2.1", "svc,192.0.2.0/24", True),
        ("198.51.100.1", "192.0.2.0/24", False),
        ("[2001:db8::1]", "2001:db8::/32", True),
        ("[2001:db8::1]", "[2001:db8::1]:443", True),
    ],
)
def test_no_proxy_exempts_what_it_does_for_kubectl(server, no_proxy, direct):
    environ = {"https_proxy": "proxy.invalid:3128", "NO_PROXY": no_proxy}
    proxy = find_proxy(URL(f"https://{server}"), None, environ)
    assert (proxy and proxy.url) == (None if direct else URL("http://proxy.invalid:3128"))


@given(st.text("a1.:/[]*, "), st.sampled_from(["a.a", "192.0.2.1", "[2001:db8::1]"]))
def test_an_exemption_survives_any_other_rules(noise, server):
    environ = {"HTTPS_PROXY": "proxy.invalid", "NO_PROXY": f"{noise},{server}"}
    assert find_proxy(URL(f"https://{server}"), None, environ) is None


def test_a_proxy_we_cannot_use_is_an_error_rather_than_skipped():
    with pytest.raises(ConfigError, match=r"proxy-url.*only HTTP"):
        find_proxy(URL("https://api.invalid"), "socks5://proxy.invalid", {"NO_PROXY": "*"})


@pytest.mark.parametrize("name", ["a\0b", "\ud800"], ids=ascii)
def test_a_path_that_no_file_can_have_is_named(tmp_path, name):
    with pytest.raises(ConfigError, match="cannot be a file"):
        lookup.read_file(tmp_path / name, "token file")
