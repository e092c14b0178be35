"""Run benchmarks, each beside its baseline, and print their figures. Needs a quiet machine."""

import argparse
import importlib
import os
import platform
import re
import sys
from pathlib import Path

import msgspec
import uvloop

from benchmarks import report
from benchmarks.chart import chart
from benchmarks.figures import Figure
from benchmarks.programs import ROOT
from controller import logs
from controller.testing._programs import KUBERNETES

SUITES = "burst backlog reaction array greeter caching scale admission status".split()  # noqa: SIM905
PAGE = ROOT / "docs" / "performance.md"
_RESULTS = ROOT / ".bench"
_REPEATS = 3


def main() -> None:
    options = _options()
    logs.configure("error")
    _RESULTS.mkdir(exist_ok=True)
    for name in options.suites or SUITES:
        suite = importlib.import_module(f"benchmarks.suites.{name}")
        print(f"\n## {name}: {(suite.__doc__ or '').splitlines()[0]}\n", flush=True)
        figures = uvloop.run(suite.run(options.repeats))
        if options.repeats >= _REPEATS:  # A quick trial must not reach the docs.
            _result(name).write_bytes(msgspec.json.encode(figures))
        print(report.table(figures), flush=True)
    if options.publish:
        _publish()


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument(
        "--repeats", type=int, default=_REPEATS, metavar="N", help="by default %(default)s"
    )
    parser.add_argument(
        "--publish",
        action="store_true",
        help=f"then write each suite's latest figures to docs/{PAGE.name}, and draw its chart",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]!r}: choose from {', '.join(SUITES)}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.publish and options.repeats < _REPEATS:
        parser.error(f"--publish needs at least {_REPEATS} repeats, for the spread")
    return options


def _publish() -> None:
    if missing := [name for name in SUITES if not _result(name).exists()]:
        sys.exit(f"nothing was published: the page also needs the figures of {', '.join(missing)}")
    suites = {
        name: msgspec.json.decode(_result(name).read_bytes(), type=list[Figure]) for name in SUITES
    }
    page = report.with_tables(PAGE.read_text(), suites)
    PAGE.write_text(report.with_table(page, "machine", _machine()))
    PAGE.with_suffix(".svg").write_text(chart(suites))


def _machine() -> str:
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    processor = named[1] if named else platform.machine()
    cells = processor, len(os.sched_getaffinity(0)), platform.python_version(), KUBERNETES
    return report.markdown([("Processor", "Cores", "Python", "Kubernetes"), map(str, cells)])


def _result(name: str) -> Path:
    return _RESULTS / f"{name}.json"


if __name__ == "__main__":
    main()
