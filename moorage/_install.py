"""`moorage install`."""

import anyio

from controller import Client, Connection, Json, Kind
from controller.errors import Error, Forbidden, UnknownKind
from moorage.manifests import crds

_CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition")
_APPWRAPPERS, _SUCCESSOR_VERSION = "appwrappers.workload.codeflare.dev", "v1beta2"
_SERVED_TIMEOUT_S = 60  # several API servers take 5 s to agree; the rest is for a busy one
_POLL_S = 0.1


async def install(connection: Connection) -> list[str]:
    """Return the names of the CRDs, once objects of each can be created."""
    definitions = crds()
    async with Client(connection, name="moorage") as client:
        try:
            await _refuse_successor(client)
            for definition in definitions:
                await client.apply(definition)
        except Forbidden as error:
            raise Error(
                f"cannot install the CRDs: {error}\n"
                "Use an administrator's --kubeconfig, or hand them what `moorage manifests` prints."
            ) from None
        for definition in definitions:
            await _wait_until_served(client, definition)
    return [definition["metadata"]["name"] for definition in definitions]


async def _refuse_successor(client: Client) -> None:
    found = await client.find(_CRD, _APPWRAPPERS)
    if found and any(each["name"] == _SUCCESSOR_VERSION for each in found["spec"]["versions"]):
        raise Error(
            f"the CRD {_APPWRAPPERS} has version {_SUCCESSOR_VERSION}, so it belongs to MCAD's "
            "successor, the AppWrapper controller for Kueue. Overwriting it would break that "
            "controller and its jobs, so nothing was changed.\n"
            "Use another cluster, or uninstall that controller and its CRD first."
        )


async def _wait_until_served(client: Client, definition: Json) -> None:
    name = definition["metadata"]["name"]
    obstacle = "the server did not answer"
    with anyio.move_on_after(_SERVED_TIMEOUT_S):
        while obstacle := await _obstacle(client, await client.get(_CRD, name)):  # noqa: ASYNC110
            await anyio.sleep(_POLL_S)
        return
    raise Error(
        f"the CRD {name} is not served after {_SERVED_TIMEOUT_S} s: {obstacle}. "
        f"See `kubectl describe crd {name}`."
    )


async def _obstacle(client: Client, definition: Json) -> str:
    """What is still to happen, if anything. Raises if waiting cannot help."""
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
        return "it is not established"
    try:
        for version in spec["versions"]:
            await client.resolve(Kind(f"{spec['group']}/{version['name']}", spec["names"]["kind"]))
    except UnknownKind:
        return "discovery does not list it"
    return ""
