"""Releases on a real API server, with Helm 3 and 4. tests/e2e/node runs their manager."""

import base64
import json
import shutil
from dataclasses import replace

import pytest

from controller.manifests import to_yaml
from controller.testing import Sandbox, eventually
from moorage import manifests
from moorage._uninstall import uninstall
from moorage.settings import Settings
from tests.chart.helm import CHART, RELEASE, Helm

pytestmark = pytest.mark.slow

SYSTEM = "-n", manifests.NAMESPACE
OURS = "--selector=app.kubernetes.io/name=moorage"
KINDS = (
    "crd,validatingadmissionpolicy,validatingadmissionpolicybinding,mutatingwebhookconfiguration,"
    "clusterrole,clusterrolebinding,role,rolebinding,serviceaccount,secret,service,deployment,pdb"
)
SECRET = "secret/moorage-webhook-certificates"
CONFIGURATION = "mutatingwebhookconfiguration/moorage"
TASK = {
    "apiVersion": "moorage.dev/v1alpha1",
    "kind": "Task",
    "metadata": {"name": "kept", "namespace": "default"},
    "spec": {"container": {"image": "any"}},
}
ITEM = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "any"}}
WRAPS_A_SECRET = {
    "apiVersion": "workload.codeflare.dev/v1beta1",
    "kind": "AppWrapper",
    "metadata": {"name": "any", "namespace": "default"},
    "spec": {"resources": {"GenericItems": [{"generictemplate": ITEM}]}},
}


@pytest.fixture(scope="module")
def own():
    with Sandbox([]) as sandbox:
        yield sandbox


@pytest.fixture(params=[3, 4])
async def helm(own, tmp_path, request):
    helm = Helm(own.kubeconfig, tmp_path, request.param)
    yield helm
    helm("uninstall", "--ignore-not-found", RELEASE)
    await uninstall(own.connection, "delete", lambda _: None)
    assert present(own) == set()


def read(sandbox, *args):
    return json.loads(sandbox.kubectl("get", "--output=json", *SYSTEM, *args).stdout)


def present(sandbox):
    return {(o["kind"], o["metadata"]["name"]) for o in read(sandbox, KINDS, OURS)["items"]}


async def submit(sandbox):
    """Returns the UID. The CRD may be too new to be served."""
    create = "create", "--output=jsonpath={.metadata.uid}", "-f-"
    return await eventually(
        lambda: sandbox.kubectl(*create, input=to_yaml([TASK]), check=False).stdout
    )


def uid_of_task(sandbox):
    return read(sandbox, "tasks.moorage.dev/kept", "-n", "default")["metadata"]["uid"]


def refuses_a_secret(sandbox):
    create = "create", "--dry-run=server", "-f-"
    done = sandbox.kubectl(*create, input=to_yaml([WRAPS_A_SECRET]), check=False)
    return "the kind Secret may not be wrapped" in done.stderr


async def test_an_upgrade_renews_the_crds_and_leaves_the_certificates(own, helm, tmp_path):
    older = shutil.copytree(CHART, tmp_path / "older")
    crds = older / "templates/crds.yaml"
    crds.write_text(
        crds.read_text("utf-8").replace("jsonPath: .status.phase", "jsonPath: .status.old")
    )
    replace(helm, chart=older).install()
    assert ".status.old" in json.dumps(read(own, "crd/tasks.moorage.dev"))
    # These are the manager's own writes.
    pem = base64.b64encode(b"certificate").decode()
    own.kubectl("patch", *SYSTEM, SECRET, "--patch", json.dumps({"data": {"current.pem": pem}}))
    bundle = {"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": pem}
    own.kubectl("patch", CONFIGURATION, "--type=json", "--patch", json.dumps([bundle]))
    await eventually(lambda: refuses_a_secret(own))

    kinds = [{"kind": "Secret", "plural": "secrets"}]
    helm.install(settings={"namespaces": ["default"], "appWrapper": {"allowedKinds": kinds}})
    assert ".status.old" not in json.dumps(read(own, "crd/tasks.moorage.dev"))
    assert read(own, SECRET)["data"] == {"current.pem": pem}
    webhook = read(own, CONFIGURATION)["webhooks"][0]
    assert webhook["clientConfig"]["caBundle"] == pem
    assert "'default'" in str(webhook["namespaceSelector"])
    await eventually(lambda: not refuses_a_secret(own))

    for stored in read(own, "secrets", "--selector=owner=helm")["items"]:
        # The server's limit is 1 MiB, and plugins and long settings need room too.
        assert len(base64.b64decode(stored["data"]["release"])) < 2**19


async def test_jobs_and_what_guards_them_outlast_a_release(own, helm):
    assert "kubectl rollout status" in helm.install().stdout
    uid = await submit(own)
    await eventually(lambda: refuses_a_secret(own))
    helm("uninstall", RELEASE)
    guards = *manifests.crds(), *manifests.policy(Settings()), *manifests.tenant_roles()
    assert present(own) == {(each["kind"], each["metadata"]["name"]) for each in guards}
    assert (uid_of_task(own), refuses_a_secret(own)) == (uid, True)

    elsewhere = replace(helm, namespace="elsewhere")
    elsewhere.install("--take-ownership", release="other")
    elsewhere("uninstall", "other")
    helm.install("--take-ownership")
    helm("uninstall", RELEASE)
    helm.install()
    assert uid_of_task(own) == uid


async def test_a_release_takes_over_from_the_manifests(own, helm):
    text = to_yaml(manifests.everything(Settings(), "moorage:1"))
    own.kubectl("apply", "--server-side", "-f-", input=text)
    uid, before = await submit(own), present(own)

    own.kubectl("delete", *SYSTEM, "deployment,service", OURS)
    force = ["--force-conflicts"] * (helm.major == 4)
    helm.install("--take-ownership", *force, image="moorage:2")
    assert (uid_of_task(own), present(own)) == (uid, before)

    kinds = [{"kind": "Secret", "plural": "secrets"}]
    settings = {"metricsBindAddress": ":9090", "appWrapper": {"allowedKinds": kinds}}
    helm.install(*force, image="moorage:3", settings=settings)
    assert [p["port"] for p in read(own, "service/moorage-metrics")["spec"]["ports"]] == [9090]
    await eventually(lambda: not refuses_a_secret(own))


async def test_an_upgrade_that_forgets_the_image_is_refused(own, helm):
    def images():
        pod = read(own, "deployment/moorage")["spec"]["template"]["spec"]
        return [each["image"] for each in pod["containers"]]

    helm.install(image="registry.example/moorage:1")
    upgrade = "upgrade", RELEASE, CHART, "--set=settings.zapDevel=true"
    settings = read(own, "configmaps", OURS)["items"]
    refusal = helm(*upgrade, check=False).stderr
    assert "would go from registry.example/moorage:1 to the default" in refusal
    assert read(own, "configmaps", OURS)["items"] == settings

    helm(*upgrade, "--reset-then-reuse-values")
    assert images() == ["registry.example/moorage:1"]
    assert read(own, "configmaps", OURS)["items"] != settings


async def test_a_release_in_the_default_namespace_is_refused(own, helm):
    forgetful = replace(helm, namespace="default")
    assert "pass -n moorage-system" in forgetful("install", RELEASE, CHART, check=False).stderr
    assert present(own) == set()
    assert forgetful.template()
