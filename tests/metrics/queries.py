"""The PromQL that config/ ships."""

import json
import re
from pathlib import Path
from string import Template

import yaml

CONFIG = Path(__file__).parents[2] / "config"
JOB = "moorage-metrics"
"""What the ServiceMonitor gives, and the alerts expect."""


def rule_groups():
    """As a rule file of Prometheus."""
    return yaml.safe_load((CONFIG / "prometheus/rules.yaml").read_text())["spec"]


def alerts():
    return {rule["alert"]: rule for group in rule_groups()["groups"] for rule in group["rules"]}


def panels():
    return json.loads((CONFIG / "grafana/moorage.json").read_text())["panels"]


def queries():
    """Those of the dashboard and of the alerts, with the variables filled in."""
    shown = [target["expr"] for panel in panels() for target in panel.get("targets", ())]
    values = {"job": JOB, "resource": "nvidia.com/gpu", "__rate_interval": "2m"}
    filled = [Template(each).substitute(values) for each in shown]
    return filled + [rule["expr"] for rule in alerts().values()]


def metric_names(query):
    """Each metric in these queries has a selector. `up` is Prometheus's own."""
    return set(re.findall(r"(\w+)\{", query))
