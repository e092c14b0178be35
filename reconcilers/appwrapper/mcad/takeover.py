"""Adopts what MCAD created, so that its running jobs go on as ours.

Its objects have no owner reference, and may have no label. Only their own metadata is patched: a
change to a pod template would replace the pods.
"""

from controller import Client, Json
from controller.errors import UnknownKind
from controller.meta import controller_of, is_controlled_by, owner_reference
from mappers.labels import APPWRAPPER, labels_of
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.codes import WrapperState, WrapperStep
from reconcilers.appwrapper.draft import WrapperDraft
from reconcilers.appwrapper.items import Wrapped, owner_labels, wrapped_items
from reconcilers.appwrapper.runner.children import Children
from reconcilers.pods import name_of
from reconcilers.times import created_at, seconds
from reconcilers.workloads import walk


def _was_begun_by_mcad(wrapper: AppWrapper) -> bool:
    status, (state, step) = wrapper.status, wrapper.position
    exist = (
        step in (WrapperStep.CREATING, WrapperStep.CREATED, WrapperStep.DELETING)
        or state == WrapperState.COMPLETED
    )
    return exist and not status.attempt and status.dispatch_timestamp is not None


async def adopt(draft: WrapperDraft, children: Children) -> None:
    """This happens once and is saved, as an object that gets an item's name later is not MCAD's."""
    wrapper, client = draft.obj, draft.ctx.client
    if wrapper.status.adopted is not None or not _was_begun_by_mcad(wrapper):
        return
    names = [""] * len(wrapper.items)
    for item in wrapped_items(wrapper, skip_unusable=True):
        candidates = await _candidates(wrapper, item, children, client)
        found = (o for o in candidates if _is_mcads(o, wrapper))
        generated = "name" not in item.template["metadata"]
        if obj := next((o for o in found if not generated or name_of(o) not in names), None):
            await _take(obj, wrapper, client)
            names[item.index] = name_of(obj)
        elif wrapper.position[1] == WrapperStep.CREATING:
            names[item.index] = item.name  # for us to create
    draft.status.adopted = names
    draft.set_v1_fields()
    await draft.save()


async def _candidates(
    wrapper: AppWrapper, item: Wrapped, children: Children, client: Client
) -> list[Json]:
    metadata = item.template["metadata"]
    if metadata.get("name") or not children.allows(item.kind):
        return list(filter(None, [await children.find(wrapper, item, live=True)]))
    try:
        everything = await client.list(item.kind, namespace=wrapper.metadata.namespace, live=True)
    except UnknownKind:
        return []
    return [
        obj
        for obj in everything
        if obj["metadata"].get("generateName") == metadata["generateName"]
        if any(node.get(APPWRAPPER) == wrapper.metadata.name for node in walk(obj))
    ]


def _is_mcads(obj: Json, wrapper: AppWrapper) -> bool:
    if controller_of(obj):
        return is_controlled_by(obj, wrapper)
    name = wrapper.metadata.name
    is_new = created_at(obj) >= seconds(wrapper.status.dispatch_timestamp) // 1
    return is_new and labels_of(obj).get(APPWRAPPER, name) == name


async def _take(obj: Json, wrapper: AppWrapper, client: Client) -> None:
    if not is_controlled_by(obj, wrapper):
        others = obj["metadata"].get("ownerReferences") or ()
        owners = [each for each in others if each["uid"] != wrapper.metadata.uid]
        ours = {
            "labels": owner_labels(wrapper),
            "ownerReferences": [*owners, owner_reference(wrapper)],
        }
        await client.patch(obj, {"metadata": ours}, if_unchanged=True)
