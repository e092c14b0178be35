"""`manifests` prints the CRDs that a program calls its own, and never guesses."""

import pytest
import yaml

from controller import Controller, Kind, Manager, Resource, Watch
from controller.k8s.core.v1 import ConfigMap
from controller.k8s.networking.v1 import Ingress


class RayJob(Resource, api_version="ray.io/v1"):
    pass


class Backup(Resource, api_version="example.com/v1"):
    pass


class NextBackup(Resource, api_version="example.com/v2", kind="Backup"):
    pass


async def reconcile(obj, ctx):
    pass


def printed_crds(manager, capsys, **placement):
    manager.main(["manifests"], **placement)
    objects = yaml.safe_load_all(capsys.readouterr().out)
    return [o["metadata"]["name"] for o in objects if o["kind"] == "CustomResourceDefinition"]


def wired(how):
    manager = Manager("operator")
    if how == "cached":
        manager.watch(RayJob)
    else:
        wiring = {"owned": {"owns": [RayJob]}, "watched": {"watches": [Watch(RayJob, list)]}}
        kind = RayJob if how == "reconciled" else ConfigMap
        manager.add(Controller(kind, reconcile, **wiring.get(how, {})))
    return manager


@pytest.mark.parametrize("how", ["reconciled", "owned", "watched", "cached"])
def test_a_model_that_is_not_placed_is_refused_with_the_line_to_add(how, capsys):
    with pytest.raises(SystemExit) as refusal:
        wired(how).main(["manifests"])
    assert "RayJob (ray.io/v1)" in str(refusal.value)
    assert "main(crds=[RayJob])" in str(refusal.value)
    assert "main(external=[RayJob])" in str(refusal.value)
    assert capsys.readouterr().out == ""

    assert printed_crds(wired(how), capsys, external=[RayJob]) == []
    assert printed_crds(wired(how), capsys, crds=[RayJob]) == ["rayjobs.ray.io"]


def test_an_own_crd_is_printed_even_if_nothing_watches_it(capsys):
    printed = printed_crds(wired("owned"), capsys, crds=[Backup], external=[RayJob])
    assert printed == ["backups.example.com"]


def test_built_in_kinds_and_kinds_with_no_model_need_no_place(capsys):
    manager = Manager("operator")
    manager.add(Controller(Ingress, reconcile, owns=[Kind("ray.io/v1", "RayJob", "rayjobs")]))
    assert printed_crds(manager, capsys) == []


@pytest.mark.parametrize(
    ("placement", "message"),
    [
        ({"crds": [Backup], "external": [Backup]}, "in both crds and external"),
        ({"crds": [Backup, NextBackup]}, "one CRD would replace the other"),
        ({"crds": [Kind("example.com/v1", "Backup")]}, "a CRD is made from a model"),
    ],
)
def test_a_contradictory_placement_is_refused(placement, message):
    with pytest.raises(SystemExit, match=message):
        Manager("operator").main(["manifests"], **placement)
