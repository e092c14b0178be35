"""What a program writes against the reference passes strict mypy."""

import builtins
import re
import typing

from tests.runtime.programs import strict_mypy
from tools.write_reference import render

TYPE_VARIABLES = {"C", "R", "S", "Served", "Stored", "T"}
OTHER_LIBRARIES = """AbstractContextManager AwareDatetime BaseModel CollectorRegistry Field
    FilteringBoundLogger Path PlainSerializer StrEnum UTC WithJsonSchema"""

PROGRAM = """
from typing import assert_type

from controller import Condition, Quantity, meta
from controller.k8s.apps.v1 import Deployment, DeploymentCondition
from controller.k8s.core.v1 import EmptyDirVolumeSource, PodSpec, PodStatus, ResourceRequirements
from controller.k8s.core.v1 import Pud  # type: ignore[attr-defined]

texts: dict[str, str] = {}
quantities: dict[str, Quantity] = {}
resources = ResourceRequirements(requests={"cpu": "1"}, limits={"cpu": 2, "memory": Quantity(1)})
ResourceRequirements(requests=texts, limits=quantities)
ResourceRequirements(requests={"cpu": None})  # type: ignore[dict-item]
assert_type(resources.requests, dict[str, Quantity])
assert_type(EmptyDirVolumeSource(size_limit="1Gi").size_limit, Quantity | None)

assert_type(meta.find_condition(Deployment().status.conditions, "A"), DeploymentCondition | None)
assert_type(meta.find_condition(list[Condition](), "A"), Condition | None)

assert_type(PodStatus(pod_ip="::1").pod_ip, str)
PodSpec(host_pid=True, dns_polisy="Default")  # type: ignore[call-arg]
"""


def entries():
    """The module and the name of each entry in the reference."""
    for section in render().split("\n## Module ")[1:]:
        module = section.split("`")[1]
        yield from ((module, name) for name in re.findall(r"(?m)^### `(\w+)`$", section))


def test_every_type_in_a_signature_has_an_entry():
    page = render()
    code = re.findall(r"(?s)```\n(.*?)```", page) + re.findall(r"(?m)^- `(\w+: [^`]*)`", page)
    named = set(re.findall(r"(?<![.\w])_?[A-Z]\w*", re.sub(r'"[^"]*"', "", "\n".join(code))))
    known = {*dir(builtins), *dir(typing), *TYPE_VARIABLES, *OTHER_LIBRARIES.split()}
    assert "ExecResult" in named
    assert named - known - {name for _, name in entries()} == set()


def test_every_entry_can_be_imported_and_the_built_in_models_check(tmp_path):
    imports = "".join(f"from {module} import {name}\n" for module, name in entries())
    exec(imports, {})
    (tmp_path / "imports.py").write_text(imports)
    (tmp_path / "program.py").write_text(PROGRAM)
    assert strict_mypy(tmp_path / "imports.py", tmp_path / "program.py").startswith("Success")
