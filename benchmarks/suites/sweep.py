"""A sweep at its limit of rows, against a tenth of that"""

import csv
import gc
import json
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import yaml

import moorage
from benchmarks import objects
from benchmarks.cluster import BenchCluster, alternating, real_cluster
from benchmarks.figures import Figure
from benchmarks.floors.client import Json
from benchmarks.programs import MOORAGE, Program, running
from benchmarks.suites.array import NODES, PARALLELISM, TASKS, WARM_UP, complete
from controller.errors import ConfigError
from controller.testing import Node
from moorage._sweep import read_sweep
from reconcilers.api.sweep import MOST_ROWS

TOO_MANY, MEMBERS = 100_000, 500
SIZES = {"limit": MOST_ROWS, "tenth": MOST_ROWS // 10}
FORMATS = {"csv": "CSV", "json": "JSON", "yaml": "YAML"}
HELD_ROWS = 3 * MOST_ROWS  # The memory of fewer is lost among the manager's own.

Work = Callable[[], Awaitable[None]]
Measures = dict[tuple[str, str], float]
"""By the name and the unit of a figure."""


async def run(repeats: int) -> list[Figure]:
    seen: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with TemporaryDirectory() as folder:
        refusals = [_refusal(_write(Path(folder), TOO_MANY, each), repeats) for each in FORMATS]
        async with real_cluster(Node(f"node-{n}") for n in range(NODES)) as cluster:
            for number, size in enumerate(alternating(SIZES, repeats)):
                rows, is_first = SIZES[size], number < len(SIZES)
                measures = await _command(cluster, Path(folder), rows, trace=is_first)
                _clear(cluster)
                async with running(*MOORAGE, kubeconfig=cluster.manager) as program:
                    measures |= await _manager(cluster, program, rows)
                    _clear(cluster)
                    await program.settle()
                for figure, value in measures.items():
                    seen[figure][size].append(value)
    return refusals + [
        Figure(name, unit, samples["limit"], "a tenth", samples["tenth"], ("at most", 1.5))
        for (name, unit), samples in seen.items()
    ]


def _clear(cluster: BenchCluster) -> None:
    cluster.sandbox.kubectl("delete", "tasks.moorage.dev", "--all", "--wait=false")


def _rows(size: int) -> list[dict[str, str]]:
    return [{"lr": f"0.{n:05}", "model": "resnet", "seed": str(n % 100)} for n in range(size)]


def _write(folder: Path, size: int, suffix: str) -> Path:
    rows, path = _rows(size), folder / f"{size}.{suffix}"
    with path.open("w", newline="") as file:
        if suffix == "csv":
            csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
        elif suffix == "json":
            json.dump(rows, file)
        else:
            yaml.dump(rows, file, yaml.CSafeDumper)
    return path


def _sweep(name: str, **block: object) -> Json:
    task = objects.array(name, 0, PARALLELISM)
    task["spec"]["container"]["args"] = ["--lr={{ .params.lr }}"]
    task["spec"]["array"] = {"parallelism": PARALLELISM, **block}
    return task


def _refusal(file: Path, repeats: int) -> Figure:
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        try:
            read_sweep(file)
        except ConfigError as error:
            if f"over {MOST_ROWS:,}" not in str(error):
                raise
        else:
            raise RuntimeError(f"{file} was accepted")
        seconds.append(time.process_time() - started)
    name = f"CPU to refuse {TOO_MANY:,} rows of {FORMATS[file.suffix[1:]]}"
    return Figure(name, "s", seconds, target=("at most", 1))


async def _command(cluster: BenchCluster, folder: Path, size: int, *, trace: bool) -> Measures:
    """What each row adds to a sweep of one. Traced memory does not vary, and is slow to take."""
    numbers, measures, runs = count(), {}, MOST_ROWS // size

    async def read(file: Path) -> None:
        read_sweep(file)

    async def submit(rows: list[dict[str, str]]) -> None:
        await client.submit(_sweep(f"submitted-{next(numbers)}", rows=rows))

    steps: dict[str, list[Work]] = {
        f"read a row of {FORMATS[suffix]}": [
            partial(read, _write(folder, rows, suffix)) for rows in (1, size)
        ]
        for suffix in FORMATS
    }
    steps["submit a row"] = [partial(submit, _rows(rows)) for rows in (1, size)]
    async with moorage.AsyncClient("default", kubeconfig=cluster.operator) as client:
        for name, (of_one, of_all) in steps.items():
            await of_one()  # This does the imports.
            seconds = await _cpu(of_all, runs) - await _cpu(of_one, runs)
            measures[f"CPU to {name}", "µs"] = seconds / size * 1e6
            if trace:
                peak = await _peak_memory(of_all) - await _peak_memory(of_one)
                measures[f"Memory to {name}", "KiB"] = peak / size / 1024
    return measures


async def _cpu(work: Work, runs: int) -> float:
    """The mean of several runs, since one short run varies by more than its rows cost."""
    gc.collect()
    gc.freeze()  # A command's collector would not have the benchmark's own objects to walk.
    started = time.process_time()
    for _ in range(runs):
        await work()
    gc.unfreeze()
    return (time.process_time() - started) / runs


async def _peak_memory(work: Work) -> int:
    tracemalloc.start()
    # A read reserves the 16 MiB that a file may have. Most is never touched, but would be traced.
    with mock.patch("moorage._sweep.file.read_bytes", lambda file, fix: file.read_bytes()):
        await work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


async def _manager(cluster: BenchCluster, program: Program, size: int) -> Measures:
    rows = _rows(size)
    await program.during(complete(cluster, TASKS, _sweep("warm-up", rows=_rows(WARM_UP))))
    await program.settle()
    memory, held = program.memory, [f"held-{n}" for n in range(HELD_ROWS // size)]
    has_begun = await cluster.expect(TASKS, _has_an_active_member, len(held))
    for name in held:
        task = _sweep(name, rows=rows, parallelism=1)
        task["metadata"]["annotations"] = objects.ENDED_BY_BENCHMARK
        await cluster.client.send("POST", TASKS, task)
    await program.during(has_begun)
    await program.settle()
    memory, cpu = program.memory - memory, program.cpu
    # As many members run at both sizes, so only the number of rows differs.
    task = _sweep("sweep", rows=rows, indexes=f"0-{MEMBERS - 1}")
    await program.during(complete(cluster, TASKS, task))
    await program.settle()
    return {
        ("The manager's memory for a row", "KiB"): memory * 1024 / HELD_ROWS,
        ("The manager's CPU for a member", "ms"): (program.cpu - cpu) / MEMBERS * 1e3,
    }


def _has_an_active_member(task: Json) -> bool:
    return bool(task.get("status", {}).get("array", {}).get("active"))
