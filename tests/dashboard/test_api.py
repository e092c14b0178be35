"""What the dashboard's server answers, on the real control plane. tests/e2e has the browser."""

import asyncio
import json
import re
import socket
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import pytest

from controller.errors import Error
from controller.testing import eventually
from moorage import AsyncClient, _dashboard
from tests.batch.builders import FOREVER, MANUAL, pod, runs, wrapper
from tests.batch.conftest import account, cluster, h, other
from tests.batch.harness import NODE, POD, TASK
from tests.batch.test_teams import gpus, queue
from tests.cli.command import PROGRAM
from tests.cli.conftest import moorage, quick
from tests.cli.test_verbs import tenant
from tests.queued.jobs import queued_job
from tests.relay import relay_to
from tests.tasks.paper import in_phase, task
from tests.tasks.test_array import SMALL, end

__all__ = ["account", "cluster", "h", "moorage", "other", "quick", "tenant"]

RESERVING = {"admission": {"holdAfter": "0s", "reportInterval": "0.2s"}}
RACK = "example.com/rack"


class Dashboard:
    def __init__(self, address, session):
        self.address, self.session = address, session

    async def call(self, path, method="GET"):
        async with self.session.request(method, f"{self.address}api{path}") as response:
            return response.status, await response.json()

    async def shows(self, path, check, part="page"):
        async def matches():
            status, answer = await self.call(path)
            assert status == 200, answer
            assert check(answer[part]), answer[part]
            return answer[part]

        return await eventually(matches)


@asynccontextmanager
async def dashboard(connection, namespace=None):
    async with (
        AsyncClient(namespace, kubeconfig=connection.kubeconfig) as client,
        _dashboard.listening(client) as address,
        aiohttp.ClientSession() as session,
    ):
        yield Dashboard(address, session)


@pytest.fixture
async def board(h):
    async with dashboard(h.sandbox.connection, h.namespace) as running:
        yield running


def names(listed):
    return [row["name"] for row in listed["rows"]]


async def test_only_its_own_page_with_the_token_is_answered(h, board):
    created = await h.create(task("a"))
    url = urlsplit(board.address)
    root, abort = f"http://{url.netloc}", f"/jobs/{h.namespace}/Task/a/abort"
    abort = f"{board.address}api{abort}?uid={created['metadata']['uid']}"

    async def status(address, method="GET", **headers):
        async with board.session.request(method, address, headers=headers) as response:
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
            return response.status

    assert url.hostname == "127.0.0.1"
    for path in "/", "/api/jobs", "/static/app.js", f"{url.path[:-2]}/", f"/x{url.path}", "/é":
        assert await status(root + path) == 403
    for host in "example.com", f"localhost.example.com:{url.port}":
        assert await status(board.address, Host=host) == 403
    for origin in "http://example.com", "null", f"http://127.0.0.1:{url.port + 1}":
        assert await status(abort, "POST", Origin=origin) == 403
    assert await status(abort) == 405
    assert not (await h.get("a", TASK))["spec"].get("abort")

    assert await status(board.address.rstrip("/")) == 200
    assert await status(board.address, Host="localhost:9", Origin="http://localhost:9") == 200
    assert await status(abort, "POST", Origin=root) == 200
    assert (await h.get("a", TASK))["spec"]["abort"]


async def test_a_port_that_is_taken_is_named(h):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        async with AsyncClient(kubeconfig=h.sandbox.kubeconfig) as client:
            with pytest.raises(Error, match=f"port {port} .*in use.*another --port"):
                async with _dashboard.listening(client, port):
                    pass


def test_the_page_names_no_address_and_never_sets_markup():
    static = Path(_dashboard.__file__).with_name("static")
    ours = [path for path in static.rglob("*.*") if path.parent.name != "vendor"]
    text = "".join(path.read_text(encoding="utf-8") for path in ours)
    assert set(re.findall(r"\w+://[^\"\s]*", text)) == {"http://www.w3.org/2000/svg"}
    assert not re.search("innerHTML|insertAdjacentHTML", text, re.IGNORECASE)


async def test_gpus_are_shown_by_rack_and_team_with_the_reservation_and_the_order(h, other, board):
    await h.admin.patch(await h.admin.get(NODE, "node"), {"spec": {"unschedulable": True}})
    for number in (10, 2):
        await h.add_node(f"node-{number}", gpus=8, labels={RACK: "a"})
    await h.create(queue("vision", {"guarantee": 4}, namespaces=[h.namespace]))
    await other.create(pod("foreign", gpus=7, nodeName="node-10"))
    async with h.manager(RESERVING):
        await h.create(task("runs", FOREVER, container=gpus(6), timeout="1h"))
        await in_phase(h, "runs", "Running")
        await h.create(task("big", FOREVER, container=gpus(8)))
        page = await board.shows("/cluster?node=node-2", lambda page: page["reservations"])
        await h.create(wrapper("urgent", pod("urgent", gpus=4), priority=-1))
        await h.create(task("later", after=["runs"]))
        line = await board.shows(
            "/queue",
            lambda page: (
                [row["position"] for row in page["waiting"]["rows"]] == [1, 2]
                and page["held"]["total"]
                and len(page["timeline"]["bars"]) == 2
            ),
        )

    nodes = {
        rack: [(n["name"], n["used"], n["free"], n["reserved"], n["problem"]) for n in members]
        for rack, members in page["groups"]
    }
    assert (page["whole"], page["groupBy"]) == (True, RACK)
    assert nodes == {
        "": [("node", [], 8, False, "cordoned")],
        "a": [
            ("node-2", [["vision", 6]], 2, True, ""),
            ("node-10", [[other.namespace, 7]], 1, False, ""),
        ],
    }
    assert [(each["name"], each["nodes"]) for each in page["reservations"]] == [("big", 1)]
    assert [(each["job"]["name"], each["gpus"]) for each in page["pods"]] == [("runs", 6)]

    assert (names(line["waiting"]), names(line["held"])) == (["big", "urgent"], ["later"])
    first, (running, reserved) = line["waiting"]["rows"][0], line["timeline"]["bars"]
    assert "needs 1 node with 8 free" in first["reason"]
    assert (running["name"], reserved["name"], reserved["reserved"]) == ("runs", "big", True)
    assert running["end"] == reserved["start"] <= first["start"]
    (quota,) = next(team for team in line["teams"] if team["name"] == "vision")["quotas"]
    assert (quota["used"], quota["guarantee"]) == (6000, 4000)


async def test_a_reserved_start_follows_a_cordon(h, board):
    def start(page):
        return next((each["start"] for each in page["reservations"]), None) or 0

    await h.add_node("slow", gpus=8)
    async with h.manager(RESERVING):
        for name, hours in (("short", 1), ("long", 3)):
            await h.create(task(name, FOREVER, container=gpus(6), timeout=f"{hours}h"))
            await in_phase(h, name, "Running")
        await h.create(task("big", FOREVER, container=gpus(8)))
        first = await board.shows("/cluster", start)
        (node,) = (n["name"] for _, nodes in first["groups"] for n in nodes if n["reserved"])
        await h.admin.patch(await h.admin.get(NODE, node), {"spec": {"unschedulable": True}})
        await board.shows("/cluster", lambda page: start(page) >= start(first) + 2 * 3600)
        await h.until("big", lambda big: "its start is put off" in big["status"]["message"], TASK)


async def test_a_tenant_sees_its_own_pods_and_nothing_of_another_team(h, other, tenant):
    await other.create(task("secret-plan"))
    await other.create(pod("secret-pod", gpus=1, nodeName="node"))
    await h.create(task("ours"))
    await h.create(pod("our-pod", gpus=2, nodeName="node"))
    async with dashboard(h.sandbox.service_account(h.namespace, "default"), h.namespace) as board:
        page = await board.shows("/cluster?node=node", lambda page: page["groups"])
        ((_, (node,)),) = page["groups"]
        assert (page["whole"], node["used"]) == (False, [[h.namespace, 2]])
        answers = [await board.call(path) for path in ("/cluster?node=node", "/queue", "/jobs")]
        assert "ours" in json.dumps(answers)
        assert not re.search("secret|other-", json.dumps(answers))
        status, answer = await board.call(f"/jobs/{other.namespace}/Task/secret-plan")
        assert status == 403
        assert answer["error"].endswith(f"for the role view in {other.namespace}.")
        assert "with -n" not in answer["error"]


async def test_a_tenant_sees_its_guarantee_in_place_of_the_nodes(h, tenant):
    await h.create(queue("vision", {"guarantee": 4}, namespaces=[h.namespace]))
    async with (
        h.manager(RESERVING),
        dashboard(h.sandbox.service_account(h.namespace, "default"), h.namespace) as board,
    ):
        await h.create(task("ours", FOREVER, container=gpus(2)))
        page = await board.shows("/cluster?by=a-lost-label", lambda page: page["teams"])
    (team,) = page["teams"]
    assert (team["name"], team["quotas"][0]["guarantee"], page["groupBy"]) == ("vision", 4000, "")


async def test_a_job_that_cannot_start_is_not_shown_as_the_next(h, board):
    async with h.manager(RESERVING):
        await h.create(task("runs", FOREVER, container=gpus(6), timeout="1h"))
        await in_phase(h, "runs", "Running")
        await h.create(task("a-too-big", FOREVER, container=gpus(9), priority=1))
        await h.create(task("next", FOREVER, container=gpus(8)))
        await board.shows(
            "/queue",
            lambda page: (
                [
                    (row["name"], row["cannotStart"], row["position"])
                    for row in page["waiting"]["rows"]
                ]
                == [("next", False, 1), ("a-too-big", True, 1)]
            ),
        )
        page = await board.shows(f"/jobs/{h.namespace}/Task/next", lambda page: page["start"])
        assert [name for name, _ in page["facts"]] == ["Position"]

        await h.create(task("later", after=["runs"]))
        path = f"/jobs/{h.namespace}/Task/later"
        assert (await board.shows(path, lambda page: "runs" in page["reason"]))["isWaiting"]


async def test_an_array_shows_each_member_and_the_parameters_and_error_of_one(h, board):
    block = {"grid": {"lr": list("abcde")}, "indexes": "0-3", "parallelism": 1, "failFast": False}
    async with h.manager():
        await h.create(task("a", MANUAL, container=SMALL, array=block))
        await end(h, 0, 0, 0)
        await end(h, 1, 0, 7)
        page = await board.shows(
            f"/jobs/{h.namespace}/Task/a?index=1", lambda page: page["members"]["states"] == "sfrw-"
        )
    chosen = page["members"]["chosen"]
    assert (chosen["params"], "code 7" in chosen["error"]) == ([["lr", "b"]], True)
    assert [pod["index"] for pod in page["pods"]["rows"]] == [1]


async def test_the_actions_of_each_kind_and_that_none_reaches_a_later_job(h, board):
    async def act(path, action, then):
        page = await board.shows(path, lambda page: action in page["actions"])
        status, answer = await board.call(f"{path}/{action}?uid={page['uid']}", "POST")
        assert status == 200, answer
        return await board.shows(path, lambda page: page["state"] == then), answer

    async with h.manager():
        await h.create(task("a", FOREVER))
        path = f"/jobs/{h.namespace}/Task/a"
        status, answer = await board.call(f"{path}/abort?uid=of-an-earlier-one", "POST")
        assert (status, "Nothing was changed" in answer["error"]) == (400, True)
        await act(path, "suspend", "Suspended")
        await act(path, "resume", "Running")
        await act(path, "abort", "Aborted")
        _, answer = await act(path, "retry", "Aborted")
        assert await h.get(answer["created"]["name"], TASK)

        await h.create(queued_job("b", FOREVER))
        page, _ = await act(f"/jobs/{h.namespace}/Job/b", "suspend", "Suspended")
        assert page["actions"] == ["resume"]
        await board.shows("/queue", lambda page: names(page["held"]) == ["b"])


async def test_a_log_comes_line_by_line_and_ends_with_its_job(h, board):
    async with h.manager():
        await h.create(task("a", runs(0)))
        async with board.session.get(f"{board.address}api/jobs/{h.namespace}/Task/a/log") as log:
            entries = [json.loads(line) async for line in log.content]
    assert "The sandbox simulates" in "".join(entry.get("text", "") for entry in entries)
    assert await h.names(POD)


async def test_a_long_list_is_searched_and_paged_and_a_bad_address_is_explained(h, board):
    for number in range(53):
        await h.create(task(f"job-{number}"))
    page = await board.shows("/jobs?page=9", lambda page: page["count"] == 53)
    assert (page["jobs"]["page"], len(page["jobs"]["rows"])) == (2, 3)
    _, found = await board.call("/jobs?search=TASK+job-52")
    assert names(found["page"]["jobs"]) == ["job-52"]
    failed = (await board.call("/jobs?state=Failed"))[1]["page"]
    assert (failed["jobs"]["total"], dict(failed["states"])["Failed"]) == (0, 0)
    assert await board.call("/jobs?page=x") == (
        400,
        {"error": "page in the address is not a number. Remove it from the address"},
    )
    assert (await board.call(f"/jobs/{h.namespace}/Task/absent"))[0] == 404


@pytest.mark.slow
async def test_an_outage_is_said_and_the_page_catches_up_after_it(h, tmp_path):
    async with (
        relay_to(h.sandbox.connection, tmp_path / "kubeconfig") as relay,
        dashboard(relay.connection, h.namespace) as board,
    ):
        relay.cut()
        await h.create(task("meanwhile"))
        await board.shows("/jobs", lambda about: about["problem"], "about")
        relay.mend()
        await board.shows("/jobs", lambda page: names(page["jobs"]) == ["meanwhile"])
        await board.shows("/jobs", lambda about: not about["problem"], "about")


@pytest.mark.slow
async def test_an_outage_leaves_the_address_on_the_terminal(h, tmp_path):
    async with (
        relay_to(h.sandbox.connection, tmp_path / "kubeconfig") as relay,
        aiohttp.ClientSession() as session,
    ):
        command = "dashboard", "--no-open", f"--kubeconfig={tmp_path}/kubeconfig"
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(PROGRAM, *command, **pipes)
        try:
            board = Dashboard((await process.stdout.readline()).decode().split()[-1], session)
            await board.call("/jobs")
            relay.cut()
            await board.shows("/jobs", lambda about: about["problem"], "about")
        finally:
            process.terminate()
            _, warnings = await process.communicate()
    assert b"cannot watch" not in warnings
