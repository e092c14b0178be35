"""The base classes of the models of built-in kinds."""

from typing import ClassVar

from pydantic import ConfigDict

from controller._objects.models import Model, Time


class Part(Model):
    __built_in__: ClassVar[bool] = True

    model_config = ConfigDict(
        # A part declares only some of its fields, so a CRD that embeds it must not prune the
        # others.
        json_schema_extra={"x-kubernetes-preserve-unknown-fields": True},
        # Reading docstrings from the source would take most of the import time.
        use_attribute_docstrings=False,
    )


class BuiltinCondition(Part):
    """The condition of a built-in kind. Unlike `Condition`, only type and status are required."""

    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None
