"""Reads a trace: one CSV file for each team, in an archive or a folder."""

import csv
import io
import math
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

NODE_GPUS = 8
_COLUMNS = ("submission_time", "duration", "num_gpu")


class TraceError(Exception):
    pass


class Job(NamedTuple):
    """Times are in seconds."""

    submitted: float
    duration: float
    gpus: int
    team: str

    @property
    def pods(self) -> tuple[int, int]:
        """How many it has, and the GPUs of each. A job of several nodes takes whole ones."""
        return math.ceil(self.gpus / NODE_GPUS), min(self.gpus, NODE_GPUS)


def read_trace(path: Path) -> list[Job]:
    """In the order of their submission. Raises `TraceError`."""
    try:
        jobs = [job for name, data in _files(path) for job in _jobs(name, data)]
    except (OSError, tarfile.TarError) as error:
        raise TraceError(f"cannot read {path}: {error}. Give a .tar.gz or a folder") from None
    if not jobs:
        raise TraceError(f"{path} has no jobs: it needs .csv files with {', '.join(_COLUMNS)}")
    return sorted(jobs, key=lambda job: job.submitted)


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        yield from ((each.name, each.read_bytes()) for each in sorted(path.glob("[!.]*.csv")))
    elif path.suffix == ".csv":
        yield path.name, path.read_bytes()
    else:
        with tarfile.open(path) as archive:
            for member in sorted(archive, key=lambda each: each.name):
                is_table = PurePath(member.name).match("[!.]*.csv")
                if is_table and (file := archive.extractfile(member)):
                    yield member.name, file.read()


def _jobs(name: str, data: bytes) -> Iterator[Job]:
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace", newline="")
    rows = csv.DictReader(text, skipinitialspace=True)
    if missing := [column for column in _COLUMNS if column not in (rows.fieldnames or ())]:
        fix = f"its first line must name {','.join(_COLUMNS)}, in UTF-8"
        raise TraceError(f"{name} has no column {missing[0]}: {fix}")
    for row in rows:
        cells = [row[column] or "" for column in _COLUMNS]
        if not any(map(str.strip, cells)):
            continue
        try:
            submitted, duration, gpus = map(float, cells)
            is_valid = math.isfinite(submitted + duration) and duration >= 0 and gpus >= 1
        except ValueError:
            is_valid = False
        if not (is_valid and gpus.is_integer()):
            fix = "give two times in seconds, and a whole number of GPUs"
            raise TraceError(f"{name}, line {rows.line_num}: cannot use {cells!a}: {fix}")
        yield Job(submitted, duration, int(gpus), PurePath(name).stem)
