"""The dashboard in Chromium, on a sandbox that runs pods' commands. Both are the real commands."""

import os
import re
import shutil
import stat
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from moorage import Client
from tests.cli.command import PATIENCE_S, Command

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
SWEEP = """
import os, sys
print("training with", os.environ["PARAM_LR"], flush=True)
sys.exit("loss is NaN" if os.environ["PARAM_LR"] != "0.1" else 0)
"""
TICKS = """
import itertools, time
for step in itertools.count():
    print("step", step, flush=True)
    time.sleep(1)
"""

pytestmark = pytest.mark.timeout(900)


def task(name, program, gpus=0, **spec):
    limits = {"cpu": "10m", "gpu": gpus}
    container = {"image": "any", "command": ["python", "-c", program]}
    container["resources"] = {"limits": limits}
    return {"metadata": {"name": name}, "spec": {"container": container, **spec}}


@contextmanager
def started(folder, env, pattern, *args, **options):
    """Yields the process, and the first group of `pattern` once it has printed that."""
    folder.mkdir()
    with Command(env, folder, **options).running(*args) as (process, printed):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := re.search(pattern, printed())):
            assert time.monotonic() < deadline, printed()
            time.sleep(0.1)
        yield process, found[1]


def dashboard(folder, env, *args, **options):
    return started(folder, env, r"(http://\S+)\n", "dashboard", *args, **options)


@contextmanager
def sandbox(folder, **options):
    """Yields the environment of a user of it."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("MOORAGE_")}
    flags = "--nodes=2", "--gpus=8", "--racks=2", "--exec"
    hint = r"(?s)KUBECONFIG=(\S+).*moorage dashboard"
    with started(folder, env, hint, "sandbox", *flags, **options) as (_, kubeconfig):
        yield env | {"KUBECONFIG": kubeconfig}


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def env(browser, tmp_path_factory):
    with sandbox(tmp_path_factory.mktemp("cluster") / "sandbox") as env:
        yield env


@pytest.fixture(scope="module")
def address(env, tmp_path_factory):
    with dashboard(tmp_path_factory.mktemp("user") / "dashboard", env, "--no-open") as (_, printed):
        yield printed


@pytest.fixture
def client(env):
    with Client(kubeconfig=env["KUBECONFIG"]) as opened:
        yield opened
        for job in opened.jobs():
            job.delete()


@pytest.fixture
def page(browser, address):
    """A script's error, a dialog of the browser or a request to another host fails the test."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda r: urlsplit(r.url).hostname == "127.0.0.1" or faults.append(r.url))
    page.goto(address)
    yield page
    page.close()
    assert not faults


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def test_an_empty_cluster_says_what_to_do(page):
    expect(page.get_by_role("link", name="node-1: 8 free")).to_be_visible()
    for name in "Cluster", "Queue", "Jobs":
        link(page, name).click()
        expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()
        expect(page.get_by_role("main")).to_contain_text("Submit one with moorage submit train.py")


def test_a_user_finds_why_a_job_waits_and_aborts_the_one_in_its_way(page, client):
    link(page, "Queue").click()
    first = client.submit(task("first", TICKS, 5, timeout="1h"))
    second = client.submit(task("second", TICKS, 5, timeout="2h"))
    expect(card(page, "Teams")).to_contain_text("10 used")
    big = client.submit(task("big", TICKS, 6))
    row = card(page, "Waiting").get_by_role("row").filter(has_text="big")
    expect(row).to_contain_text("needs 1 node with 6 free nvidia.com/gpu")
    expect(row).to_contain_text(re.compile(r"in \d+\smin"))

    link(row, "big").click()
    page.reload()
    expect(page.get_by_text("Why it waits")).to_be_visible()
    expect(page.get_by_role("main")).to_contain_text("1 in the cluster")
    expect(page.get_by_role("main")).to_contain_text(re.compile(r"Estimated start\s*in \d+\smin"))

    link(page, "Cluster").click()
    expect(page.get_by_role("main")).to_contain_text(re.compile(r"Fragmented\s*6\s*free"))
    page.get_by_role("link", name="node-1: 5 used by default, 3 free").click()
    page.get_by_role("complementary").get_by_role("link", name=re.compile("first|second")).click()
    expect(page.get_by_role("log")).to_contain_text("step 0")
    later = page.get_by_role("log").inner_text().count("step") + 1
    expect(page.get_by_role("log")).to_contain_text(f"step {later}")
    victim = first if page.url.endswith("first") else second

    page.get_by_role("button", name="Abort").click()
    expect(page.get_by_role("dialog")).to_contain_text("not saved is lost")
    page.keyboard.press("Enter")  # The focus is on Cancel.
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert not victim.status().object["spec"].get("abort")
    page.get_by_role("button", name="Abort").click()
    page.get_by_role("dialog").get_by_role("button", name="Abort").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Aborted")

    link(page, "Jobs").click()
    page.get_by_role("searchbox").fill("big")
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("big")
    expect(page.get_by_role("row").filter(has_text="Task")).to_contain_text(["Running"])
    assert big.status().state == "Running"


def test_a_failed_member_leads_to_its_log_with_only_the_keyboard(page, address, client):
    array = {"grid": {"lr": ["0.1", MARKUP, "0.1"]}, "failFast": False}
    assert client.submit(task("sweep", SWEEP, array=array)).wait(PATIENCE_S).state == "Failed"
    page.goto(f"{address}#/jobs/default/Task/sweep")
    first = page.get_by_role("link", name="Member 0: Succeeded")
    expect(first).to_be_visible()
    for _ in range(10):
        if not first.evaluate("link => link === document.activeElement"):
            page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("link", name="Member 1: Failed")).to_be_focused()
    page.keyboard.press("Enter")
    page.reload()

    expect(card(page, "Members").locator("code")).to_have_text(MARKUP)
    log = card(page, "Log of member 1").get_by_role("log")
    expect(log).to_contain_text(f"training with {MARKUP}")
    expect(log).to_contain_text("loss is NaN")
    expect(page.locator("main img")).to_have_count(0)

    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("sweep-retry")
    expect(page.get_by_role("link", name="Member 0: Not selected")).to_be_visible()


def test_no_page_is_wider_than_a_narrow_window(page, address, client):
    client.submit(task(name := "a-long-name-" * 4 + "x", TICKS, 8, timeout="1h"))
    client.submit(task("too-big", TICKS, 9))
    page.set_viewport_size({"width": 360, "height": 700})
    paths = "/queue", "/jobs", f"/jobs/default/Task/{name}", "/cluster?node=node-1"
    for path, text in zip(paths, ("too-big", name, "step 0", name), strict=True):
        page.goto(f"{address}#{path}")
        expect(page.get_by_role("main")).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_a_promised_time_is_rounded_up(page):
    script = """async () => {
        const { clock, latest } = await import(new URL("static/format.js", location));
        return [latest(61), latest(120), clock(120)];
    }"""
    assert len(set(page.evaluate(script))) == 1


def test_a_job_that_cannot_start_says_so_and_a_refused_action_is_named(page, client):
    client.submit(task("too-big", TICKS, 9))
    link(page, "Queue").click()
    expect(card(page, "Waiting")).to_contain_text("Cannot start")
    expect(card(page, "Timeline")).to_contain_text("The reasons above")
    link(page, "too-big").click()
    page.route("**/abort?*", lambda route: route.fulfill(status=403, json={"error": "forbidden"}))
    page.get_by_role("button", name="Abort").click()
    page.get_by_role("dialog").get_by_role("button", name="Abort").click()
    expect(page.get_by_role("alert")).to_have_text("Abort failed: forbidden")


def test_an_address_that_names_what_is_gone_has_a_way_back(page, address):
    main = page.get_by_role("main")
    page.goto(f"{address}#/cluster?node=lost&team=gone")
    expect(main).to_contain_text("The node lost is not shown")
    link(page, "gone 0").click()
    expect(page.locator(".faded")).to_have_count(0)
    page.goto(f"{address}#/jobs/default/Task/lost")
    expect(main).to_contain_text("deleted. Look in the list of jobs.")
    page.goto(f"{address}#constructor")
    expect(main).to_contain_text("No such page")


def test_a_large_cluster_shows_the_chosen_node_and_every_team(page, address):
    def enlarge(route):
        answer = route.fetch().json()
        (node, *_) = answer["page"]["groups"][0][1]
        nodes = [
            node | {"name": f"n{n}", "used": [[f"t{n % 13}", 5]], "free": 3} for n in range(1000)
        ]
        answer["page"]["groups"] = [[f"r{n}", nodes[n : n + 20]] for n in range(0, 1000, 20)]
        route.fulfill(json=answer)

    link(page, "Jobs").click()
    page.route("**/api/cluster*", enlarge)
    page.goto(f"{address}#/cluster?node=n700")
    expect(page.locator('.node[aria-current="true"]')).to_be_in_viewport()
    page.keyboard.press("Escape")
    expect(page.get_by_role("complementary")).to_have_count(0)
    link(page, "Show 1 more team").click()
    expect(page.locator(".chip")).to_have_count(13)
    page.unroute_all(behavior="ignoreErrors")


def test_a_silent_command_is_reported_and_the_log_reconnects(page, address, client):
    client.submit(task("ticks", TICKS))
    page.route("**/log", lambda route: route.abort())
    page.goto(f"{address}#/jobs/default/Task/ticks")
    expect(page.get_by_role("log")).to_contain_text("Reconnecting")
    page.unroute("**/log")
    expect(page.get_by_role("log")).to_contain_text("step 0")
    expect(page.get_by_role("log")).not_to_contain_text("Reconnecting")

    unanswered = []
    page.route("**/Task/ticks", lambda route: unanswered.append(route))
    expect(page.get_by_role("alert")).to_contain_text("slow to answer")
    page.unroute("**/Task/ticks")  # This lets the request go on.
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_browser_gets_the_token_in_a_private_file_and_hears_of_the_end(browser, env, tmp_path):
    opener, opened = tmp_path / "browser", tmp_path / "opened"
    opener.write_text(f'#!/bin/sh\necho "$@" > {opened}.new && mv {opened}.new {opened}\n')
    opener.chmod(0o700)
    with dashboard(tmp_path / "dashboard", env | {"BROWSER": str(opener)}) as (process, address):
        while not opened.exists():
            time.sleep(0.1)
        argument = opened.read_text().strip()
        file = Path(urlsplit(argument).path)
        assert urlsplit(address).path not in argument
        assert stat.S_IMODE(file.parent.stat().st_mode) == 0o700
        page = browser.new_page()
        page.goto(argument)
        expect(page.get_by_role("heading", name="Cluster")).to_be_visible()
        process.terminate()
        process.wait(PATIENCE_S)
    expect(page.get_by_role("alert")).to_contain_text("Run moorage dashboard again")
    assert not file.exists()
    page.close()
