"""What `moorage install` would apply. It outlives the release, as the jobs do.

The CRDs are templates, because Helm never upgrades those of a chart's folder `crds`. The policies
stay with them: a job that was submitted with no policy would later run with the manager's rights.
"""

import json

from controller import Json
from moorage.manifests._chart.template import (
    DERIVED,
    Action,
    fragment,
    indented,
    items,
    template,
)
from moorage.manifests._crds import crds
from moorage.manifests._names import DIGEST_LENGTH
from moorage.manifests._policy import policy
from moorage.manifests._queued_policy import queued_policies
from moorage.manifests._tenants import tenant_roles
from moorage.settings import Settings
from reconcilers.appwrapper.settings import AllowedKind

IS_FIRST = "if not $.Values.besideDispatcher"
ANY_KIND = AllowedKind(group="anygroup", kind="AnyKind", plural="anyplural")
ANY_NAMESPACE = "any-namespace"
ANY_SPOKES = {"spokes": [{"name": "any", "kubeconfig": "any"}]}
_WRAPPERS = "moorage-appwrappers"
_WRAPPERS_SPEC = "moorage.appWrapperPolicy"


def templates() -> dict[str, str]:
    return {
        "crds.yaml": template(items(IS_FIRST, _kept(crds()))),
        "tenant_roles.yaml": template(items(IS_FIRST, _kept(tenant_roles()))),
        **_policies(),
    }


def _kept(objects: list[Json]) -> list[Json]:
    for each in objects:
        each["metadata"].setdefault("annotations", {})["helm.sh/resource-policy"] = "keep"
    return objects


def _policies() -> dict[str, str]:
    settings = Settings.model_validate(
        {"mode": "runner", "appWrapper": {"allowedKinds": [ANY_KIND]}}
    )
    objects = _kept(policy(settings))
    wrappers = [each for each in objects if each["metadata"]["name"] == _WRAPPERS]
    fixed = [each for each in objects if each not in wrappers]
    queued = items('if ne $derived.mode "runner"', _kept(queued_policies()))
    return {
        "policy.yaml": template([DERIVED, *items(IS_FIRST, [*fixed, *queued])]),
        "appwrapper_policy.yaml": _wrapper_policy(*wrappers),
    }


def _wrapper_policy(rules: Json, binding: Json) -> str:
    """Its first validation answers a probe, whose name holds the digest of all the rest."""
    spec = rules["spec"]
    probe, *fixed, of_kind = spec["validations"]
    spec["validations"] = [*fixed, *items("range $derived.allowedKinds", [of_kind])]
    before, dash, rest = probe["expression"].rpartition("-")
    expression = json.dumps(f"{before}{dash}%s{rest[DIGEST_LENGTH:]}")
    steps = [
        f'$spec := include "{_WRAPPERS_SPEC}" $derived | fromYaml',
        f"$digest := toRawJson $spec | sha256sum | trunc {DIGEST_LENGTH}",
        f'$probe := dict "expression" (printf {expression} $digest) '
        f'"message" {json.dumps(probe["message"])}',
        '$_ := set $spec "validations" (prepend $spec.validations $probe)',
    ]
    qualified = f"{ANY_KIND.kind}.{ANY_KIND.group}"
    rules["spec"] = {indented("toYaml $spec"): None}
    return template(
        [
            fragment(_WRAPPERS_SPEC, {Action("$derived := ."): None, **spec}),
            DERIVED,
            *items(IS_FIRST, [*map(Action, steps), rules, binding]),
        ],
        {
            f'"{qualified}"': 'join ", " $derived.quotedKinds',
            qualified: ".qualifiedKind",
            f"{ANY_KIND.plural}.{ANY_KIND.group}": ".qualifiedPlural",
            ANY_KIND.group: ".group",
            ANY_KIND.plural: ".plural",
        },
    )
