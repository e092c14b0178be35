"""What the models of built-in kinds are made of."""

from typing import ClassVar

from pydantic import ConfigDict

from controller._objects.models import Model, Time


class Part(Model):
    __built_in__: ClassVar[bool] = True

    model_config = ConfigDict(
        # It declares only some of its fields, so a CRD that embeds it must not prune the others.
        json_schema_extra={"x-kubernetes-preserve-unknown-fields": True},
        use_attribute_docstrings=False,  # reading the source would be most of the time to import
    )


class BuiltinCondition(Part):
    """Older than `Condition`, and looser: only the type and the status are always there."""

    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None
