"""Keeps credentials current for as long as the process runs.

Tokens expire and certificates rotate. Requests read an immutable `CredentialSet`. One task at a
time replaces it, when it is due or when the server has refused it.
"""

import asyncio
import base64
import math
import ssl
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote

from controller._http.exec_plugin import PluginCredential, run_plugin
from controller._http.kubeconfig import KubeconfigUser, Profile, read_file
from controller._http.tls import TlsFiles, build_context, read_tls_files
from controller.errors import ConfigError
from controller.logs import _logger

# This is client-go's interval for token files, in seconds. It also applies to certificates.
REREAD_INTERVAL = 60
# This pause, in seconds, keeps a failing plugin from running for every request.
RETRY_INTERVAL = 10

Headers = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class CredentialSet:
    headers: Headers = field(repr=False)
    tls: ssl.SSLContext | None
    renewals: int
    """How many renewals a 401 has caused, including those that gave the same credentials."""
    problem: str | None = field(default=None, compare=False)
    """Why the last renewal failed, if it did."""


class Credentials:
    current: CredentialSet

    def __init__(self, profile: Profile) -> None:
        self.due = -math.inf
        """From this loop time on, call `refresh` before using `current`."""
        self.are_withheld = profile.url.scheme != "https" and _has_credentials(profile.user)
        """As with kubectl, a server without TLS gets no credentials, and no plugin is run."""
        self._profile = profile
        self._grant: PluginCredential | None = None
        self._tls_files: TlsFiles | None = None
        self._tls: ssl.SSLContext | None = None
        self._renewals = 0
        self._refreshing: asyncio.Task[None] | None = None
        if self.are_withheld:
            _logger().warning(
                "Credentials are not sent over plain HTTP. Use an https:// server",
                server=str(profile.url),
            )
        elif _oidc_token(profile.user) and not (profile.user.token or profile.user.token_file):
            _logger().warning(
                "The oidc auth-provider's token will not be renewed. Use an exec plugin (kubelogin)"
            )

    async def load(self) -> None:
        """Reads every source, or raises ConfigError and leaves `current` as it was."""
        try:
            headers = _impersonation(self._profile.user)
            if authorization := await self._authorization():
                headers += (("Authorization", authorization),)
            if not all(value.isprintable() for _, value in headers):
                raise ConfigError("a token or a name holds a line break or a control character")
            tls = await asyncio.to_thread(self._tls_context)
        except ConfigError as error:
            raise ConfigError(f"{self._profile.origin}: {error}") from None
        self.current = CredentialSet(headers, tls, self._renewals)
        lifetime = self._grant_lifetime()
        # A token that is already expired means that the clocks disagree, so the server decides.
        self._due_in(min(lifetime, REREAD_INTERVAL) if lifetime > 0 else RETRY_INTERVAL)

    async def refresh(self, *, refused: CredentialSet | None = None) -> CredentialSet:
        """Loads again, once for all concurrent callers.

        On failure the old credentials stay in use: they may well be valid, and only the server
        can say that they are not.
        """
        if refused is None or self._refreshing:
            await self._join_reload()
        # A routine reload keeps an unexpired grant, so it may not have replaced what was refused.
        if self.current == refused:
            if self._refreshing is None:
                self._grant = None
                self._renewals += 1
            await self._join_reload()
        return self.current

    def reread_soon(self) -> None:
        """Make the next request look for rotated files."""
        self.due = -math.inf

    async def aclose(self) -> None:
        if task := self._refreshing:
            task.cancel()
            await asyncio.wait([task])

    async def _join_reload(self) -> None:
        if self._refreshing is None:
            self._refreshing = asyncio.create_task(self._reload(), name="refresh credentials")
        # A caller that runs out of time must not abort the login that others wait for.
        await asyncio.shield(self._refreshing)

    async def _reload(self) -> None:
        try:
            await self.load()
        except ConfigError as error:
            _logger().warning("Cannot refresh credentials", error=str(error))
            self.current = replace(self.current, renewals=self._renewals, problem=str(error))
            self._due_in(RETRY_INTERVAL)
        finally:
            self._refreshing = None

    def _due_in(self, seconds: float) -> None:
        self.due = asyncio.get_running_loop().time() + seconds

    def _grant_lifetime(self) -> float:
        expiry = self._grant.expiration_timestamp if self._grant else None
        return expiry.timestamp() - time.time() if expiry else math.inf

    async def _authorization(self) -> str | None:
        user = self._profile.user
        if self.are_withheld:
            return None
        # As in client-go, the file takes precedence over `token`, because it can be renewed.
        if user.token_file:
            return f"Bearer {await asyncio.to_thread(_read_token, user.token_file)}"
        if user.token:
            return f"Bearer {user.token.strip()}"
        if provider := user.auth_provider:
            if token := _oidc_token(user):
                return f"Bearer {token}"
            raise ConfigError(
                f"cannot log in through the auth-provider {provider.name!r}. "
                "Switch to its exec plugin"
            )
        if user.username:
            return f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
        # As in client-go, a plugin runs only for a user who has no other credentials.
        if user.exec and not (user.client_certificate or user.client_certificate_data):
            if self._grant is None or self._grant_lifetime() <= 0:
                self._grant = await run_plugin(user.exec, self._profile.cluster)
            return f"Bearer {self._grant.token.strip()}" if self._grant.token else None
        return None

    def _tls_context(self) -> ssl.SSLContext | None:
        if self._profile.url.scheme != "https":
            return None
        tls_files = read_tls_files(self._profile)
        if (grant := self._grant) and grant.client_certificate_data:
            tls_files = TlsFiles(
                tls_files.authority,
                grant.client_certificate_data.encode(),
                grant.client_key_data.encode(),
            )
        # aiohttp pools connections by TLS context, so only a new context replaces them.
        if tls_files != self._tls_files:
            verify = not self._profile.cluster.insecure_skip_tls_verify
            self._tls, self._tls_files = build_context(tls_files, verify=verify), tls_files
        return self._tls


def _has_credentials(user: KubeconfigUser) -> bool:
    certificate = user.client_certificate or user.client_certificate_data
    return any(
        (user.token, user.token_file, user.username, user.auth_provider, user.exec, certificate)
    )


def _read_token(path: Path) -> str:
    try:
        token = read_file(path, "token file").decode().strip()
    except UnicodeError:
        raise ConfigError(f"the token file {path} is not text. Check its path") from None
    if not token:
        raise ConfigError(f"the token file {path} is empty")
    return token


def _oidc_token(user: KubeconfigUser) -> str:
    """The stored ID token. Using the refresh token would rotate it, and so log kubectl out."""
    if user.auth_provider and user.auth_provider.name == "oidc":
        return user.auth_provider.config.get("id-token", "").strip()
    return ""


def _impersonation(user: KubeconfigUser) -> Headers:
    details = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    details += [("Impersonate-Group", group) for group in user.as_groups]
    details += [
        (f"Impersonate-Extra-{quote(key, safe='')}", value)
        for key, values in user.as_user_extra.items()
        for value in values
    ]
    if user.as_user:
        return (("Impersonate-User", user.as_user), *details)
    if details:
        raise ConfigError("as-uid, as-groups and as-user-extra need a user. Add `as`")
    return ()
