"""The objects of `config/prometheus` and `config/grafana`, each behind a value."""

import json
from pathlib import Path

import yaml

from controller import Json
from moorage.manifests._chart.template import (
    DERIVED,
    Pipeline,
    given_keys,
    indented,
    items,
    keys,
    template,
)
from moorage.manifests._names import GENERATED, metadata

_RULES, _DASHBOARD = "files/rules.yaml", "files/moorage.json"
_FOR_HTTPS = ("scheme", "authorization")


def included_files(config: Path) -> dict[str, str]:
    """These are no templates, because Prometheus and Grafana use double braces themselves."""
    (rules,) = _read(config / "prometheus/rules.yaml")
    return {
        _RULES: f"# {GENERATED}\n{yaml.safe_dump(rules['spec'], sort_keys=False, width=100)}",
        _DASHBOARD: (config / "grafana/moorage.json").read_text("utf-8"),
    }


def templates(config: Path) -> dict[str, str]:
    reader = items("if $derived.metricsSecure", _read(config / "prometheus/reader.yaml"))
    (rules,) = _read(config / "prometheus/rules.yaml")
    rules["spec"] = {indented(f'$.Files.Get "{_RULES}" | fromYaml | toYaml'): None}
    parts = [
        DERIVED,
        *_enabled("serviceMonitor", _monitor(config), *reader),
        *_enabled("rules", rules),
        *_enabled("dashboard", _dashboard(config)),
    ]
    return {"monitoring.yaml": template(parts)}


def _enabled(name: str, labelled: Json, *others: object) -> list[object]:
    labelled["metadata"]["labels"] |= given_keys(f"$.Values.monitoring.{name}.labels")
    return items(f"if $.Values.monitoring.{name}.enabled", [labelled, *others])


def _monitor(config: Path) -> Json:
    (monitor,) = _read(config / "prometheus/monitor.yaml")
    (endpoint,) = monitor["spec"]["endpoints"]
    endpoint["interval"] = Pipeline("quote $.Values.monitoring.serviceMonitor.interval")
    secure = {key: endpoint.pop(key) for key in _FOR_HTTPS}
    default = f"`{json.dumps(endpoint.pop('tlsConfig'))}` | fromJson"
    given = indented(f"$.Values.monitoring.serviceMonitor.tlsConfig | default ({default}) | toYaml")
    endpoint |= keys("if $derived.metricsSecure", secure | {"tlsConfig": {given: None}})
    return monitor


def _dashboard(config: Path) -> Json:
    (kustomization,) = _read(config / "grafana/kustomization.yaml")
    (generator,) = kustomization["configMapGenerator"]
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(generator["name"], generator["namespace"]),
        "data": {Path(_DASHBOARD).name: Pipeline(f'$.Files.Get "{_DASHBOARD}" | quote')},
    }


def _read(file: Path) -> list[Json]:
    return list(yaml.safe_load_all(file.read_text("utf-8")))
