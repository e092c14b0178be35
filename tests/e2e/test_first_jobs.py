"""docs/first-jobs.md, followed word for word in an empty folder, on the sandbox that it names."""

import json
import os
import re
import subprocess

import pytest

from controller.testing import eventually
from tests.cli.command import PATIENCE_S, PROGRAM
from tests.cli.conftest import moorage
from tests.runtime import manual
from tests.runtime.programs import ROOT

__all__ = ["moorage"]

PAGE = "first-jobs.md"


def follow(folder, env):
    """Saves each file, runs each command, and finds each output, in which `...` is any text."""
    printed = ""
    for language, text, name in manual.blocks(PAGE):
        if name:
            (folder / name).write_text(text)
        elif language == "sh":
            shell = subprocess.run(
                ["bash", "-ec", f"exec 2>&1\n{text}"],
                cwd=folder,
                env=env,
                capture_output=True,
                text=True,
                timeout=PATIENCE_S,
            )
            assert shell.returncode == 0, shell.stdout
            printed = shell.stdout
        else:
            assert language == "text", f"the page does not say what to do with:\n{text}"
            assert re.search(".*".join(map(re.escape, text.split("...\n"))), printed, re.S), printed


def run(folder, env, *args):
    done = subprocess.run([PROGRAM, *args], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_a_printed_task_with_awkward_words(folder, env):
    words = [
        "--",
        "--wait",
        "a b",
        "",
        "$(HOME)",
        "$$",
        "'\"\\",
        "*",
        "1e3",
        "no",
        "é\n",
        "{{ x }}",
    ]
    (folder / "echo.py").write_text("import json, sys\nprint(json.dumps(sys.argv[1:]))")
    (folder / "echo.sh").write_text('#!/bin/bash\nexec python3 echo.py "$@" "$WORD"\n')
    line = "echo.sh", "--image=any", "--name=echo", "--env=WORD=$(HOME)", "--dry-run", "-oyaml"
    (folder / "echo.yaml").write_text(run(folder, env, "submit", *line, "--", *words))
    run(folder.parent, env, "submit", folder / "echo.yaml", "--wait")
    assert json.loads(run(folder, env, "logs", "echo")) == [*words, "$(HOME)"]


@pytest.mark.timeout(900)
async def test_the_page_leads_from_a_script_to_a_sweep_and_a_pipeline(moorage):
    page = (ROOT / "docs" / PAGE).read_text()
    start = re.search("`moorage (sandbox .*?)`", page)[1].split()
    (folder := moorage.folder / "project").mkdir()
    with moorage.running(*start) as (_, printed):
        ready = await eventually(
            lambda: re.search("KUBECONFIG=(.*)", printed()), timeout=PATIENCE_S
        )
        path = f"{PROGRAM.parent}{os.pathsep}{os.environ['PATH']}"
        env = moorage.env | {"KUBECONFIG": ready[1], "PATH": path}
        follow(folder, env)
        check_a_printed_task_with_awkward_words(folder, env)
