"""Which cluster to talk to, and as whom: kubectl's rules for finding and merging kubeconfigs.

kubernetes-asyncio has rules of its own (it reads $KUBECONFIG at import and lets the last file
win), under which a controller could act on a different cluster than the user's kubectl shows.
"""

import base64
import os
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from yarl import URL

from controller._yaml import LARGEST_FILE, as_kubectl, load
from controller.errors import ConfigError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Connection:
    """Where to find the API server. Nothing is read until a client or a manager starts."""

    kubeconfig: str | os.PathLike[str] | None = None
    """Default: $KUBECONFIG, else the pod's service account, else ~/.kube/config."""

    context: str | None = None
    """Default: the kubeconfig's current context."""

    _: KW_ONLY
    server: str | None = None
    """A URL, in place of a kubeconfig. Both files are read again when they change."""
    token_file: str | os.PathLike[str] | None = None
    ca_file: str | os.PathLike[str] | None = None
    prefer_service_account: bool = True
    """False is kubectl's order, for a command that a person runs: ~/.kube/config comes before the
    pod's service account, so that the user of a notebook acts as themselves."""

    def __post_init__(self) -> None:
        if self.server and (self.kubeconfig or self.context):
            raise ValueError("give either a server, or a kubeconfig and its context")
        if not self.server and (self.token_file or self.ca_file):
            raise ValueError("token_file and ca_file go with a server")


def in_cluster() -> bool:
    """Whether this process runs in a pod."""
    return all(os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))


def _beside_kubeconfig(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "", path)


def _command(command: str, info: ValidationInfo) -> str:
    # A bare name is looked up in $PATH.
    return str(_beside_kubeconfig(Path(command), info)) if os.sep in command else command


def _decode(text: object) -> bytes:
    try:
        return base64.b64decode("".join(str(text).split()), validate=True)
    except ValueError:
        raise ValueError("expected base64") from None


_File = Annotated[Path, AfterValidator(_beside_kubeconfig)]
_Data = Annotated[bytes, BeforeValidator(_decode)]


class _KubeconfigSection(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        coerce_numbers_to_str=True,
        defer_build=True,
        frozen=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_unset(cls, raw: Any) -> Any:
        # Go writes an unset field as null or "".
        if isinstance(raw, dict):
            return {key: value for key, value in raw.items() if value not in (None, "")}
        return raw

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return []  # A traceback that shows locals must not show keys and tokens.


class KubeconfigExtension(_KubeconfigSection):
    name: str
    extension: Any = None


class KubeconfigCluster(_KubeconfigSection):
    server: str
    certificate_authority: _File | None = None
    certificate_authority_data: _Data | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None
    disable_compression: bool = False
    extensions: list[KubeconfigExtension] = []


class ExecVariable(_KubeconfigSection):
    name: str
    value: str = ""


class ExecConfig(_KubeconfigSection):
    command: Annotated[str, AfterValidator(_command)]
    api_version: str = Field(alias="apiVersion")
    args: list[str] = []
    env: list[ExecVariable] = []
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field(
        "IfAvailable", alias="interactiveMode"
    )


class AuthProvider(_KubeconfigSection):
    name: str
    config: dict[str, str] = {}


class KubeconfigUser(_KubeconfigSection):
    client_certificate: _File | None = None
    client_certificate_data: _Data | None = None
    client_key: _File | None = None
    client_key_data: _Data | None = None
    token: str | None = None
    token_file: _File | None = Field(None, alias="tokenFile")
    username: str | None = None
    password: str = ""
    auth_provider: AuthProvider | None = None
    exec: ExecConfig | None = None
    as_user: str | None = Field(None, alias="as")
    as_uid: str | None = None
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _KubeconfigContext(_KubeconfigSection):
    cluster: str
    user: str | None = None
    namespace: str = "default"


@dataclass(frozen=True)
class Profile:
    """One context with its references resolved."""

    origin: str
    """The file and context that it came from, for messages."""
    url: URL
    namespace: str
    cluster: KubeconfigCluster
    user: KubeconfigUser


def find_profile(connection: Connection) -> Profile:
    """Find the cluster and the user, in controller-runtime's order of places or in kubectl's."""
    if connection.server:
        return _from_parts(connection, f"the connection to {connection.server}", "")
    if connection.kubeconfig:
        return _from_files(
            _MergedKubeconfig([Path(connection.kubeconfig).expanduser()]), connection.context
        )

    if listed := os.environ.get("KUBECONFIG"):
        paths = [Path(entry) for entry in listed.split(os.pathsep) if entry]
        if present := [path for path in paths if _exists(path)]:
            return _from_files(_MergedKubeconfig(present), connection.context)
        raise ConfigError(
            f"no kubeconfig found: $KUBECONFIG is {listed!r}, which names no existing file. "
            "Correct or unset it, or pass --kubeconfig"
        )

    no_account = _why_no_service_account(connection)
    if connection.prefer_service_account and not no_account:
        return _from_service_account()

    default = Path(os.path.expanduser("~/.kube/config"))  # noqa: PTH111 (Path's may raise)
    if _exists(default):
        merged = _MergedKubeconfig([default])
        # kubectl skips a file that has no current context.
        if merged.current_context or no_account:
            return _from_files(merged, connection.context)
    if not no_account:
        return _from_service_account()
    raise ConfigError(
        f"no kubeconfig found: $KUBECONFIG is not set, {no_account}, and {default} does not exist. "
        "Pass --kubeconfig or set $KUBECONFIG"
    )


def _why_no_service_account(connection: Connection) -> str:
    """Why the pod's service account cannot be used, or an empty string if it can."""
    if not in_cluster():
        return "this is not a pod"
    if connection.context:
        return f"a service account has no context {connection.context!r}"
    if not _exists(token := SERVICE_ACCOUNT / "token"):
        return f"this pod has no {token} (see automountServiceAccountToken)"
    return ""


def read_file(path: Path, what: str) -> bytes:
    try:
        with path.open("rb") as stream:
            data = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigError(
            f"cannot read the {what} {path}: {error.strerror}. Check its path and permissions"
        ) from None
    except ValueError:
        raise ConfigError(f"the {what} {str(path)!r} cannot be a file. Correct its path") from None
    if len(data) > LARGEST_FILE:
        raise ConfigError(
            f"the {what} {path} is larger than the limit, {LARGEST_FILE >> 20} MiB. Check its path"
        )
    return data


def _exists(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        # A file without read permission counts as existing, so that reading it reports the error.
        return isinstance(error, PermissionError)
    return True


def _from_service_account() -> Profile:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    file = SERVICE_ACCOUNT / "namespace"
    namespace = read_file(file, "namespace file").decode().strip() if _exists(file) else ""
    parts = Connection(
        server=server, token_file=SERVICE_ACCOUNT / "token", ca_file=SERVICE_ACCOUNT / "ca.crt"
    )
    return _from_parts(parts, "the pod's service account", namespace)


def _from_parts(parts: Connection, origin: str, namespace: str) -> Profile:
    assert parts.server
    return Profile(
        origin=origin,
        url=_parse_server(parts.server, origin),
        namespace=namespace or "default",
        cluster=KubeconfigCluster.model_validate(
            {"server": parts.server, "certificate-authority": parts.ca_file}
        ),
        user=KubeconfigUser.model_validate({"tokenFile": parts.token_file}),
    )


_S = TypeVar("_S", bound=_KubeconfigSection)


class _MergedKubeconfig:
    """Several files as one. The first to define a name wins, and its entry is taken whole.

    Entries are validated on use, so a broken one for some other cluster is no obstacle.
    """

    def __init__(self, paths: list[Path]) -> None:
        self.where = os.pathsep.join(map(str, paths))
        self.current_context = ""
        self._entries: dict[str, dict[str, tuple[Path, object]]] = {
            "context": {},
            "cluster": {},
            "user": {},
        }
        for path in paths:
            self._add(path, _parse_file(path))

    def _add(self, path: Path, document: dict[str, Any]) -> None:
        self.current_context = self.current_context or str(document.get("current-context") or "")
        for kind, known in self._entries.items():
            entries = document.get(f"{kind}s") or []
            if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
                raise ConfigError(f"kubeconfig {path}: '{kind}s' must be a list of named entries")
            for entry in entries:
                known.setdefault(str(entry.get("name", "")), (path, entry.get(kind) or {}))

    def choices(self, kind: str) -> str:
        names = ", ".join(map(repr, sorted(self._entries[kind])))
        return f"Its {kind}s are {names}" if names else f"It defines no {kind}s"

    def get(self, kind: str, name: str, model: type[_S]) -> _S:
        if name not in self._entries[kind]:
            raise ConfigError(
                f"kubeconfig {self.where} has no {kind} {name!r}. {self.choices(kind)}"
            )
        path, raw = self._entries[kind][name]
        try:
            return model.model_validate(raw, context=path.absolute().parent)
        except ValidationError as error:
            raise ConfigError(
                f"kubeconfig {path}, {kind} {name!r}: {describe_invalid_fields(error)}"
            ) from None


def describe_invalid_fields(error: ValidationError) -> str:
    """The invalid fields, without their values, which may be secret."""
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")
        for fault in error.errors()
    )


def _from_files(merged: _MergedKubeconfig, name: str | None) -> Profile:
    name = name or merged.current_context
    if not name:
        raise ConfigError(
            f"kubeconfig {merged.where} has no current-context. {merged.choices('context')}. "
            "Pass --context or run `kubectl config use-context`"
        )
    context = merged.get("context", name, _KubeconfigContext)
    cluster = merged.get("cluster", context.cluster, KubeconfigCluster)
    origin = f"context {name!r} of {merged.where}"
    return Profile(
        origin=origin,
        url=_parse_server(cluster.server, origin),
        namespace=context.namespace,
        cluster=cluster,
        user=merged.get("user", context.user, KubeconfigUser)
        if context.user
        else KubeconfigUser.model_validate({}),
    )


def _parse_file(path: Path) -> dict[str, Any]:
    data = read_file(path, "kubeconfig")
    document = load(f"kubeconfig {path}", data, as_kubectl, kubeconfig=True).value
    if not isinstance(document, dict | None):
        raise ConfigError(f"{path} is not a kubeconfig: expected clusters, users and contexts")
    return document or {}


def _parse_server(server: str, origin: str) -> URL:
    try:
        url = URL(server if "://" in server else f"https://{server}")
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError(f"{origin}: the server must be a URL like https://host:6443")
    if url.user or url.password:
        raise ConfigError(f"{origin}: move the password from the server's URL to a user entry")
    return url.with_path(url.raw_path.rstrip("/"), encoded=True)
