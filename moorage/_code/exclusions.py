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
    secret.json secret.y*ml secrets.json secrets.toml secrets.y*ml secrets.txt secrets.ini
    credentials.csv credentials.txt credentials.ini credentials.toml *_accessKeys.csv
    .token .*[_-]token *api[_-]key *api[_-]key.txt *api[_-]keys.txt token.pickle
    .htpasswd .my.cnf .passwd-s3fs .databrickscfg .comet.config clearml.conf .modal.toml
    """
)
_CREDENTIAL_FOLDERS = _any_of(
    """
    .env .envs .secrets .ssh .gnupg .aws .azure .gcloud .oci .kube .docker .config .huggingface
    .kaggle
    """
)
_CREDENTIAL_PATHS = ".dvc/config.local", "secrets/*.txt", "secrets/*.json"
# An editor's or a person's copy of a file has the same content: `.env~`, `#.env#`, `.tls.key.swp`.
_MARK_OF_A_COPY = re.compile(
    r"(?i)^#|#$|~$|\.(sw[a-p]|bak|backup|old|orig|save)\d*$|( copy( \d+)?| ?\(\d+\))(?=(\.\w+)?$)"
)
_GENERATED = _any_of(
    """
    .git .hg .svn .jj .venv .tox .nox .pixi node_modules .terraform .DS_Store
    __pycache__ *.pyc .cache .mypy_cache .pytest_cache .ruff_cache .ipynb_checkpoints
    """
)
_MARKS_OF_GENERATED = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
# This finds a file that has nothing but one token, since a longer program with one must still run.
# The prefixes are those of Hugging Face, GitHub, GitLab, Slack, PyPI, OpenAI and Anthropic.
_ONLY_A_TOKEN = re.compile(
    rb"""\W*+(\w++ *[=:] *["']?|export \w++=["']?)?"""
    rb"(hf_|gh[oprsu]_|github_pat_|glpat-|xox[abp]-|pypi-|sk-)"
    rb"(?=[\w-]{0,200}[A-Za-z0-9]{16})[\w-]++\W*+"
)
_KUBECONFIG_TOKEN = re.compile(rb"""(?m)^ +"?token"?: *["']?[\w.~+/-]{16}""")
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
    is_secret = _CREDENTIAL_FOLDERS.match(path.name) if is_folder else _is_credential_file(path)
    return Reason.CREDENTIALS if is_secret else None


def _is_credential_file(path: Path) -> bool:
    original = _MARK_OF_A_COPY.sub("", path.name)
    names = path.name, original, original.removeprefix(".")  # Vim hides its copy with a dot.
    return any(map(_CREDENTIAL_FILES.match, names)) or any(map(path.match, _CREDENTIAL_PATHS))


def is_generated(folder: Path) -> bool:
    """Whether it is a virtual environment or a cache, under whatever name."""
    return any((folder / mark).exists() for mark in _MARKS_OF_GENERATED)


def has_credential(content: bytes) -> bool:
    return bool(
        any(pattern.search(content) for pattern in _PRIVATE_KEYS)
        or _ONLY_A_TOKEN.fullmatch(content)
        or (b"current-context" in content and _KUBECONFIG_TOKEN.search(content))
    )
