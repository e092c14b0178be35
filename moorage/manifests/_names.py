"""How the objects are named and labelled."""

from hashlib import sha256

import orjson

from controller import Json
from moorage.settings import Settings

NAMESPACE = "moorage-system"
ACCOUNT = "moorage"
"""The name of the service account, of its role and binding, and of the Deployment."""
LABELS = {"app.kubernetes.io/name": "moorage"}
PRUNE = "moorage.dev/prune"
"""The annotation of a CRD that lists the fields which it may lose, with commas between them."""


def name_for(settings: Settings) -> str:
    """A runner has objects of its own, so that it can be deployed beside a dispatcher."""
    return f"{ACCOUNT}-runner" if settings.mode == "runner" else ACCOUNT


def metadata(name: str, namespace: str | None = None) -> Json:
    return {"name": name, **({"namespace": namespace} if namespace else {}), "labels": {**LABELS}}


def digest(content: object) -> str:
    """Returns a suffix for a name that must change whenever the content does."""
    return sha256(orjson.dumps(content, option=orjson.OPT_SORT_KEYS)).hexdigest()[:10]
