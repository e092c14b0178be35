"""The command that runs the manager."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from moorage._signals import exit_on_sigterm
from moorage.cli._options import ConfigOption, ContextOption

_ManagerKubeconfig = Annotated[
    Path | None,
    Option(metavar="FILE", help="Default: $KUBECONFIG, the pod's account, then ~/.kube/config."),
]


class GoFlags(TyperCommand):
    """Takes the arguments of a Go operator's Deployment: `-flag`, and `--bool[=false]`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        names = {name for param in self.params for name in param.opts}
        args = [f"-{arg}" if f"-{arg.partition('=')[0]}" in names else arg for arg in args]
        switches = {
            param.opts[0] for param in self.params if getattr(param, "metavar", "") == "[=BOOL]"
        }
        return super().parse_args(ctx, [f"{arg}=true" if arg in switches else arg for arg in args])


@exit_on_sigterm()
def run_command(
    kubeconfig: _ManagerKubeconfig = None,
    context: ContextOption = None,
    config: ConfigOption = None,
    namespace: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Run the jobs of this namespace; repeatable. Default: all."),
    ] = None,
    mode: Annotated[
        str | None, Option(metavar="NAME", help="unified, dispatcher or runner. Default: unified.")
    ] = None,
    multicluster: Annotated[
        str | None, Option(metavar="[=BOOL]", help="Be a hub (dispatcher) or a spoke (runner).")
    ] = None,
    metrics_bind_address: Annotated[
        str | None, Option(metavar="ADDRESS", help="For /metrics; 0 is off. Default: :8080.")
    ] = None,
    metrics_secure: Annotated[
        str | None,
        Option(
            metavar="[=BOOL]",
            help="HTTPS with authorization. Default: true, except on loopback.",
        ),
    ] = None,
    metrics_cert_path: Annotated[
        str | None, Option(metavar="FOLDER", help="Holds the certificate. Default: self-signed.")
    ] = None,
    metrics_cert_name: Annotated[
        str | None, Option(metavar="FILE", help="In that folder. Default: tls.crt.")
    ] = None,
    metrics_cert_key: Annotated[
        str | None, Option(metavar="FILE", help="In that folder. Default: tls.key.")
    ] = None,
    health_probe_bind_address: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="For /healthz and /readyz; 0 is off. Default: :8081."),
    ] = None,
    leader_elect: Annotated[
        str | None,
        Option(metavar="[=BOOL]", help="Wait for the Lease. Default: exit if it is held."),
    ] = None,
    leader_election_namespace: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Holds the Lease. Default: moorage-system; with --leader-elect, the pod's.",
        ),
    ] = None,
    zap_log_level: Annotated[
        str | None, Option(metavar="LEVEL", help="debug, info, warn or error. Default: info.")
    ] = None,
    zap_encoder: Annotated[
        str | None,
        Option(metavar="FORMAT", help="json or console. Default: console only in a terminal."),
    ] = None,
    zap_devel: Annotated[
        str | None, Option(metavar="[=BOOL]", help="Make console and debug the defaults.")
    ] = None,
) -> None:
    """Run the manager, until Ctrl-C or SIGTERM."""
    from controller import Connection
    from moorage._run import run
    from moorage.settings import load

    flags = {
        "namespaces": ("--namespace", namespace or None),
        "mode": ("--mode", mode),
        "multicluster": ("--multicluster", multicluster),
        "metricsBindAddress": ("--metrics-bind-address", metrics_bind_address),
        "metricsSecure": ("--metrics-secure", metrics_secure),
        "metricsCertPath": ("--metrics-cert-path", metrics_cert_path),
        "metricsCertName": ("--metrics-cert-name", metrics_cert_name),
        "metricsCertKey": ("--metrics-cert-key", metrics_cert_key),
        "healthProbeBindAddress": ("--health-probe-bind-address", health_probe_bind_address),
        "leaderElect": ("--leader-elect", leader_elect),
        "leaderElectionNamespace": ("--leader-election-namespace", leader_election_namespace),
        "zapLogLevel": ("--zap-log-level", zap_log_level),
        "zapEncoder": ("--zap-encoder", zap_encoder),
        "zapDevel": ("--zap-devel", zap_devel),
    }
    run(load(config, flags=flags), Connection(kubeconfig, context))
