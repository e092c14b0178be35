"""When a pod's containers start, restart and stop.

Nothing here waits or reads a clock. `advance` does all that is due at the time it is given, so
steps that take no time add up to one change of status.
"""

import math
import signal
from dataclasses import dataclass, field

from controller._objects.kinds import Json
from controller.testing._kubelet.logs import ContainerLog
from controller.testing._kubelet.runtime import SIGNALLED, ContainerRun, StartContainer, StartError

# A kubelet waits 10 s, doubling to 300 s, which is too slow for a test.
_FIRST_BACKOFF_SECONDS = 1.0
_LONGEST_BACKOFF_SECONDS = 30.0
_MESSAGE_LINES = 80  # These are the limits of FallbackToLogsOnError in the API reference.
_MESSAGE_BYTES = 2048


@dataclass(frozen=True)
class ContainerExit:
    code: int
    reason: str
    message: str
    time: float


@dataclass
class ContainerAttempt:
    started: float
    log: ContainerLog = field(default_factory=ContainerLog)
    run: ContainerRun | None = None
    """It is set while the container runs."""
    exit: ContainerExit | None = None


class ContainerLifecycle:
    def __init__(self, spec: Json, policy: str) -> None:
        self.spec = spec
        self.policy = policy
        self.current: ContainerAttempt | None = None
        self.previous: ContainerAttempt | None = None
        self.restarts = 0
        self.restart_at = math.inf
        self._backoff = _FIRST_BACKOFF_SECONDS
        self._signalled = 0

    @property
    def running(self) -> bool:
        return bool(self.current and self.current.run)

    @property
    def succeeded(self) -> bool:
        return bool(self.current and self.current.exit and self.current.exit.code == 0)

    @property
    def backing_off(self) -> bool:
        return self.restart_at < math.inf

    @property
    def done(self) -> bool:
        return bool(self.current) and not self.running and not self.backing_off

    def due(self) -> float:
        return self.current.run.due() if self.current and self.current.run else self.restart_at

    def keep_running(self, pod: Json, start: StartContainer, now: float) -> None:
        if self.current is None or now >= self.restart_at:
            self._start(pod, start, now)
        self.poll(pod, now)

    def poll(self, pod: Json, now: float) -> None:
        attempt = self.current
        if attempt and attempt.run and (code := attempt.run.exit_code(pod, now)) is not None:
            attempt.log.close()
            message = self._termination_message(attempt.log) if code else ""
            self._end(attempt, ContainerExit(code, "Error" if code else "Completed", message, now))

    def prevent_restart(self, pod: Json, now: float) -> None:
        """Make sure that the container is never started again."""
        self.policy, self.restart_at = "Never", math.inf
        self.poll(pod, now)

    def stop(self, pod: Json, signum: int, now: float) -> None:
        self.prevent_restart(pod, now)
        if self.current and self.current.run and self._signalled != signum:
            self._signalled = signum
            self.current.run.signal(signum)
            self.poll(pod, now)

    def _start(self, pod: Json, start: StartContainer, now: float) -> None:
        if self.current:
            self.restarts += 1
        self.previous, self.current, self.restart_at = self.current, ContainerAttempt(now), math.inf
        try:
            self.current.run = start(pod, self.spec, self.current.log, now)
        except StartError as error:
            self.current.log.write(f"{error}\n".encode())
            self.current.log.close()
            # containerd reports the same.
            self._end(self.current, ContainerExit(SIGNALLED, "StartError", str(error), now))

    def _end(self, attempt: ContainerAttempt, how: ContainerExit) -> None:
        attempt.run, attempt.exit = None, how
        if self.policy == "Always" or (self.policy == "OnFailure" and how.code):
            self.restart_at = how.time + self._backoff
            self._backoff = min(self._backoff * 2, _LONGEST_BACKOFF_SECONDS)

    def _termination_message(self, log: ContainerLog) -> str:
        if self.spec.get("terminationMessagePolicy") != "FallbackToLogsOnError":
            return ""
        text = b"".join(line.text for line in log.tail(_MESSAGE_LINES))
        return text[-_MESSAGE_BYTES:].decode(errors="replace")


class PodLifecycle:
    def __init__(self, pod: Json, start: StartContainer, now: float) -> None:
        spec, policy = pod["spec"], pod["spec"]["restartPolicy"]
        init_policy = "Never" if policy == "Never" else "OnFailure"
        self.init = [
            ContainerLifecycle(
                each, "Always" if each.get("restartPolicy") == "Always" else init_policy
            )
            for each in spec.get("initContainers", ())
        ]
        self.sidecars = [each for each in self.init if each.policy == "Always"]
        self.main = [ContainerLifecycle(each, policy) for each in spec["containers"]]
        self.started = now
        self.deadline_exceeded = False
        self._start = start
        self._kill_at: float | None = None

    @property
    def containers(self) -> list[ContainerLifecycle]:
        return self.init + self.main

    @property
    def initialized(self) -> bool:
        return not self.init or self.main[0].current is not None

    @property
    def stopping(self) -> bool:
        return self._kill_at is not None

    @property
    def finished(self) -> bool:
        return self.stopping and not any(each.running for each in self.containers)

    def stop(self, now: float, grace: float) -> None:
        """Stop the pod at the next `advance`. A later call can hasten the SIGKILL, but not delay
        it.
        """
        self._kill_at = now + grace if self._kill_at is None else min(self._kill_at, now + grace)

    def advance(self, pod: Json, now: float) -> float:
        """Do what is due, and return when there will be more to do."""
        deadline: float = self.started + pod["spec"].get("activeDeadlineSeconds", math.inf)
        if not self.stopping:
            self.deadline_exceeded = now >= deadline
            if self.deadline_exceeded or self._run(pod, now):
                self.stop(now, pod["spec"]["terminationGracePeriodSeconds"])
        if self._kill_at is not None:
            overdue = now >= self._kill_at
            self._stop_containers(pod, now, kill=overdue)
            deadline = math.inf if overdue or self.finished else self._kill_at
        return min(deadline, *(each.due() for each in self.containers))

    def _run(self, pod: Json, now: float) -> bool:
        """Start the containers that are due. Return whether the pod has succeeded or failed."""
        for container in self.init:
            container.keep_running(pod, self._start, now)
            if container not in self.sidecars and not container.succeeded:
                return container.done
        for container in self.main:
            container.keep_running(pod, self._start, now)
        return all(container.done for container in self.main)

    def _stop_containers(self, pod: Json, now: float, *, kill: bool) -> None:
        """Stop the containers. Sidecars stop last, because the others may still need them."""
        signum = signal.SIGKILL if kill else signal.SIGTERM
        others = [each for each in self.containers if each not in self.sidecars]
        for container in others:
            container.stop(pod, signum, now)
        their_turn = kill or not any(each.running for each in others)
        for sidecar in self.sidecars:
            sidecar.prevent_restart(pod, now)
            if their_turn:
                sidecar.stop(pod, signum, now)
