"""meta/v1. `ObjectMeta`, `OwnerReference` and `Condition` are in `controller`."""

from pydantic import Field

from controller.k8s._parts import Part

__all__ = ["LabelSelector", "LabelSelectorRequirement"]


class LabelSelectorRequirement(Part):
    key: str
    operator: str
    values: list[str] = Field(default_factory=list)


class LabelSelector(Part):
    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: list[LabelSelectorRequirement] = Field(default_factory=list)
