"""What is never sent, whatever the ignore files say, and the reasons that the user is given."""

import fnmatch
import re
from enum import StrEnum
from pathlib import Path


class Reason(StrEnum):
    CREDENTIALS = "may hold credentials"
    LINK = "links to what is not sent"
    SPECIAL = "not regular files"
    IGNORED = "ignored"
    GENERATED = "version control, environments and caches"


def _any_of(globs: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs.split())), re.IGNORECASE)


_CREDENTIAL_FILES = _any_of(
    """
    .env .env[._-]* *.env .envrc .flaskenv .secrets .secrets.* .*_history
    id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk
    *.pem *.key *.p8 *.p12 *.pfx *.jks *.keystore *.ppk *.keytab *.kdbx
    .netrc _netrc .git-credentials .pypirc .npmrc .pgpass .s3cfg .boto .dockercfg .vault-token
    kubeconfig kubeconfig.y*ml *.kubeconfig rclone.conf kaggle.json *.tfstate *.tfstate.*
    credentials credentials.json credentials.y*ml *_credentials.json client_secret*.json
    secrets.json secrets.toml secrets.y*ml
    """
)
_CREDENTIAL_FOLDERS = _any_of(
    ".env .secrets .ssh .gnupg .aws .azure .gcloud .kube .docker .config .huggingface .kaggle"
)
_GENERATED = _any_of(
    """
    .git .hg .svn .jj .venv .tox .nox .pixi node_modules .terraform .DS_Store
    __pycache__ *.pyc .cache .mypy_cache .pytest_cache .ruff_cache .ipynb_checkpoints
    """
)
_MARKS_OF_GENERATED = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
# A key has a line break after its header, which may be escaped, as in a service account's JSON. A
# program that only mentions the header has none. The others are PuTTY's, age's and a kubeconfig's.
_PRIVATE_KEYS = [
    re.compile(pattern)
    for pattern in (
        rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY( BLOCK)?-----(\s*\n|(\\+[rn]|\s)+[\w+/]{16})",
        rb"PuTTY-User-Key-File-\d: ",
        rb"AGE-SECRET-KEY-1[A-Z0-9]{58}",
        rb"""client-key-data"?: *["']?[\w+/]{16}""",
    )
]


def reason_by_name(path: Path, *, is_folder: bool) -> Reason | None:
    if _GENERATED.match(path.name):
        return Reason.GENERATED
    if (_CREDENTIAL_FOLDERS if is_folder else _CREDENTIAL_FILES).match(path.name):
        return Reason.CREDENTIALS
    return None


def is_generated(folder: Path) -> bool:
    """Whether it is a virtual environment or a cache, under whatever name."""
    return any((folder / mark).exists() for mark in _MARKS_OF_GENERATED)


def has_private_key(content: bytes) -> bool:
    return any(pattern.search(content) for pattern in _PRIVATE_KEYS)
