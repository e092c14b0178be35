"""`moorage install`."""

from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from controller import Client, Connection, Json, Kind
from controller.errors import ApiError, Error, Forbidden, UnknownKind
from moorage import manifests
from moorage._widening import how_to_prune, prunable, widened
from moorage.manifests import PRUNE
from moorage.settings import Settings
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.appwrapper.items import wrapped_items
from reconcilers.task.crd import blocks_in

CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition")
_ROLE = Kind("rbac.authorization.k8s.io/v1", "ClusterRole")
_AGGREGATE_TO = "rbac.authorization.k8s.io/aggregate-to-"
_APPWRAPPERS, _SUCCESSOR_VERSION = "appwrappers.workload.codeflare.dev", "v1beta2"
_TASKS = "tasks.moorage.dev"
_TIMEOUT_S = 60  # Several API servers take 5 s to agree, and a busy one takes longer.
_POLL_S = 0.1
_MOST_NAMED = 10


async def install(
    connection: Connection,
    settings: Settings | None = None,
    note: Callable[[str], None] = lambda _: None,
) -> list[str]:
    """Return the titles of what was applied, once all of it is in force.

    `note` is called with the fields that stay in a CRD although this version does not know them.
    """
    settings = settings or Settings()
    policy, roles = manifests.policy(settings), manifests.tenant_roles()
    async with Client(connection, name="moorage") as client:
        try:
            await _refuse_successor(client)
            await _refuse_disallowed_kinds(client, settings)
            await _require_policies(client, policy[0])
            crds = await _crds_that_prune_nothing(client, note)
            for each in (*policy, *crds):
                applied = await client.apply(each)
                # If the annotation stayed, it would also apply to a plugin that comes back later.
                if prunable(applied):
                    await client.patch(applied, {"metadata": {"annotations": {PRUNE: None}}})
            for crd in crds:
                await _wait(f"{title(crd)} is not served", partial(_unserved, client, crd))
            for probe in manifests.probes(settings):
                failure = f"the admission policy for {probe['kind']}s is not in force"
                await _wait(failure, partial(_unenforced, client, probe))
            for role in roles:  # The roles come last, so that no tenant's job skips the policy.
                await client.apply(role)
            for role in roles:
                await _wait(f"{title(role)} is not in force", partial(_unaggregated, client, role))
        except Forbidden as error:
            raise Error(
                f"cannot install: {error}\n"
                "Use an administrator's --kubeconfig, or hand them what `moorage manifests` prints."
            ) from None
    return [title(each) for each in (*crds, *policy, *roles)]


def title(obj: Json) -> str:
    """Returns `kind/name`, as kubectl takes it."""
    return f"{obj['kind'].lower()}/{obj['metadata']['name']}"


def is_kueue_appwrapper_crd(crd: Json) -> bool:
    versions = [each["name"] for each in crd["spec"]["versions"]]
    return crd["metadata"]["name"] == _APPWRAPPERS and _SUCCESSOR_VERSION in versions


async def _crds_that_prune_nothing(client: Client, note: Callable[[str], None]) -> list[Json]:
    blocks: list[str] = []
    if tasks := await client.find(CRD, _TASKS):
        blocks = [name for name in blocks_in(tasks) if f"spec.{name}" not in prunable(tasks)]
    crds = []
    for crd in manifests.crds(blocks):
        if installed := await client.find(CRD, crd["metadata"]["name"]):
            crd, kept = widened(crd, installed)
            if kept:
                note(
                    f"{title(crd)} keeps {', '.join(kept)}, from a plugin or a version that is not "
                    "installed here. To remove that from every stored object, run "
                    f"`{how_to_prune(crd, kept)}` and install again"
                )
        crds.append(crd)
    return crds


async def _refuse_successor(client: Client) -> None:
    found = await client.find(CRD, _APPWRAPPERS)
    if found and is_kueue_appwrapper_crd(found):
        raise Error(
            f"the CRD {_APPWRAPPERS} has version {_SUCCESSOR_VERSION}, so it belongs to MCAD's "
            "successor, the AppWrapper controller for Kueue. Overwriting it would break that "
            "controller and its jobs, so nothing was changed.\n"
            "Use another cluster, or uninstall that controller and its CRD first."
        )


async def _refuse_disallowed_kinds(client: Client, settings: Settings) -> None:
    """The manager could not watch or delete an object of such a kind, and would miss it."""
    try:
        wrappers = await client.list(AppWrapper)
    except UnknownKind:
        return
    found = [
        f"- {wrapper.key} wraps {item} of {item.kind.api_version}"
        for wrapper in wrappers
        if wrapper.status.step
        if not settings.namespaces or wrapper.metadata.namespace in settings.namespaces
        for item in wrapped_items(wrapper, skip_unusable=True)
        if not settings.app_wrapper.allows(item.kind)
    ]
    if found:
        more = [f"- and {len(found) - _MOST_NAMED} more"] * (len(found) > _MOST_NAMED)
        problem = "dispatched AppWrappers wrap kinds that are not allowed, so nothing was changed:"
        fix = "Add them to appWrapper.allowedKinds in --config, or wait for those jobs to end."
        raise Error("\n".join([problem, *found[:_MOST_NAMED], *more, fix]))


async def _require_policies(client: Client, policy: Json) -> None:
    try:
        await client.resolve(Kind(policy["apiVersion"], policy["kind"]))
    except UnknownKind:
        raise Error(
            f"the cluster at {client.server} does not serve {policy['kind']}, without which a "
            "tenant could borrow the manager's rights. Use Kubernetes 1.30 or later."
        ) from None


async def _wait(failure: str, check: Callable[[], Awaitable[str]]) -> None:
    """`check` returns what is still to happen, if anything, and raises if waiting cannot help."""
    obstacle = "the server did not answer"
    with anyio.move_on_after(_TIMEOUT_S):
        while obstacle := await check():  # noqa: ASYNC110
            await anyio.sleep(_POLL_S)
        return
    raise Error(f"{failure} after {_TIMEOUT_S} s: {obstacle}.")


async def _unenforced(client: Client, probe: Json) -> str:
    try:
        await client.create(probe, dry_run=True)
    except ApiError as error:
        return "" if manifests.IN_FORCE in str(error) else f"a dry run got the answer: {error}"
    return "a dry run was accepted. Check that the API server's policy admission plugin is on"


async def _unaggregated(client: Client, role: Json) -> str:
    for label in role["metadata"]["labels"]:
        if label.startswith(_AGGREGATE_TO):
            name = label.removeprefix(_AGGREGATE_TO)
            aggregate = await client.find(_ROLE, name) or {}
            rules = aggregate.get("rules") or ()
            if "aggregationRule" in aggregate and any(rule not in rules for rule in role["rules"]):
                return f"the role {name} lacks its rules. Check that kube-controller-manager runs"
    return ""


async def _unserved(client: Client, crd: Json) -> str:
    definition = await client.get(CRD, crd["metadata"]["name"])
    name, spec = definition["metadata"]["name"], definition["spec"]
    conditions = {each["type"]: each for each in definition["status"].get("conditions") or ()}
    if "deletionTimestamp" in definition["metadata"]:
        raise Error(
            f"the CRD {name} is being deleted. Install it again once it has gone; "
            "if it stays, finalizers on its objects are holding it."
        )
    if (names := conditions.get("NamesAccepted")) and names["status"] == "False":
        raise Error(f"the CRD {name} clashes with another: {names['message']}. Remove that one.")
    if conditions.get("Established", {}).get("status") != "True":
        return f"it is not established. See `kubectl describe crd {name}`"
    try:
        for version in spec["versions"]:
            await client.resolve(Kind(f"{spec['group']}/{version['name']}", spec["names"]["kind"]))
    except UnknownKind:
        return "discovery does not list it"
    return ""
