"""docs/reference.md is generated from the source."""

import importlib
import inspect

from tests.runtime.test_public_names import PUBLIC
from tools.write_reference import INTERNAL, MODULES, PAGE, render


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == render(), "run `make manifests`"


def test_a_generic_alias_is_spelt_out_with_its_argument():
    page = render()
    assert "function: Callable[[Json, AdmissionRequest[Json]], Awaitable[" in page
    assert "]][" not in page


def test_the_reference_has_every_public_name_and_method():
    assert PUBLIC.keys() <= set(MODULES)
    page = render()
    for module in map(importlib.import_module, PUBLIC):
        section = page.partition(f"## Module `{module.__name__}`\n")[2].partition("\n## ")[0]
        for name in module.__all__:
            assert f"\n### `{name}`\n" in section
            if not inspect.isclass(exported := getattr(module, name)):
                continue
            for method, function in inspect.getmembers(exported, inspect.isfunction):
                inherited = function.__qualname__.partition(".")[0] in {"Model", "Resource"}
                ours = function.__module__.startswith("controller") and not inherited
                if ours and not method.startswith("_") and f"{name}.{method}" not in INTERNAL:
                    assert f"\n#### `{name}.{method}`\n" in section
