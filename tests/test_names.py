"""One name means one type."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Kubernetes has named the former, and the latter is a vocabulary of its own, for tests.
APART = (ROOT / "controller/k8s", ROOT / "controller/testing")


def test_no_two_classes_of_the_source_share_a_name():
    places = defaultdict(list)
    for package in ("controller", "mappers", "reconcilers", "moorage"):
        for path in (ROOT / package).rglob("*.py"):
            for node in () if set(path.parents) & set(APART) else ast.parse(path.read_text()).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    places[node.name].append(str(path.relative_to(ROOT)))
    # Users write these two with their package, and both names are public.
    assert places.pop("Client") == ["controller/_client/client.py", "moorage/client/_blocking.py"]
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
