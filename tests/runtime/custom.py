"""Installs a model's CRD, for tests whose kinds have a real schema."""

from contextlib import suppress

from controller import Kind
from controller.errors import UnknownKind
from controller.manifests import crd
from controller.testing import eventually


def plain_kind(model):
    obj = model.model_construct()
    return Kind(obj.api_version, obj.kind)


async def install_crd(client, model, definition=None):
    """Returns once the kind is served. A change to an installed schema takes a moment longer."""
    await client.apply(definition or crd(model))

    async def served():
        with suppress(UnknownKind):
            return await client.list(plain_kind(model), live=True) is not None

    await eventually(served)
