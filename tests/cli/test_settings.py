import codecs
import contextlib
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.errors import ConfigError
from moorage._config.schema import leaves
from moorage.settings import Settings, load

VALUES = {"namespaces": ["a", "b"], "admission": {"demand": "declared"}, "zapDevel": True}
CLEAN = "# café\nnamespaces:\n- a\n- b\nadmission:\n  demand: declared\nzapDevel: true\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content=b"", flags=None, **variables):
        file = tmp_path / "s.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(file.relative_to(tmp_path), environ=variables, flags=flags)

    return read


def test_constructing_settings_ignores_the_environment(monkeypatch):
    monkeypatch.setenv("MOORAGE_ZAP_DEVEL", "true")
    monkeypatch.setenv("zapDevel", "true")
    assert not Settings.model_validate({}).zap_devel
    assert not Settings().zap_devel
    assert load().zap_devel


def test_flags_beat_variables_which_beat_the_file(read):
    settings = read(
        "zapLogLevel: warn\nmetricsBindAddress: :1\nhealthProbeBindAddress: 0\n",
        {"zapLogLevel": ("--zap-log-level", "debug"), "metricsBindAddress": ("--unused", None)},
        MOORAGE_ZAP_LOG_LEVEL="error",
        MOORAGE_METRICS_BIND_ADDRESS="[::1]:2",
        MOORAGE_HEALTH_PROBE_BIND_ADDRESS="",
    )
    assert settings.zap_log_level == "debug"
    assert settings.metrics_bind_address == "[::1]:2"
    assert settings.health_probe_bind_address == "0"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        f"---\n{CLEAN}---\n",
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        json.dumps(VALUES, separators=(",", ":")),
        json.dumps(VALUES, indent="\t").encode("utf-8-sig"),
    ],
    ids=["clean", "crlf", "markers", "bom", "utf16", "utf16be", "json", "json-tabs"],
)
def test_a_file_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == Settings.model_validate(VALUES)


@pytest.mark.parametrize("content", ["", "\ufeff", "---\n", "{}", "admission:\n  # demand: x\n"])
def test_a_file_that_says_nothing_gives_the_defaults(read, content):
    assert read(content) == Settings()


def test_a_mapping_that_overrides_what_it_merges_can_be_used_again(read):
    settings = read("""
        appWrapper:
          allowedKinds:
          - &job {group: batch, kind: Job, plural: jobs}
          - &cron {<<: *job, kind: CronJob, plural: cronjobs}
          - {<<: *cron, group: example.com}
          - *cron
    """)
    assert [(each.group, each.kind) for each in settings.app_wrapper.allowed_kinds] == [
        ("batch", "Job"),
        ("batch", "CronJob"),
        ("example.com", "CronJob"),
        ("batch", "CronJob"),
    ]


def test_off_is_a_word_and_not_false(read):
    assert read("namespaces: [off, no]").namespaces == ("off", "no")


@pytest.mark.parametrize("text", ["a,b", " a, b, ", "[a, b]", '["a","b"]'])
def test_a_variable_holds_a_list(read, text):
    assert read(MOORAGE_NAMESPACES=text).namespaces == ("a", "b")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("admision: {}", "s.yaml:1: admision is not a setting. Did you mean admission?"),
        ("\napp_wrapper: {}", "s.yaml:2: app_wrapper is not a setting. Did you mean appWrapper?"),
        ("admission:\ndemand: declared", "s.yaml:2: demand is not a setting. Did you mean admi"),
        ("colour: red", "s.yaml:1: colour is not a setting. The keys here are namespaces, "),
        ("admission:\n\tdemand: declared", "s.yaml:2: YAML does not allow a tab here. Use spaces"),
        ("zapDevel: true\nzapDevel: false", "s.yaml:2: zapDevel is already set on line 1. Keep"),
        ('{"zapDevel": 1,\n"zapDevel": 0}', "s.yaml:2: zapDevel is already set on line 1. Keep"),
        ("zapDevel: 7", "s.yaml:1: zapDevel is 7, but should be true or false"),
        ("namespaces: a", "s.yaml:1: namespaces is 'a', but should be a list"),
        ("namespaces:\n- a\n- B/c", "s.yaml:3: namespaces[1] is 'B/c', but should "),
        ("admission: 3", "s.yaml:1: admission is 3, but should be lines of `key: value`"),
        ("admission:\n  demand: all", "s.yaml:2: admission.demand is 'all', but should be "),
        (
            "appWrapper: {allowedKinds: [{group: batch., kind: Job, plural: jobs}]}",
            "s.yaml:1: appWrapper.allowedKinds[0].group is 'batch.', but should match",
        ),
        ("zapLogLevel: debug.", "s.yaml:1: zapLogLevel"),
        ("- a", "s.yaml:1: expected lines of `key: value`"),
        ("namespaces: [a\n\nzapDevel: true", "s.yaml:3: this is not valid YAML"),
        ("zapDevel: {{ .Values.x }}", "s.yaml:1: a key must be a word"),
        ("zapDevel: true\n---\nzapDevel: true", "s.yaml:3: a second document"),
        ("zapDevel: !!int ''", "s.yaml:1: '' does not fit its !!tag"),
        pytest.param("zapDevel: !!int 0x" + "f" * 4000, "s.yaml:1: '0xfff", id="long number"),
        ('zapDevel: "\\U00110000"', "s.yaml: the number after a \\U"),
        ('zapDevel: "\\UFFFFFFFF"', "s.yaml: the number after a \\U"),
        ("namespaces: &a [*a]", "s.yaml: a value contains itself"),
        ("zapDevel: !!python/name:os.getcwd ''", "s.yaml:1: this is not valid YAML"),
        ("\n# café".encode("latin-1"), "s.yaml:2: this is not UTF-8"),
        ("zapDevel: true".encode("utf-16-le"), "s.yaml:1: there is a control character. Remove"),
    ],
)
def test_a_mistake_in_the_file_has_a_place_and_a_fix(read, content, message):
    with pytest.raises(ConfigError, match="^" + re.escape(message)):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"cannot read .*absent\.yaml"):
        load(tmp_path / "absent.yaml", environ={})


def test_a_misspelt_variable_is_named_with_the_nearest(read):
    with pytest.raises(
        ConfigError, match=r"^MOORAGE_ADMISION_DEMAND: .*MOORAGE_ADMISSION_DEMAND\?"
    ):
        read(MOORAGE_ADMISION_DEMAND="declared")


def test_a_bad_value_is_blamed_on_the_source_that_gave_it(read):
    with pytest.raises(ConfigError, match=r"^MOORAGE_ADMISSION_DEMAND: admission\.demand is 'x'"):
        read(CLEAN, MOORAGE_ADMISSION_DEMAND="x")
    with pytest.raises(ConfigError, match=r"^s\.yaml:2: admission\.demand is 'x'"):
        read("admission:\n  demand: x", MOORAGE_ZAP_DEVEL="1")


def test_variables_that_kubernetes_sets_for_services_are_not_mistakes(read):
    links = {
        "MOORAGE_PORT": "tcp://127.0.0.1:8080",
        "MOORAGE_SERVICE_HOST": "127.0.0.1",
        "MOORAGE_ADMISSION_SERVICE_PORT": "8080",
        "MOORAGE_METRICS_SERVICE_HOST": "127.0.0.1",
        "MOORAGE_METRICS_SERVICE_PORT_HTTP_METRICS": "8080",
        "MOORAGE_METRICS_PORT_8080_TCP": "tcp://127.0.0.1:8080",
        "MOORAGE_METRICS_PORT_8080_TCP_ADDR": "127.0.0.1",
    }
    assert read(**links, MOORAGE_REFERENCE="/a", MOORAGE_E2E_OPERATORS="/b") == Settings()


PIECES = [
    *(b"admission", b"appWrapper", b"namespaces", b"demand", b"<<", b"a", b"1", b"\xff", b"\0"),
    *(b": ", b"\n", b"  ", b"\t", b"- ", b"[", b"]", b"{", b"}", b"&a ", b"*a", b"!!int ", b'"'),
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join))
def test_any_file_gives_settings_or_a_message(tmp_path_factory, content):
    file = tmp_path_factory.getbasetemp() / "any.yaml"
    file.write_bytes(content)
    with contextlib.suppress(ConfigError):
        assert isinstance(load(file, environ={}), Settings)


def test_every_setting_is_documented(pytestconfig):
    docs = pytestconfig.rootpath / "docs"
    page = "".join((docs / name).read_text(encoding="utf-8") for name in ("cli.md", "tasks.md"))
    keys = [".".join(keys) for keys, _ in leaves(Settings)]
    assert [key for key in keys if f"| `{key}` |" not in page] == []


def test_the_documented_file_loads(read, pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "cli.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert [each.kind for each in read(example).app_wrapper.allowed_kinds] == ["Pod", "Job"]


def test_sources_merge_within_a_section(read):
    section = read(
        "appWrapper: {workers: 2, podCountInterval: 1s}",
        MOORAGE_APP_WRAPPER_POD_COUNT_INTERVAL="1m30s",
        MOORAGE_APP_WRAPPER_ALLOWED_KINDS="[{kind: Pod, plural: pods}]",
    ).app_wrapper
    assert (section.workers, section.pod_count_interval, len(section.allowed_kinds)) == (2, 90, 1)


def test_a_misspelt_key_in_a_list_is_reported_before_the_key_that_it_leaves_missing(read):
    with pytest.raises(
        ConfigError, match=r"^s\.yaml:4: .*mean appWrapper.allowedKinds\[0\].plural"
    ):
        read("appWrapper:\n  allowedKinds:\n  - kind: Pod\n    plurel: pods")


@pytest.mark.parametrize(
    "text",
    ["[!!timestamp x]", "[!!bool x]", '["\\UFFFFFFFF"]', "[" * 600 + "]" * 600, "[&a [*a]]"],
    ids=lambda text: text[:16],
)
def test_a_variable_that_cannot_be_read_is_named(read, text):
    with pytest.raises(ConfigError, match=r"^MOORAGE_NAMESPACES:"):
        read(MOORAGE_NAMESPACES=text)
