"""client-go's request metrics, under its names, so that existing dashboards work."""

from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Histogram

NO_RESPONSE = "<error>"  # client-go uses this `code` for a request that got no answer.
# These are client-go's buckets, in seconds.
_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60)

_M = TypeVar("_M", Counter, Histogram)


class RequestMetrics:
    """The series of one server. Several servers may share a registry."""

    def __init__(self, registry: CollectorRegistry, host: str) -> None:
        self._host = host
        self._requests = _shared(
            registry,
            Counter,
            "rest_client_requests_total",
            documentation="Requests to the API server, by status code.",
            labelnames=("code", "method", "host"),
        )
        self._retries = _shared(
            registry,
            Counter,
            "rest_client_request_retries_total",
            documentation="Requests that were sent again, by the status code that caused it.",
            labelnames=("code", "verb", "host"),
        )
        self._durations = _shared(
            registry,
            Histogram,
            "rest_client_request_duration_seconds",
            documentation="Time until the API server's answer begins.",
            labelnames=("verb", "host"),
            buckets=_BUCKETS,
        )
        # Looking up labels costs more than counting does.
        self._bound: dict[tuple[str, int | str], tuple[Counter, Histogram]] = {}

    def observe(self, method: str, code: int | str, seconds: float) -> None:
        try:
            requests, durations = self._bound[method, code]
        except KeyError:
            requests, durations = self._bound[method, code] = (
                self._requests.labels(code, method, self._host),
                self._durations.labels(method, self._host),
            )
        requests.inc()
        durations.observe(seconds)

    def count_retry(self, method: str, code: int | str) -> None:
        self._retries.labels(code, method, self._host).inc()


def _shared(registry: CollectorRegistry, kind: type[_M], name: str, **options: Any) -> _M:
    # A registry refuses a second collector of one name, and has no public way to get the first.
    existing = registry._names_to_collectors.get(name)  # noqa: SLF001
    return existing if isinstance(existing, kind) else kind(name, registry=registry, **options)
