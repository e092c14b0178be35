"""Run benchmarks, each beside its baseline, and print their figures. Needs a quiet machine."""

import argparse
import importlib
import os
import platform
import re
import sys
from pathlib import Path
from types import ModuleType

import uvloop

from benchmarks import report
from benchmarks.chart import chart
from benchmarks.figures import Figure
from benchmarks.programs import RESULTS, ROOT
from benchmarks.suites.kueue import missing_baseline
from benchmarks.trace.jobs import TraceError
from controller import logs
from controller.testing._programs import KUBERNETES

SUITES = (
    *("burst", "backlog", "reaction", "array", "sweep", "kueue", "greeter", "caching", "scale"),
    *("admission", "status", "dashboard", "trace"),
)
PAGE = ROOT / "docs" / "performance.md"
_REPEATS, _TRACE_NODES = 3, 192
_REFERENCE = Path(os.environ.get("MOORAGE_REFERENCE", ROOT.parent / "shared"))
_TRACE = _REFERENCE / "traces" / "elasticflow-raw-traces.tar.gz"
_NO_TRACE = (
    "it needs --trace PATH, such as data/raw-traces.tar.gz of "
    "https://github.com/microsoft/elasticflow-traces"
)


def main() -> None:
    options = _options()
    logs.configure("error")
    for name in options.suites or SUITES:
        suite = importlib.import_module(f"benchmarks.suites.{name}")
        print(f"\n## {name}: {(suite.__doc__ or '').splitlines()[0]}\n", flush=True)
        if missing := name == "kueue" and missing_baseline():
            print(f"Kueue is left out, and these figures are not published: {missing}\n")
        if name != "trace":
            figures = uvloop.run(suite.run(options.repeats))
        elif options.trace:
            figures = _replay(suite, options)
        else:
            print(f"Left out: {_NO_TRACE}")
            continue
        print(report.table(figures), flush=True)
        if options.publish and not missing:
            _publish(name, figures)


def _replay(suite: ModuleType, options: argparse.Namespace) -> list[Figure]:
    """It is deterministic, so it runs once."""
    try:
        figures, drawing = suite.replay(options.trace, options.nodes)
    except TraceError as error:
        sys.exit(f"trace: {logs.printable(str(error))}")
    picture = (PAGE.parent if options.publish else RESULTS) / "trace.svg"
    picture.parent.mkdir(exist_ok=True)
    picture.write_text(drawing)
    print(f"The waits are drawn in {picture}\n")
    return list(figures)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; by default all")
    parser.add_argument(
        "--repeats", type=int, default=_REPEATS, metavar="N", help="by default %(default)s"
    )
    parser.add_argument(
        "--publish",
        action="store_true",
        help=f"write the figures to docs/{PAGE.name}, and draw its charts",
    )
    parser.add_argument(
        "--trace",
        type=Path,
        default=_TRACE if _TRACE.exists() else None,
        metavar="PATH",
        help="for trace: an archive or a folder with a CSV file for each team",
    )
    parser.add_argument(
        "--nodes",
        type=int,
        default=_TRACE_NODES,
        metavar="N",
        help="for trace: how many nodes of 8 GPUs; by default %(default)s",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"there is no suite {unknown[0]!r}: choose from {', '.join(SUITES)}")
    if "trace" in options.suites and not options.trace:
        parser.error(f"cannot run the suite trace: {_NO_TRACE}")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.publish and options.repeats < _REPEATS:
        parser.error(f"--publish needs at least {_REPEATS} repeats, for the spread")
    return options


def _publish(suite: str, figures: list[Figure]) -> None:
    page = report.with_tables(PAGE.read_text(), {suite: figures})
    # A suite that needs a given program is run apart from the rest, perhaps on another machine.
    machine = f"{suite}_machine" if f"<!-- {suite}_machine -->" in page else "machine"
    PAGE.write_text(report.with_table(page, machine, _machine()))
    PAGE.with_suffix(".svg").write_text(chart(page))


def _machine() -> str:
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    processor = named[1] if named else platform.machine()
    cells = processor, len(os.sched_getaffinity(0)), platform.python_version(), KUBERNETES
    return report.markdown([("Processor", "Cores", "Python", "Kubernetes"), map(str, cells)])


if __name__ == "__main__":
    main()
