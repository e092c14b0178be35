"""A manager as a whole process: flags, signals and exit status."""

import argparse
import asyncio
import importlib.util
import os
import re
import signal
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio
import structlog

from controller import logs, manifests
from controller._cache.informer import form_of
from controller._certificates import SecureMetrics
from controller._collector import short_pauses
from controller._deployment import LABEL, Operator
from controller._election import LeaderElection
from controller._http import Connection
from controller._models import Resource
from controller._own_crds import own_crds
from controller._watches import Owns
from controller.errors import Error, NotWatched

if TYPE_CHECKING:
    from controller._kinds import Json
    from controller._manager import Manager

_PASSED_ON = (
    "metrics-secure",
    "leader-election-namespace",
    "zap-log-level",
    "zap-encoder",
    "zap-devel",
)


def serve(manager: "Manager") -> None:
    def stop() -> None:
        structlog.get_logger().info("stopping; a second signal exits at once")
        manager.stop()

    async def run() -> None:
        loop, signalled = asyncio.get_running_loop(), False

        # Not the loop's handler: the second signal is for when a reconciler has blocked the loop.
        def handle(*_: object) -> None:
            nonlocal signalled
            if signalled:
                os._exit(1)
            signalled = True
            loop.call_soon_threadsafe(stop)

        before = {each: signal.signal(each, handle) for each in (signal.SIGTERM, signal.SIGINT)}
        try:
            await manager.run()
        finally:
            for each, handler in before.items():
                signal.signal(each, handler)

    if not structlog.is_configured():
        logs.configure()
    uvloop = importlib.util.find_spec("uvloop") is not None
    with short_pauses():
        anyio.run(run, backend_options={"use_uvloop": uvloop})


def main(
    manager: "Manager",
    args: Sequence[str] | None,
    crds: Sequence[type[Resource]],
    external: Sequence[type[Resource]],
    permissions: Iterable[manifests.Permission],
) -> None:
    flags, options = _parser(manager).parse_args(args), manager._options
    if flags.image is not None and flags.command != "manifests":
        sys.exit(f"{manager.name}: --image has no effect: add the command `manifests`")
    if flags.install_namespace and flags.image is None:
        sys.exit(f"{manager.name}: --install-namespace has no effect: add --image")
    by_default = "true" if options.leader_election or flags.image else "false"
    election = options.leader_election or LeaderElection(manager.name)
    election = replace(election, namespace=flags.leader_election_namespace or election.namespace)
    options.leader_election = election if (flags.leader_elect or by_default) == "true" else None
    if flags.metrics_cert_path and flags.metrics_secure == "false":
        sys.exit(f"{manager.name}: --metrics-cert-path has no effect: add --metrics-secure")
    secure = options.secure_metrics or SecureMetrics()
    secure = SecureMetrics(
        flags.metrics_cert_path or secure.cert_path,
        flags.metrics_cert_name or secure.cert_name,
        flags.metrics_cert_key or secure.cert_key,
    )
    options.secure_metrics = secure if flags.metrics_secure == "true" else None
    if flags.command == "manifests":
        try:
            manager._wire()
            objects = own_crds(manager._cache.models, crds, external)
            sys.stdout.write(manifests.to_yaml(objects + _manifests(manager, flags, permissions)))
        except (TypeError, ValueError, NotWatched) as error:  # such as a model with no schema
            sys.exit(f"{manager.name}: {error}")
        return
    if flags.kubeconfig or flags.context:
        options.connection = Connection(
            flags.kubeconfig or options.connection.kubeconfig,
            flags.context or options.connection.context,
        )
    options.namespaces = tuple(dict.fromkeys(flags.namespace or options.namespaces))
    options.metrics_address = flags.metrics_bind_address
    options.probe_address = flags.health_probe_bind_address
    try:
        logs.configure(flags.zap_log_level, flags.zap_encoder, devel=flags.zap_devel == "true")
        serve(manager)
    except Error as error:
        sys.exit(f"{manager.name}: {logs.printable(str(error))}")


def _parser(manager: "Manager") -> argparse.ArgumentParser:
    metrics, probes = manager._options.metrics_address, manager._options.probe_address
    parser = argparse.ArgumentParser(description=f"Runs {manager.name}.", allow_abbrev=False)
    add = parser.add_argument
    add("command", nargs="?", choices=["manifests"], help="print the CRDs and RBAC, and exit")
    add("--image", metavar="REF", help="with manifests: also print what runs this image")
    add(
        "--install-namespace",
        metavar="NAME",
        type=_namespace,
        help="with --image: an existing namespace to run in; default: a new one",
    )
    add("--kubeconfig", metavar="FILE")
    add("--context", metavar="NAME")
    add("--namespace", action="append", type=_namespace, help="watch only this one; repeatable")
    add("--metrics-bind-address", default=":8080" if metrics is None else metrics, help="0: off")
    secure = "true" if manager._options.secure_metrics else "false"
    add("--metrics-secure", nargs="?", const="true", choices=["true", "false"], default=secure)
    add("--metrics-cert-path", metavar="FOLDER", help="default: a self-signed certificate")
    add("--metrics-cert-name", metavar="FILE", help="default: tls.crt")
    add("--metrics-cert-key", metavar="FILE", help="default: tls.key")
    add("--health-probe-bind-address", default=":8081" if probes is None else probes, help="0: off")
    add("--leader-elect", nargs="?", const="true", choices=["true", "false"])
    add("--leader-election-namespace", metavar="NAME", type=_namespace, help="default: the pod's")
    add("--zap-log-level", metavar="LEVEL", help="debug, info, warn or error")
    add("--zap-encoder", choices=["json", "console"])
    add("--zap-devel", nargs="?", const="true", choices=["true", "false"])
    return parser


def _namespace(name: str) -> str:
    """An empty name, as from an unset shell variable, would mean every namespace."""
    if not re.fullmatch(LABEL, name):
        raise argparse.ArgumentTypeError(f"{name!r} is not the name of one namespace")
    return name


def _manifests(
    manager: "Manager", flags: argparse.Namespace, permissions: Iterable[manifests.Permission]
) -> "list[Json]":
    """A role for the wiring, and with an image, what runs it."""
    rules = [*permissions, manifests.RECORD]
    rules += [manifests.allow(informer.kind, manifests.READ) for informer in manager._cache]
    for controller in manager._controllers:
        if isinstance(primary := controller._primary, Owns):
            kind = form_of(primary.kind)
            rules.append(manifests.allow(kind, ["update", "patch"]))
            rules.append(manifests.allow(kind, ["update", "patch"], subresource="status"))
            rules.append(manifests.allow(kind, ["update"], subresource="finalizers"))
        rules += [manifests.allow(form_of(owns.kind), manifests.WRITE) for owns in controller._owns]
    if manager._options.leader_election and flags.image is None:  # else it gets a Role
        rules.append(manifests.ELECT)
    if manager._options.secure_metrics:
        rules += manifests.REVIEW
    objects = [manifests.cluster_role(manager.name, rules)]
    return objects if flags.image is None else objects + _operator(manager, flags).manifests()


def _operator(manager: "Manager", flags: argparse.Namespace) -> Operator:
    """Its pods get the flags that were given here, but for those that choose the cluster."""
    if flags.metrics_cert_path:
        raise ValueError(
            "--metrics-cert-path names a folder that the pods will not have: "
            "leave it out, and add it to the Deployment together with a volume"
        )
    args = [f"--namespace={name}" for name in flags.namespace or ()]
    for name in _PASSED_ON:
        if value := getattr(flags, name.replace("-", "_")):
            args.append(f"--{name}={value}")
    return Operator(
        name=manager.name,
        image=flags.image,
        namespace=flags.install_namespace,
        args=args,
        metrics_address=flags.metrics_bind_address,
        probe_address=flags.health_probe_bind_address,
        election=manager._options.leader_election,
        grace_period=manager._grace_period,
    )
