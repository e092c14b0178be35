"""Seeded random clusters of teams, run on virtual time and judged by their own account."""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from math import inf

import pytest

from tests.admission.world import World, pods, spec

TEAMS, HOUR = "abc", 3600


@dataclass
class Run:
    team: str
    count: int
    gpus: int
    duration: float
    limit: float = 0
    priority: int = 0
    nodes: tuple = ()
    started: float = 0

    @property
    def size(self):
        return self.count * self.gpus


class Cluster:
    """Pods appear on their planned nodes at once, and evicted jobs go back to the queue."""

    def __init__(self, seed, nodes=3, **settings):
        self.random, self.world = random.Random(seed), World(**settings)
        self.nodes = [f"n{number}" for number in range(nodes)]
        self.runs, self.guarantees, self.limits = {}, Counter(), {}
        self.evictions, self.gpu_seconds, self.starts = 0, Counter(), {}
        for node in self.nodes:
            self.world.node(node)

    def add_random_teams(self):
        left = 8 * len(self.nodes)
        for team in TEAMS:
            guarantee = self.guarantees[team] = min(self.random.choice((0, 3, 5, 8, 12)), left)
            limit = self.limits[team] = guarantee + self.random.choice((4, 9, 24))
            left -= guarantee
            self.world.team(team, {"guarantee": guarantee, "limit": limit})

    def random_run(self, **fields):
        pick = self.random.choice
        size = pick((1, 1, 1, 2)), pick((1, 2, 3, 4, 8))
        return Run(
            **{"team": pick(TEAMS), "count": size[0], "gpus": size[1], "duration": inf, **fields}
        )

    def submit(self, run):
        self.runs[name := f"j{len(self.world.sets)}"] = run
        options = {"namespace": run.team, "priority": run.priority, "limit": run.limit}
        self.world.submit(name, pods(run.count, run.gpus), **options)
        return name

    def running(self, without=()):
        return {name: run for name, run in self.runs.items() if run.nodes and name not in without}

    def use(self, without=()):
        use = Counter()
        for run in self.running(without).values():
            use[run.team] += run.size
        return use

    def fits(self, run, without=()):
        free = Counter(dict.fromkeys(self.nodes, 8))
        for other in self.running(without).values():
            free.subtract(dict.fromkeys(other.nodes, 0) | Counter(other.nodes * other.gpus))
        assert min(free.values()) >= 0
        return sum(gpus // run.gpus for gpus in free.values()) >= run.count

    def step(self):
        """One cycle. Returns whether it has changed anything."""
        world = self.world
        admitted = world.decide()
        for name in admitted:
            run = self.runs[name]
            run.nodes, run.started = tuple(Counter(world.nodes_of(name)).elements()), world.now
            self.starts[name] = world.now
            for index, node in enumerate(run.nodes):
                world.pod(f"{name}-{index}", node, spec(run.gpus), of=name, namespace=run.team)
        for name in world.evicted:
            self.evictions += 1
            self.stop(name)
            world.requeue(name)
        assert all(used <= self.limits.get(team, inf) for team, used in self.use().items())
        return bool(admitted or world.evicted)

    def stop(self, name):
        run = self.runs[name]
        for index in range(len(run.nodes)):
            self.world.remove_pod(f"{name}-{index}", run.team)
        self.gpu_seconds[run.team] += run.size * (self.world.now - run.started)
        run.nodes = ()

    def settle(self, most=60):
        assert not all(self.step() for _ in range(most))

    def pass_time(self, longest=inf):
        """Until the next end or deadline. Returns the runs that have ended."""
        world, ends = self.world, {n: r.started + r.duration for n, r in self.running().items()}
        world.now = min(*ends.values(), world.deadline or inf, world.now + longest)
        ended = [name for name, end in ends.items() if end <= world.now]
        for name in ended:
            self.stop(name)
            world.end(name, has_pods=False)
        return [self.runs.pop(name) for name in ended]


def test_no_limit_is_exceeded_and_with_a_fixed_set_of_jobs_evictions_stop():
    evictions = 0
    for seed in range(100):
        cluster = Cluster(seed)
        cluster.add_random_teams()
        for _ in range(16):
            cluster.submit(cluster.random_run(priority=cluster.random.choice((0, 0, 1, 2))))
            if cluster.random.random() < 0.5:
                cluster.settle()
        for _ in range(4):  # past reservations and their lapses
            cluster.settle()
            cluster.world.now += HOUR
        before = cluster.evictions
        cluster.world.restart()
        cluster.settle()
        assert cluster.evictions == before, seed
        evictions += before
    assert evictions > 100


def test_a_job_within_its_guarantee_gets_in_if_it_could_and_no_victim_is_needless():
    reclaims = 0
    for seed in range(400):
        cluster = Cluster(seed, holdFor="0s")
        cluster.add_random_teams()
        for _ in range(12):
            name = cluster.submit(cluster.random_run(team=cluster.random.choice("bc")))
            cluster.world.now += 1
            cluster.settle()
            for waiting in set(cluster.runs) - set(cluster.running()):
                cluster.world.end(waiting)
                del cluster.runs[waiting]
        owner, before = cluster.random_run(team="a"), cluster.use()
        if owner.size > cluster.guarantees["a"]:
            continue

        def is_legal(victims, cluster=cluster, before=before):
            use = cluster.use(victims)
            return all(use[t] >= min(before[t], cluster.guarantees[t]) for t in TEAMS)

        running = list(cluster.running())
        sets = (some for size in range(len(running) + 1) for some in combinations(running, size))
        could = any(cluster.fits(owner, some) and is_legal(some) for some in sets)
        name = cluster.submit(owner)
        admitted, victims = cluster.world.decide(), set(cluster.world.evicted)
        assert (admitted == [name] or bool(victims)) == could, seed
        if victims:
            reclaims += 1
            assert is_legal(victims), seed
            assert cluster.fits(owner, victims), seed
            assert not any(cluster.fits(owner, victims - {spared}) for spared in victims), seed
    assert reclaims > 50


def test_backfill_never_delays_a_reserved_start():
    reservations = backfilled = 0
    for seed in range(40):
        cluster, promised = Cluster(seed, holdAfter="0s"), {}
        world, pick = cluster.world, cluster.random.choice
        for _ in range(40):
            limit = pick((1, 2, 5, 9)) * HOUR
            cluster.submit(cluster.random_run(duration=limit * pick((0.3, 1)), limit=limit))
            started = len(cluster.starts)
            cluster.settle()
            backfilled += bool(promised.keys() - cluster.starts.keys()) * (
                len(cluster.starts) - started
            )
            for name, wait in world.decisions.items():
                if wait and wait.reserved_start:
                    assert wait.reserved_start <= promised.get(name, inf), seed
                    promised[name] = wait.reserved_start
            cluster.pass_time(longest=HOUR / 2)
        while cluster.runs:
            cluster.settle()
            cluster.pass_time()
        assert all(cluster.starts[name] <= start for name, start in promised.items()), seed
        reservations += len(promised)
    assert min(reservations, backfilled) > 100


@pytest.mark.parametrize("has_limits", [False, True])
def test_every_job_that_can_fit_starts_in_the_end_under_an_endless_stream(has_limits):
    for seed in range(12):
        cluster = Cluster(seed, nodes=2)
        pick = cluster.random.choice

        def small(team, cluster=cluster, pick=pick):
            duration = pick((1, 3, 7)) * HOUR + pick(range(HOUR))
            cluster.submit(Run(team, 1, pick((1, 2)), duration, duration * has_limits))

        for team in TEAMS * 8:
            small(team)
        cluster.settle()
        large = [cluster.submit(Run(team, count, 8, HOUR)) for team, count in (("a", 2), ("b", 1))]
        for _ in range(400):
            if cluster.starts.keys() >= set(large):
                break
            for run in cluster.pass_time():
                small(run.team)
            cluster.settle()
        assert cluster.starts.keys() >= set(large), seed


@pytest.mark.parametrize("sizes", [(1,), (1, 2, 4)])
def test_under_saturation_teams_get_gpu_hours_in_the_ratio_of_their_weights(sizes):
    cluster, weights = Cluster(1, nodes=4), {"a": 1, "b": 2, "c": 4}
    end = cluster.world.now + 28 * 24 * HOUR
    for team, weight in weights.items():
        cluster.world.team(team, weight=weight)
    while cluster.world.now < end:
        waiting = Counter(run.team for run in cluster.runs.values() if not run.nodes)
        for team in (Counter(dict.fromkeys(weights, 6)) - waiting).elements():
            duration = cluster.random.uniform(4, 20) * HOUR
            cluster.submit(Run(team, 1, cluster.random.choice(sizes), duration))
        if not cluster.step():
            cluster.pass_time()
    total = cluster.gpu_seconds.total()
    parts = {team: cluster.gpu_seconds[team] / total * 7 for team in weights}
    print(parts)
    assert parts == pytest.approx(weights, rel=0.05)


def test_a_reservation_that_comes_to_nothing_leaves_most_of_the_cluster_in_use():
    cluster = Cluster(0, nodes=2)
    began = cluster.world.now
    cluster.submit(Run("a", 1, 1, inf))
    cluster.settle()
    cluster.submit(Run("a", 2, 8, HOUR))
    for _ in range(4):
        cluster.submit(Run("b", 1, 4, HOUR / 2))
    while cluster.world.now < began + 180 * HOUR:
        cluster.settle()
        for run in cluster.pass_time():
            cluster.submit(Run("b", 1, 4, run.duration))
    assert cluster.gpu_seconds["b"] > 0.75 * 12 * 180 * HOUR
