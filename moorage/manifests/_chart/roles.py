"""The manager's accounts and roles. Each rule stands under the condition that calls for it."""

import json
from collections.abc import Iterable
from typing import Any

from controller import Json
from controller.manifests import Permission, cluster_role
from moorage.manifests._chart.shared import ANY_KIND, ANY_NAMESPACE, ANY_SPOKES
from moorage.manifests._chart.template import (
    DERIVED,
    fragment,
    given_key,
    indented,
    items,
    template,
)
from moorage.manifests._names import name_for
from moorage.manifests._rbac import HUB_ACCOUNT, rbac
from moorage.settings import Settings

_LEASE_NAMESPACE = "lease-namespace"
# The keys are the values of `$derived.role`.
_ROLES: dict[str, Json] = {
    "unified": {},
    "dispatcher": {"mode": "dispatcher"},
    "runner": {"mode": "runner"},
    "hub": {"mode": "dispatcher", "multicluster": True},
    "hubWithSpokes": {"mode": "dispatcher", "multicluster": True, "appWrapper": ANY_SPOKES},
    "spoke": {"mode": "runner", "multicluster": True},
}


def templates() -> dict[str, str]:
    # A spoke has every object, and a name that is unlike any other word in them.
    settings = _settings("spoke")
    name, objects = name_for(settings), rbac(settings)

    def named(wanted: str) -> list[Json]:
        return [each for each in objects if each["metadata"]["name"] == wanted]

    manager_rules, manager = _account("moorage.managerRules", named(name), list(_ROLES))
    hub_rules, hub = _account("moorage.hubRules", named(HUB_ACCOUNT), ["spoke"], HUB_ACCOUNT)
    placeholders = {
        name: "$derived.name",
        ANY_NAMESPACE: "quote .",
        _LEASE_NAMESPACE: "quote $derived.leaseNamespace",
        ANY_KIND.group: "quote .group",
        ANY_KIND.plural: "quote .plural",
    }
    parts = [
        DERIVED,
        *manager,
        *named(f"{name}-leader-election"),
        *items("if $derived.metricsSecure", named(f"{name}-metrics-auth")),
        *items('if eq $derived.role "spoke"', hub),
    ]
    return {
        "rbac.yaml": template(parts, placeholders),
        "_namespaced_rules.tpl": template([manager_rules, hub_rules], placeholders),
    }


def _account(
    rules_name: str, objects: list[Json], roles: list[str], name: str = ""
) -> tuple[str, list[object]]:
    """Returns the rules that a namespace can hold, and the objects that include them."""
    account, wide, wide_binding, local, local_binding = objects
    if not name:
        account["metadata"] |= given_key("annotations", "$.Values.serviceAccountAnnotations")
    included = indented(f'include "{rules_name}" $derived | trim')
    wide["rules"] = [
        *(rule for rule in wide["rules"] if "resourceNames" in rule),
        *_rules("ClusterRole", roles, name, "$derived"),
        *items("if not $derived.namespaces", [included]),
    ]
    local["rules"] = [included]
    in_each = items("range $derived.namespaces", [local, local_binding])
    rules = fragment(rules_name, _rules("Role", roles, name, "$"))
    return rules, [account, wide, wide_binding, *in_each]


def _rules(kind: str, roles: list[str], name: str, derived: str) -> list[Any]:
    def granted(role: str, **features: bool) -> set[Permission]:
        settings = _settings(role, **features)
        wanted = kind, name or name_for(settings)
        (found,) = (o for o in rbac(settings) if (o["kind"], o["metadata"]["name"]) == wanted)
        return {
            Permission(rule["apiGroups"][0], resource, (verb,))
            for rule in found["rules"]
            if "resourceNames" not in rule
            for resource in rule["resources"]
            for verb in rule["verbs"]
        }

    always = {role: granted(role) for role in roles}
    rules = _by_role(always, derived)
    for head, feature in (
        (f"if {derived}.savesLogs", "logs"),
        (f"range {derived}.allowedKinds", "kind"),
    ):
        added = {role: granted(role, **{feature: True}) - always[role] for role in roles}
        if any(added.values()):
            rules += items(head, _by_role(added, derived))
    return rules


def _by_role(granted: dict[str, set[Permission]], derived: str) -> list[Any]:
    """Groups the permissions by the roles that have them."""
    groups: dict[tuple[str, ...], list[Permission]] = {}
    for permission in set().union(*granted.values()):
        holders = tuple(role for role in granted if permission in granted[role])
        groups.setdefault(holders, []).append(permission)
    rules: list[Any] = []
    for holders in sorted(groups, key=lambda each: (-len(each), each)):
        listed = cluster_role("", groups[holders])["rules"]
        is_for_all = len(holders) == len(granted)
        rules += listed if is_for_all else items(f"if has {derived}.role {_list(holders)}", listed)
    return rules


def _list(words: Iterable[str]) -> str:
    return f"(list {' '.join(map(json.dumps, words))})"


def _settings(role: str, *, logs: bool = False, kind: bool = False) -> Settings:
    kinds = {"allowedKinds": [ANY_KIND] if kind else []}
    return Settings.model_validate(
        _ROLES[role]
        | {
            "namespaces": [ANY_NAMESPACE],
            "leaderElectionNamespace": _LEASE_NAMESPACE,
            "appWrapper": _ROLES[role].get("appWrapper", {}) | kinds,
            "logs": {"save": logs},
        }
    )
