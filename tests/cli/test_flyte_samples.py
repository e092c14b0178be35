"""What the real flytekit wrote."""

import pytest
import yaml
from flyteidl.core.literals_pb2 import LiteralMap

from tests.batch.harness import reference
from tests.cli import flyte


@pytest.mark.parametrize("name", flyte.SAMPLES)
def test_each_sample_renders_the_same_from_either_form(quick, name):
    kind, flags = flyte.SAMPLES[name][0], flyte.flags_of(name)
    binary, text = (
        quick.succeeds("render", reference(f"samples/flyte/{name}.{form}"), *flags)
        for form in ("pb", "json")
    )
    assert binary == text
    assert yaml.safe_load(text)["kind"] == kind
    assert "{{" not in text


def test_the_only_other_sample_is_a_workflow_and_is_refused(quick):
    others = [p for p in reference("samples/flyte").glob("*.*") if p.stem not in flyte.SAMPLES]
    assert {path.stem for path in others} == {"map-arraynode.workflow"}
    for path in others:
        assert "demo.basic.node_map is a workflow" in quick.refuses("render", path)


def test_both_forms_of_a_map_give_the_same_array(tmp_path):
    folder = reference("samples/flyte")
    members = {path.name: path.read_bytes() for path in folder.glob("map-arraynode*.pb")}
    (tmp_path / "node.tar").write_bytes(flyte.tar(members))
    inputs = folder / "io" / "map.inputs.pb"
    written = LiteralMap.FromString(inputs.read_bytes())
    size = len(written.literals["x"].collection.literals)
    for file in (tmp_path / "node.tar", folder / "map-legacy.pb"):
        found = flyte.imported(file, inputs_file=inputs)
        assert found["spec"]["array"] == {"size": size, "parallelism": 2, "minSuccessRatio": 0.6}
        assert flyte.literals(found) == written
