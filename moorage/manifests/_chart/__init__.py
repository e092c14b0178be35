"""The Helm chart. Its templates are the manifests' own objects, with Helm's actions put in.

Each module prints objects for settings that hold placeholders, and replaces those with actions.
A test holds `helm template` equal to `moorage manifests`.

template     prints objects that have actions in them
shared       the CRDs, the policies and the tenants' roles
roles        the manager's accounts and rights
manager      its pods and its webhook
monitoring   what Prometheus and Grafana need
schema       values.schema.json
text/        the files that are written by hand, with `@@name` for each fact that Python knows
"""

import json
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from string import Template
from textwrap import indent

import yaml

from controller._manifests.container import ADDRESS_PATTERN
from controller.manifests import allow
from moorage import wiring
from moorage.manifests._chart import manager, monitoring, roles, shared
from moorage.manifests._chart.schema import schema
from moorage.manifests._deployment import ADDRESS_KEYS, addresses
from moorage.manifests._names import ACCOUNT, DEFAULT_IMAGE, GENERATED, name_for
from moorage.manifests._settings import CONFIG_MAP, SECRET, SECRET_OPTION, URL_WITH_SECRET
from moorage.settings import Settings
from reconcilers.task.registry import installed

_BY_HAND = ("Chart.yaml", "values.yaml", "templates/_helpers.tpl", "templates/NOTES.txt")


class _Text(Template):
    delimiter = "@@"  # Helm's templates use the dollar sign themselves.


def chart(config: Path) -> dict[str, str]:
    """The text of each path. The alerts and the dashboard are taken from the folder `config`."""
    facts, folder = _facts(), files(__name__) / "text"
    texts = {
        path: _Text((folder / Path(path).name).read_text("utf-8")).substitute(facts)
        for path in _BY_HAND
    }
    templates = shared.templates() | roles.templates() | manager.templates()
    templates |= monitoring.templates(config)
    texts |= {f"templates/{name}": text for name, text in templates.items()}
    return {
        **{path: _header(path) + text for path, text in texts.items()},
        **monitoring.included_files(config),
        "values.schema.json": json.dumps(schema(), indent=2, ensure_ascii=False) + "\n",
    }


def _header(path: str) -> str:
    return f"{{{{/* {GENERATED} */ -}}}}\n" if path.startswith("templates/") else f"# {GENERATED}\n"


def _facts() -> dict[str, str]:
    settings = Settings()
    kinds = (each.model_dump() for each in settings.app_wrapper.allowed_kinds)
    own_groups = sorted({allow(each, ()).group for each in wiring.ALL_RESOURCES})
    ports = (
        {"name": name, "key": ADDRESS_KEYS[name], "address": address}
        for name, address in addresses(settings).items()
    )
    return {
        "version": version("moorage"),
        "image": DEFAULT_IMAGE,
        "name": ACCOUNT,
        "runnerName": name_for(Settings(mode="runner")),
        "configMap": CONFIG_MAP,
        "secret": SECRET,
        "addressPattern": ADDRESS_PATTERN,
        "secretOption": SECRET_OPTION,
        "urlWithSecret": URL_WITH_SECRET,
        "ownGroups": " ".join(map(json.dumps, own_groups)),
        "plugins": " ".join(map(json.dumps, installed())),
        "allowedKinds": "\n".join(f"- {json.dumps(each)}" for each in kinds),
        "ports": "\n".join(f"- {json.dumps(each)}" for each in ports),
        **{name: _as_value(value) for name, value in manager.default_values().items()},
    }


def _as_value(value: object) -> str:
    if isinstance(value, dict | list):
        return indent(yaml.safe_dump(value, sort_keys=False), "  ").rstrip()
    return str(value)
