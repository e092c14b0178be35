"""A real control plane with Moorage's manifests, and the means to load and observe it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from unittest import mock

from benchmarks.floors.client import Json, RawClient
from benchmarks.programs import cpu_of
from controller.manifests import to_yaml
from controller.testing import Node, Sandbox, _control_plane
from moorage import manifests
from moorage._install import install
from moorage.settings import Settings

MANAGER = f"system:serviceaccount:{manifests.NAMESPACE}:{manifests.ACCOUNT}"
OPERATOR = "system:serviceaccount:default:operator"
JOB_CONTROLLER = "system:kube-controller-manager"
REPORTS = "queuereports"
_WRITERS = 16


class BenchCluster:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.manager = self._kubeconfig(manifests.NAMESPACE, manifests.ACCOUNT)
        """This account has the role that is shipped."""
        self.operator = self._administrator("operator")
        self.client = RawClient(self._administrator("driver"))

    @property
    def server_cpu(self) -> float:
        return cpu_of(self.sandbox._running.control_plane._api_server.popen.pid)

    def writes(self, user: str) -> int:
        return len(self.written(user))

    def written(self, user: str) -> list[str]:
        """The resource of each audited write, with refused ones and Events but no access review."""
        resources = (each.resource for each in self.sandbox.requests(user) if each.is_write)
        return [each for each in resources if not each.endswith("reviews")]

    def add(self, objects: Iterable[Json]) -> None:
        self.sandbox.kubectl("create", "-f", "-", input=to_yaml(list(objects)))

    def add_crds(self, crds: Iterable[Json]) -> None:
        self.add(crds)
        self.sandbox.kubectl("wait", "--for=condition=Established", "crds", "--all")

    async def create(self, path: str, objects: Iterable[Json]) -> None:
        async def write() -> None:
            for obj in remaining:
                await self.client.send("POST", path, obj)

        remaining = iter(objects)
        await asyncio.gather(*(write() for _ in range(_WRITERS)))

    async def expect(
        self, path: str, check: Callable[[Json], object], count: int = 1
    ) -> asyncio.Task[tuple[float, Json]]:
        """Watches until `count` objects pass the check. The result is the time and the last one."""

        async def wait(version: str) -> tuple[float, Json]:
            passed = set()
            async with aclosing(self.client.watch(path, version)) as changes:
                async for obj in changes:
                    if check(obj):
                        passed.add(obj["metadata"]["name"])
                        if len(passed) == count:
                            return time.perf_counter(), obj
            raise AssertionError("a watch ends only with an error")

        return asyncio.create_task(wait(await self.client.version(path)))

    def _administrator(self, name: str) -> Path:
        self.sandbox.kubectl("create", "serviceaccount", name)
        rights = "--clusterrole=cluster-admin", f"--serviceaccount=default:{name}"
        self.sandbox.kubectl("create", "clusterrolebinding", name, *rights)
        return self._kubeconfig("default", name)

    def _kubeconfig(self, namespace: str, name: str) -> Path:
        return Path(self.sandbox.service_account(namespace, name).kubeconfig or "")


@asynccontextmanager
async def real_cluster(nodes: Iterable[Node] = ()) -> AsyncIterator[BenchCluster]:
    async with bare_cluster(nodes) as cluster:
        await install(cluster.sandbox.connection)
        yield cluster


@asynccontextmanager
async def bare_cluster(nodes: Iterable[Node]) -> AsyncIterator[BenchCluster]:
    """It has the programs' accounts, but no CRD and no admission policy."""
    # The audit log leaves out the cluster's own controllers, but one of them is a baseline here.
    unaudited = tuple(set(_control_plane._UNAUDITED) - {JOB_CONTROLLER})
    with (
        mock.patch.object(_control_plane, "_UNAUDITED", unaudited),
        Sandbox(nodes, audit=True) as sandbox,
    ):
        sandbox.kubectl("create", "-f", "-", input=to_yaml(manifests.rbac(Settings())))
        cluster = BenchCluster(sandbox)
        async with cluster.client:
            yield cluster


def alternating(contenders: Iterable[str], repeats: int) -> list[str]:
    """The order is reversed each time, so that a drift of the machine favours no one."""
    names = list(contenders)
    return [name for repeat in range(repeats) for name in names[:: -1 if repeat % 2 else 1]]
