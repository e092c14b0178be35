"""The annotations of MCAD's successor, and the settings that restore MCAD's own choices."""

import pytest
import yaml

from moorage.settings import load
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.appwrapper.runner.policy import PREFIX, Policy, policy_of
from reconcilers.appwrapper.settings import AppWrapperSettings
from tests.batch.builders import wrapper
from tests.batch.harness import ROOT


def policy(**annotations):
    metadata = {"annotations": {PREFIX + name: text for name, text in annotations.items()}}
    return policy_of(
        AppWrapper.model_validate(wrapper("w", metadata=metadata)), AppWrapperSettings()
    )


def test_with_no_annotations_the_settings_apply():
    assert policy() == Policy(failure_grace=60, warmup=300, pull_timeout=3600)


def test_every_annotation_is_honoured():
    assert policy(
        failureGracePeriodDuration="1m30s",
        warmupGracePeriodDuration="0",
        deletionOnFailureGracePeriodDuration="1.5h",
        successTTLDuration="0s",
        terminalExitCodes="3",
        retryableExitCodes=" 1, 42 ,",
    ) == Policy(90, 0, 5400, 0, {3}, {1, 42})


@pytest.mark.parametrize("text", ["", "60", "-1s", "1d", "1e3s", "nan", "9" * 60 + "h"])
def test_a_bad_duration_is_reported_and_the_default_applies(text):
    found = policy(failureGracePeriodDuration=text)
    (problem,) = found.problems
    assert found.failure_grace == 60
    assert problem.startswith(f"{PREFIX}failureGracePeriodDuration: {text!r} is not a duration")


def test_a_duration_is_capped_by_the_settings():
    found = policy(deletionOnFailureGracePeriodDuration="25h", successTTLDuration="9999h")
    assert (found.keep_failed, found.success_ttl) == (86400, 2592000)
    assert found.problems[1].endswith("9999h is above the limit here, so 2592000s applies")


@pytest.mark.parametrize(
    "text",
    [
        *("", ",", "1,,2", "1 2", "1-3", "x", "1_0"),
        pytest.param("9" * 5000, id="huge"),
        pytest.param("1" + " " * 250_000 + "x", id="slow to refuse by backtracking"),
    ],
)
def test_a_bad_list_of_codes_is_reported_briefly_and_makes_nothing_terminal(text):
    found = policy(retryableExitCodes=text)
    (problem,) = found.problems
    assert not found.is_terminal(7)
    assert len(problem) < 200


def test_the_mcad_overlay_builds_and_its_settings_load(sandbox, tmp_path):
    built = sandbox.kubectl("kustomize", f"{ROOT}/config/mcad").stdout
    objects = {obj["kind"]: obj for obj in yaml.safe_load_all(built)}
    assert {"CustomResourceDefinition", "ClusterRole"} <= set(objects)
    file = tmp_path / "settings.yaml"
    file.write_text(objects["ConfigMap"]["data"]["settings.yaml"])

    settings = load(file, environ={})
    assert (settings.admission.demand, settings.admission.effective_fit) == ("declared", "total")
    assert settings.admission.hold_for == settings.app_wrapper.warmup_grace_period == 0
