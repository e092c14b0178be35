"""Time limits, reservations with a known start, and estimates."""

import asyncio

from reconcilers.reports.survey import take_survey
from tests.admission.world import GPU, World, pods

HOUR = 3600


def three_nodes(**settings):
    """Half of each is taken, for one hour, for two, and with no time limit."""
    world = World(**{"holdAfter": "0s", **settings})
    for node, hours in (("n1", 2), ("n2", 1), ("n3", 0)):
        world.node(node)
        world.running(f"on {node}", node, gpus=4, deadline=hours and world.now + hours * HOUR)
    return world


def test_only_the_nodes_that_will_be_free_soonest_are_reserved():
    world = three_nodes()
    world.submit("big", pods(1, 8))
    world.submit("others", pods(2, 4))
    world.submit("too many", pods(1, 1))
    assert world.decide() == ["others"]
    assert world.nodes_of("others") == {"n1": 1, "n3": 1}
    assert world.why("big").endswith("and it starts by 2030-03-17 18:47 UTC")


def test_a_job_that_ends_before_the_reserved_start_may_use_the_nodes():
    world = three_nodes()
    world.submit("big", pods(2, 8))
    world.submit("elsewhere", pods(1, 4))
    world.submit("too long", pods(1, 4), limit=2 * HOUR + 1)
    world.submit("no limit", pods(1, 4))
    world.submit("short", pods(1, 4), limit=2 * HOUR)
    assert world.decide() == ["elsewhere", "short"]
    assert "a job whose time limit ends by 2030-03-17 19:46 UTC" in world.why("too long")
    assert world.status("short")["deadline"] == "2030-03-17T19:46:40Z"


def test_a_reservation_with_a_known_start_does_not_lapse():
    world = three_nodes(holdFor="10m")
    world.submit("big", pods(2, 8))
    world.decide()
    world.now += HOUR / 2
    world.submit("newcomer", pods(2, 4), namespace="b")
    assert world.decide() == []


def test_a_job_is_told_each_time_that_its_reserved_start_is_put_off():
    world = three_nodes()
    world.submit("big", pods(1, 8))
    world.decide()
    for lost, said in (("n2", "put off to 2030-03-17 19:47 UTC"), ("n1", "put off indefinitely")):
        earlier = world.why("big")
        world.remove_node(lost)
        world.decide()
        assert said in world.decisions["big"].message_replacing(earlier)
        assert "18:47" not in world.why("big")


def test_a_job_that_waits_for_quota_reserves_that_and_keeps_no_node_from_other_teams():
    world = three_nodes()
    world.quota({f"requests.{GPU}": 14})
    world.submit("big", pods(1, 4))
    world.submit("small", pods(1, 1))
    world.submit("short", pods(1, 1), limit=HOUR)
    world.submit("theirs", pods(2, 4), namespace="b")
    assert world.decide() == ["theirs", "short"]
    assert "has reserved that quota" in world.why("big")
    assert world.why("small").startswith("the free quota is reserved for big")


def test_a_job_within_its_guarantee_is_not_bound_by_a_borrowers_reservation():
    world = three_nodes()
    world.team("b", {"guarantee": 4})
    world.submit("big", pods(3, 8))
    world.decide()
    world.submit("within", pods(1, 4), namespace="b")
    world.submit("beyond", pods(1, 4), namespace="b")
    assert world.decide() == ["within"]


def test_a_queue_gives_a_default_time_limit_and_refuses_one_that_is_too_long():
    world = three_nodes()
    world.team("a", defaultTimeLimit="1h", maxTimeLimit="24h")
    world.submit("silent", pods(1, 1))
    world.submit("greedy", pods(1, 1), limit=25 * HOUR)
    assert world.decide() == ["silent"]
    assert world.status("silent")["timeLimitSeconds"] == HOUR
    assert world.why("greedy").startswith("its time limit is above the 24h that its Queue a allows")


def waiting_jobs(world, namespace="a"):
    world.decide()
    survey = asyncio.run(take_survey(world.queue.teams, [world.queue], world.now))
    return {job.name: job for job in survey.first_waiting(namespace)}


def test_a_start_is_estimated_only_as_far_as_time_limits_reach():
    world = three_nodes()
    world.submit("impossible", pods(1, 9))
    world.submit("first", pods(1, 8), limit=HOUR / 2)
    world.submit("second", pods(1, 8))
    world.submit("third", pods(1, 8))
    world.submit("fourth", pods(1, 8))
    jobs = waiting_jobs(world)
    starts = [job.estimated_start for job in jobs.values()]
    assert [start and (start.timestamp() - world.now) // 60 for start in starts] == [
        *(None, 60, 90, 120, None)
    ]
    assert [jobs[name].no_estimate for name in ("impossible", "fourth")] == [
        *("CannotStart", "NoTimeLimit")
    ]


def test_positions_are_those_of_the_fair_order_and_an_array_counts_once():
    world = World(maxPriority={"b": 5})
    world.node("n1")
    world.running("all", "n1", gpus=8, namespace="c")
    for number in range(3):
        world.submit(f"member{number}", pods(1, 1), uid="array")
    world.submit("after the array", pods(1, 1))
    for name in ("b0", "b1"):
        world.submit(name, pods(1, 4), namespace="b", priority=99)
    assert [job.position for job in waiting_jobs(world).values()] == [1, 3]
    first, second = waiting_jobs(world, "b").values()
    assert (first.position, first.priority, first.behind) == (2, 5, None)
    assert (second.position, second.ahead_in_queue, second.behind) == (4, 1, "Job/b0")


def test_a_teams_own_oversized_job_does_not_block_its_guarantee():
    world = three_nodes()
    world.team("b", {"guarantee": 4})
    world.submit("oversized", pods(3, 8), namespace="b")
    world.decide()
    world.submit("within", pods(1, 4), namespace="b")
    assert world.decide() == ["within"]


def test_a_reservation_lapses_if_later_jobs_put_its_start_off():
    world = three_nodes(holdFor="10m")
    world.team("b", {"guarantee": 4})
    world.end("on n3")
    world.submit("big", pods(3, 8))
    world.decide()
    world.now += 60
    world.submit("guaranteed", pods(1, 4), namespace="b", limit=24 * HOUR)
    world.submit("borrower", pods(1, 4), namespace="c", limit=48 * HOUR)
    assert world.decide() == ["guaranteed"]
    world.now += HOUR / 6
    assert world.decide() == ["borrower"]


def test_a_job_that_has_reserved_is_estimated_first_and_a_paused_one_is_ahead_of_nobody():
    world = three_nodes()
    world.team("c", paused=True)
    world.end("on n3")
    world.submit("big", pods(3, 8), limit=HOUR)
    world.decide()
    world.submit("paused", pods(1, 1), namespace="c")
    world.submit("too long", pods(1, 1), namespace="b", limit=9 * HOUR)
    (job,) = waiting_jobs(world, "b").values()
    assert (job.position, (job.estimated_start.timestamp() - world.now) // 60) == (1, 180)
