"""The Task's CRD: the common fields, a block for each installed plugin, and validation rules."""

import re
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field, create_model

from controller import Column, Json
from controller.manifests import Rule, crd
from reconcilers.api.task import Task, TaskSpec
from reconcilers.task.registry import POD, Plugins

_MUTABLE = ("priority", "timeout", "suspend", "abort", "ttlAfterFinished")
_COLUMNS = (
    Column("Phase", ".status.phase"),
    Column("Attempt", ".status.attempt", "integer"),
    Column("Error", ".status.error.code"),
    Column("Age", ".metadata.creationTimestamp", "date"),
    Column("Message", ".status.message", priority=1),
)


def task_crd(plugins: Plugins, other_blocks: Collection[str] = ()) -> Json:
    """`other_blocks` name plugins that are not installed. The caller must add their schemas."""
    blocks: dict[str, Any] = {
        name: (plugin.config | None, Field(default=None, alias=name))
        for name, plugin in plugins.items()
        if name != POD
    }
    spec = create_model("TaskSpec", __base__=TaskSpec, __doc__=TaskSpec.__doc__, **blocks)
    fields = [field.alias or name for name, field in spec.model_fields.items()]
    ruled: Any = Annotated[spec, *_rules(fields, sorted({*blocks, *other_blocks}))]
    model = create_model(
        "Task",
        __base__=Task,
        __doc__=Task.__doc__,
        __cls_kwargs__={
            "api_version": Task.__definition__.kind.api_version,
            # Other projects have a Task too, so `kubectl get moorage` is the sure way.
            "short_names": ["moorage"],
            "categories": ["moorage"],
            "columns": _COLUMNS,
        },
        spec=(ruled, ...),
    )
    return crd(model)


def blocks_in(definition: Json) -> set[str]:
    """Finds the plugins of an installed CRD, in its rule that allows a Task at most one block."""
    return {
        name
        for version in definition["spec"]["versions"]
        for spec in [version["schema"]["openAPIV3Schema"].get("properties", {}).get("spec", {})]
        for rule in spec.get("x-kubernetes-validations", ())
        for name in re.findall(r"\(has\(self\.(\w+)\) \? 1 : 0\)", rule["rule"])
    }


def _rules(fields: list[str], blocks: list[str]) -> list[Rule]:
    chosen = " + ".join(f"(has(self.{name}) ? 1 : 0)" for name in blocks) or "0"
    return [
        Rule(
            "has(self.container) != has(self.podTemplate)", "give either container or podTemplate"
        ),
        Rule(
            "has(self.podTemplate) == has(self.primaryContainer)",
            "is needed with podTemplate, and only there",
            field_path=".primaryContainer",
        ),
        Rule(f"{chosen} <= 1", f"give at most one of {', '.join(blocks)}"),
        Rule(
            "!(has(oldSelf.abort) && oldSelf.abort) || (has(self.abort) && self.abort)",
            "cannot be taken back: submit a new Task",
            field_path=".abort",
        ),
        Rule(
            # To parse one of over 292 years is an error, which would end an attempt that runs.
            "!has(self.timeout) || (has(oldSelf.timeout) && self.timeout == oldSelf.timeout)"
            " || duration(self.timeout) >= duration('0s')",
            "is too long",
            field_path=".timeout",
        ),
        *(
            Rule(
                f"has(self.{name}) ? has(oldSelf.{name}) && self.{name} == oldSelf.{name}"
                f" : !has(oldSelf.{name})",
                "cannot be changed: submit a new Task",
                field_path=f".{name}",
            )
            for name in fields
            if name not in _MUTABLE
        ),
    ]
