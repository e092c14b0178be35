"""Settings, turned back into the file that the manager's pods read."""

import re
from typing import Any

from pydantic import BaseModel

from controller import Json
from controller.errors import ConfigError
from controller.manifests import to_yaml
from moorage.manifests._names import NAMESPACE, digest, metadata
from moorage.settings import Settings

CONFIG_MAP, FILE = "moorage-settings", "settings.yaml"
SECRET = "moorage-environment"
"""If it exists, its keys become the manager's environment."""

# obstore takes each credential under several names, such as aws_session_token and token.
SECRET_OPTION = r"(?i)secret|password|token$|(access|account|master|sas|customer)_key|^key$"
URL_WITH_SECRET = r"://[^/@]*:[^/@]*@|[?&]sig="


def config_map(settings: Settings) -> Json:
    """Its name follows its content, so that a change rolls the pods and a rollback undoes it."""
    _refuse_secrets(settings)
    data = {FILE: to_yaml([_as_written(settings)]).removeprefix("---").lstrip()}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(f"{CONFIG_MAP}-{digest(data)}", NAMESPACE),
        "data": data,
    }


def _as_written(section: BaseModel) -> Json:
    """Returns only what was set, so that the defaults are those of the image."""
    written: dict[str, Any] = section.model_dump(mode="json", by_alias=True, exclude_unset=True)
    for name, field in type(section).model_fields.items():
        key, value = field.alias or name, getattr(section, name)
        if key in written and isinstance(value, BaseModel):
            written[key] = _as_written(value)
        elif key in written and isinstance(value, float):  # A float is a duration.
            written[key] = f"{value:.9f}".rstrip("0").rstrip(".") + "s"
    return written


def _refuse_secrets(settings: Settings) -> None:
    data = settings.task.data
    values = {"root": data.root or ""} | {f"options.{k}": v for k, v in data.options.items()}
    for key, value in values.items():
        name = key.removeprefix("options.")
        if re.search(SECRET_OPTION, name) or re.search(URL_WITH_SECRET, value):
            raise ConfigError(
                f"task.data.{key} holds a credential, which would be readable in a ConfigMap.\n"
                f"Take it out, and put it in the Secret {NAMESPACE}/{SECRET} as the store's "
                "variable, such as AWS_SECRET_ACCESS_KEY. That Secret is the manager's environment."
            )
