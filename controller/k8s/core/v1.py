"""core/v1. A field that is not declared here is still read, kept and written."""

from pydantic import Field

from controller._models import Resource

__all__ = ["ConfigMap"]


class ConfigMap(Resource, api_version="v1"):
    data: dict[str, str] = Field(default_factory=dict)
    binary_data: dict[str, str] = Field(default_factory=dict)
    """Values are base64."""
    immutable: bool | None = None
