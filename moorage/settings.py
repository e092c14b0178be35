"""Moorage's settings, and their three sources: a file, then `MOORAGE_*` variables, then flags."""

import os
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from controller.errors import ConfigError
from controller.logs import _LEVELS as LEVELS
from moorage._config import SettingsLayer, explain, from_file, from_flags, from_variables
from reconcilers.admission import AdmissionSettings
from reconcilers.appwrapper.settings import AppWrapperSettings
from reconcilers.jobs.logs import LogSavingSettings
from reconcilers.queued.settings import QueuedSettings
from reconcilers.task.settings import TaskSettings

__all__ = ["Settings", "load"]


def _known_level(level: str) -> str:
    if not (level.isdecimal() or level.lower() in LEVELS):
        raise ValueError(f"write one of {', '.join(LEVELS)}, or a number")
    return level


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


_Namespace = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")]
_LogLevel = Annotated[str, AfterValidator(_known_level)]
_Sources = tuple[PydanticBaseSettingsSource, ...]


class Settings(BaseSettings):
    """Holds only what it is given. `load` is what reads the file and the environment."""

    model_config = SettingsConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        case_sensitive=True,
        coerce_numbers_to_str=True,  # `metricsBindAddress: 0`
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
    )

    namespaces: tuple[_Namespace, ...] = ()
    """The namespaces whose jobs are run. Empty means all."""
    mode: Literal["unified", "dispatcher", "runner"] = "unified"
    """Whether this process dispatches AppWrappers, runs them, or both. A dispatcher runs Tasks."""
    multicluster: bool = False
    """The dispatcher is a hub, or the runner a spoke."""
    metrics_bind_address: str = ":8080"
    """Where `/metrics` is served. 0 turns it off."""
    metrics_secure: bool | None = None
    """Serves `/metrics` over HTTPS, and only to those whom the cluster allows to get it. The
    default is true, except on loopback with no certificate."""
    metrics_cert_path: str | None = None
    """The folder of its certificate. The default is a self-signed one."""
    metrics_cert_name: str = "tls.crt"
    """The certificate's file in that folder."""
    metrics_cert_key: str = "tls.key"
    """The key's file in that folder."""
    health_probe_bind_address: str = ":8081"
    """Where `/healthz` and `/readyz` are served. 0 turns them off."""
    webhook_bind_address: str | None = None
    """Where a manager in a pod serves the webhook for labelled jobs. 0 turns it off. The default is
    `:9443` in the Deployment that `manifests` prints, and off elsewhere."""
    leader_elect: bool | None = None
    """True waits for the Lease, as one of several replicas. Unset takes it, or exits if another
    manager has it. False takes none."""
    leader_election_namespace: _Namespace | None = None
    """The Lease's namespace. The default is moorage-system, or with `leaderElect` the pod's own."""
    zap_log_level: _LogLevel | None = None
    """debug, info, warn, error, or zap's verbosity as a number."""
    zap_encoder: Literal["json", "console"] | None = None
    """The default is console in a terminal, and json elsewhere."""
    zap_devel: bool = False
    """Makes console and debug the defaults."""

    admission: AdmissionSettings = Field(default_factory=AdmissionSettings)
    app_wrapper: AppWrapperSettings = Field(default_factory=AppWrapperSettings)
    logs: LogSavingSettings = Field(default_factory=LogSavingSettings)
    queued: QueuedSettings = Field(default_factory=QueuedSettings)
    task: TaskSettings = Field(default_factory=TaskSettings)

    def secures_metrics(self, *, in_pod: bool) -> bool:
        """An address with no host is every interface in a pod, and loopback elsewhere."""
        if self.metrics_bind_address in ("", "0"):
            return False
        if self.metrics_secure is not None:
            return self.metrics_secure
        host = self.metrics_bind_address.rpartition(":")[0].strip("[]")
        return bool(self.metrics_cert_path) or (not _is_loopback(host) if host else in_pod)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> _Sources:
        return (init_settings,)


def load(
    file: Path | None = None,
    *,
    environ: Mapping[str, str] | None = None,
    flags: Mapping[str, tuple[str, object]] | None = None,
) -> Settings:
    """Merge the sources key by key. Raises `ConfigError`, which says where each mistake is.

    `flags` maps a dotted key to the flag and its value: `{"zapDevel": ("--zap-devel", "true")}`.
    A value of None means that the flag was not given.
    """
    strongest_first = [
        from_flags(flags or {}),
        from_variables(Settings, os.environ if environ is None else environ),
        from_file(Settings, file) if file else SettingsLayer(),
    ]

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(cls, *args: Any, **kwargs: Any) -> _Sources:
            return tuple(InitSettingsSource(cls, layer.values) for layer in strongest_first)

    try:
        merged = Layered()
    except ValidationError as error:
        raise ConfigError(explain(Settings, error, strongest_first)) from None
    if merged.metrics_cert_path and merged.metrics_secure is False:
        raise ConfigError("metricsCertPath has no effect with metricsSecure: false: remove either")
    _check_clusters(merged)
    return Settings.model_construct(merged.model_fields_set, **dict(merged))


def _check_clusters(settings: Settings) -> None:
    if settings.multicluster and settings.mode == "unified":
        raise ConfigError("multicluster needs a mode: dispatcher on the hub, or runner on a spoke")
    spokes, remote = settings.app_wrapper.spokes, settings.task.ray.remote_cluster_config
    if spokes and not (settings.multicluster and settings.mode == "dispatcher"):
        raise ConfigError("appWrapper.spokes is for a hub: set mode: dispatcher, and multicluster")
    if remote.enabled and any(each.name == remote.name for each in spokes):
        raise ConfigError(f"task.ray.remoteClusterConfig and a spoke are both named {remote.name}")
