"""controller-runtime's metrics, under its names, so that its dashboards work unchanged."""

from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily

from controller._cache import Cache
from controller._objects.kinds import Kind
from controller._reconcile.queue import QueueMetrics

_RECONCILE_BUCKETS_S = (
    *(0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8),
    *(0.9, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10, 15, 20, 25, 30, 40, 50),
    60,
)


class ManagerMetrics:
    """The metric families of one manager."""

    def __init__(self, registry: CollectorRegistry, cache: Cache) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            full = f"controller_runtime_{name}_total"
            return Counter(full, text, ["controller", *labels], registry=registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"controller_runtime_{name}", text, ["controller"], registry=registry)

        self.queues = QueueMetrics(registry)
        self.total = counter("reconcile", "Reconciles, by result", "result")
        self.errors = counter("reconcile_errors", "Reconciles that failed")
        self.terminal = counter("terminal_reconcile_errors", "Failures that are not retried")
        self.panics = counter("reconcile_panics", "Failures that point to a bug")
        self.timeouts = counter("reconcile_timeouts", "Reconciles that were cancelled as too slow")
        self.workers = gauge("max_concurrent_reconciles", "Workers")
        self.active = gauge("active_workers", "Workers that are reconciling")
        self.time = Histogram(
            "controller_runtime_reconcile_time_seconds",
            "Time for one reconcile",
            ["controller"],
            buckets=_RECONCILE_BUCKETS_S,
            registry=registry,
        )
        self._decode_errors = Counter(
            "moorage_decode_errors_total",
            "Reads of an object that does not fit its model",
            ["group", "kind"],
            registry=registry,
        )
        self.cluster_up = Gauge(
            "moorage_cluster_up",
            "1 while another cluster answers, and its cache is current",
            ["name"],
            registry=registry,
        )
        self._cache = cache
        registry.register(self)
        # prometheus-client's default registry already has this collector.
        with suppress(ValueError):
            ProcessCollector(registry=registry)

    def controller(self, name: str, workers: int) -> "ControllerMetrics":
        self.workers.labels(name).set(workers)
        return ControllerMetrics(self, name)

    def decode_failed(self, kind: Kind) -> None:
        self._decode_errors.labels(kind.group, kind.name).inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily(
            "moorage_informer_up",
            "1 while the cache of a kind follows the server",
            labels=["group", "version", "kind"],
        )
        healthy: dict[Kind, bool] = {}  # A kind has one series, however many informers it has.
        for informer in self._cache:
            if not informer.awaits_optional_crd:
                follows = informer.endpoint is not None and not informer.problem
                healthy[informer.kind] = follows and healthy.get(informer.kind, True)
        for kind, follows in healthy.items():
            up.add_metric([kind.group, kind.version, kind.name], int(follows))
        yield up


class ControllerMetrics:
    """The series of one controller. All exist from the start, at zero."""

    def __init__(self, families: ManagerMetrics, name: str) -> None:
        self.successes = families.total.labels(name, "success")
        self.requeues = families.total.labels(name, "requeue_after")
        self.failures = families.total.labels(name, "error")
        # No reconcile has this result, but dashboards expect the series.
        families.total.labels(name, "requeue")
        self.errors = families.errors.labels(name)
        self.terminal_errors = families.terminal.labels(name)
        self.panics = families.panics.labels(name)
        self.timeouts = families.timeouts.labels(name)
        self.time = families.time.labels(name)
        self.active = 0
        families.active.labels(name).set_function(lambda: self.active)
