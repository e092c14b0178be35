"""The admission policies that keep an author from borrowing the manager's rights.

The API server evaluates them, since only it knows who the author is. They match no subresource and
none of the kinds that we create, so the manager's own writes never meet them.
"""

import json

from controller import Json
from controller.manifests import allow
from moorage.manifests._names import digest, metadata
from moorage.settings import Settings
from reconcilers.appwrapper import AppWrapper
from reconcilers.appwrapper.settings import AllowedKind
from reconcilers.task import Task

IN_FORCE = "the policy is in force"

_API_VERSION = "admissionregistration.k8s.io/v1"
_WRAPPER_VERSION, _TASK_VERSION = "v1beta1", "v1alpha1"

# `dyn`, because the type checker knows no field of a template.
_TEMPLATES = (
    "dyn(object).?spec.?resources.?GenericItems.orValue([])"
    ".filter(item, has(item.generictemplate)).map(item, item.generictemplate)"
)
# As the runner reads it: the group is all before the last slash, and case matters.
_KINDS = (
    "variables.templates.map(t, t.kind + (t.apiVersion.lastIndexOf('/') > 0"
    " ? '.' + t.apiVersion.substring(0, t.apiVersion.lastIndexOf('/')) : ''))"
)
_ELSEWHERE = (
    "variables.templates.map(t, t.?metadata.?namespace.orValue(''))"
    ".filter(name, !(name in ['', request.namespace]))"
)
_RESOURCES_CHANGE = (
    "request.operation == 'CREATE' || object.?spec.?resources != oldObject.?spec.?resources"
)
_NEVER_DISPATCHED = (
    "request.operation == 'CREATE' || (!oldObject.?status.?dispatchTimestamp.hasValue()"
    " && oldObject.?status.?state.orValue('') in ['', 'Pending']"
    " && oldObject.?status.?attempt.orValue(0) == 0)"
)


def policy(settings: Settings) -> list[Json]:
    """Each policy, followed by its binding."""
    objects = []
    for name, spec in (("appwrappers", _wrappers(settings)), ("tasks", _tasks())):
        name = f"moorage-{name}"
        spec["validations"].insert(0, _answer_probe(spec))
        binding = {"policyName": name, "validationActions": ["Deny"]}
        objects += [
            _object("ValidatingAdmissionPolicy", name, spec),
            _object("ValidatingAdmissionPolicyBinding", name, binding),
        ]
    return objects


def probes(settings: Settings) -> list[Json]:
    """Jobs whose dry run is refused with `IN_FORCE`, once just these policies are."""
    task = {"container": {"image": "probe"}}
    return [
        {
            "apiVersion": f"{allow(kind, ()).group}/{version}",
            "kind": kind.__name__,
            "metadata": {"name": _probe_name(rules), "namespace": "default"},
            "spec": spec,
        }
        for kind, version, rules, spec in (
            (AppWrapper, _WRAPPER_VERSION, _wrappers(settings), {"resources": {}}),
            (Task, _TASK_VERSION, _tasks(), task),
        )
    ]


def _wrappers(settings: Settings) -> Json:
    allowed = settings.app_wrapper.allowed_kinds
    listed = json.dumps([_qualified(each.kind, each.group) for each in allowed])
    variables = {
        "templates": _TEMPLATES,
        "kinds": _KINDS,
        "unlisted": f"variables.kinds.filter(kind, !(kind in {listed}))",
        "elsewhere": _ELSEWHERE,
    }
    return {
        **_matching(AppWrapper, _WRAPPER_VERSION, "CREATE", "UPDATE"),
        # Finalizers, labels and the priority stay writable, whoever wrote the resources and when.
        "matchConditions": [{"name": "resources-change", "expression": _RESOURCES_CHANGE}],
        "variables": [{"name": name, "expression": text} for name, text in variables.items()],
        "validations": [
            {
                "expression": _NEVER_DISPATCHED,
                "message": "spec.resources cannot change once the AppWrapper has been dispatched: "
                "delete it and submit it again",
            },
            _none_of(
                "unlisted",
                "the kind {} may not be wrapped here: check the item's apiVersion and kind, or "
                "have an administrator add it to appWrapper.allowedKinds",
            ),
            _none_of(
                "elsewhere",
                "an item is in the namespace {}, and the AppWrapper is not: "
                "remove the item's namespace, or submit the AppWrapper there",
            ),
            # One each, because an expression may spend only enough for two checks.
            *map(_may_wrap, allowed),
        ],
    }


def _tasks() -> Json:
    """What a Task runs cannot change, so its creation is all there is to check."""
    return {
        **_matching(Task, _TASK_VERSION, "CREATE"),
        "validations": [_refusal(_may_create("", "pods"), "pods", "submit a Task")],
    }


def _matching(kind: type[AppWrapper | Task], version: str, *operations: str) -> Json:
    """In every namespace: one that is not served today may be tomorrow, with what it holds."""
    group, plural, _ = allow(kind, ())
    rule = {
        "apiGroups": [group],
        "apiVersions": [version],
        "resources": [plural],
        "operations": list(operations),
        "scope": "*",
    }
    # With the server's defaults. It compares this field as a whole, so without them an apply would
    # conflict with whoever applied the same policy before.
    defaults = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
    return {"failurePolicy": "Fail", "matchConstraints": {"resourceRules": [rule], **defaults}}


def _none_of(variable: str, message: str) -> Json:
    before, after = map(json.dumps, message.split("{}"))
    return {
        "expression": f"size(variables.{variable}) == 0",
        "messageExpression": f"{before} + string(variables.{variable}[0]) + {after}",
        "message": message.format("that it names"),  # if the author's text is unfit for a message
    }


def _may_wrap(allowed: AllowedKind) -> Json:
    absent = f"!('{_qualified(allowed.kind, allowed.group)}' in variables.kinds)"
    return _refusal(
        f"{absent} || {_may_create(allowed.group, allowed.plural)}",
        _qualified(allowed.plural, allowed.group),
        "wrap them",
    )


def _may_create(group: str, plural: str) -> str:
    return (
        f"authorizer.group('{group}').resource('{plural}')"
        ".namespace(request.namespace).check('create').allowed()"
    )


def _refusal(expression: str, resource: str, act: str) -> Json:
    return {
        "expression": expression,
        "reason": "Forbidden",
        "message": f"you may not create {resource} in this namespace, so you may not {act}: "
        "ask an administrator for that right",
    }


def _answer_probe(spec: Json) -> Json:
    """No status says when a server has begun to enforce a policy, or which revision of it."""
    return {
        "expression": f"!(request.dryRun && object.metadata.name == '{_probe_name(spec)}')",
        "message": IN_FORCE,
    }


def _probe_name(spec: Json) -> str:
    return f"moorage-probe-{digest(spec)}"


def _qualified(name: str, group: str) -> str:
    return f"{name}.{group}" if group else name


def _object(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": _API_VERSION, "kind": kind, "metadata": metadata(name), "spec": spec}
