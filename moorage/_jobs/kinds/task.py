"""How the commands show, abort and retry a Task."""

from controller import Client, Json
from controller._yaml import KeyPath
from controller.errors import Error
from mappers import labels
from moorage._jobs.job import JobView
from moorage._jobs.kinds.task_gpus import gpus_of_task
from moorage._jobs.lines import Row, heading, short_duration, styled_state
from reconcilers.api.codes import SUSPENDED, TIMEOUT_EXTENDED, TaskPhase, TaskStep
from reconcilers.api.summary import TASK
from reconcilers.api.sweep import size_of
from reconcilers.times import seconds
from reconcilers.workloads.pod_identity import label_number


class TaskView(JobView):
    kind = TASK
    short_name = "moorage"
    history_title = "Attempts"

    @classmethod
    def child_paths(cls, obj: Json) -> list[KeyPath]:
        return [("spec",)]

    @property
    def pod_selectors(self) -> list[str]:
        return [f"{labels.TASK_UID}={self.uid}"]

    def count_gpus(self) -> int:
        return gpus_of_task(self.spec)

    def attempt_of(self, pod: Json) -> int:
        return label_number(labels.labels_of(pod).get(labels.ATTEMPT, "")) or 0

    @property
    def last_error(self) -> str:
        error = self.status.get("error")
        if not error or error["code"] == SUSPENDED:
            return ""
        return f"{error['code']}: {error['message']}"

    @property
    def has_started(self) -> bool:
        if any(each.get("startTime") for each in self._attempts):
            return True
        if self.summary.finished:
            return "startTime" in self.status
        has_results = self.array and (self.array["succeeded"] or self.array["failed"])
        return bool(has_results) or self.summary.state == TaskPhase.RUNNING

    @property
    def pods_that_ran(self) -> int:
        is_known = "pytorch" in self.spec and self.summary.succeeded
        return self.spec["pytorch"].get("nodes", 1) if is_known else 0

    @property
    def attempts(self) -> list[Json]:
        if self.array:  # An array has only one attempt, and each member counts its own retries.
            return []
        records = list(self._attempts)
        ended = {each["number"] for each in records}
        if self.status.get("step") and self.attempt not in ended:
            records.append({"number": self.attempt, "startTime": self.status.get("startTime")})
        return records

    @property
    def is_running(self) -> bool:
        return self.summary.state in (TaskPhase.INITIALIZING, TaskPhase.RUNNING)

    @property
    def numbered_attempts(self) -> list[int]:
        return [each["number"] for each in self.attempts]

    @property
    def started_at(self) -> float:
        return seconds(self.status.get("startTime"))

    def history(self, now: float) -> list[Row]:
        records = self.attempts
        rows = [heading("ATTEMPT", "STARTED", "TOOK", "NODE", "EXIT", "RESULT")]
        for each in records:
            start, end = seconds(each.get("startTime")), seconds(each.get("endTime"))
            result = styled_state(TaskPhase.SUCCEEDED if end else self.summary.state)
            rows.append(
                [
                    str(each["number"]),
                    f"{short_duration(now - start)} ago" if start else "-",
                    short_duration((end or now) - start) if start else "-",
                    each.get("node", "-"),
                    str(each.get("exitCode", "-")),
                    (each["error"]["code"], "red") if "error" in each else result,
                ]
            )
        return rows if records else []

    async def abort(self, client: Client) -> None:
        await self._patch(client, {"spec": {"abort": True}})

    @property
    def is_suspended(self) -> bool:
        return bool(self.spec.get("suspend"))

    async def set_suspended(self, client: Client, suspended: bool) -> None:
        patched = TaskView(await self._patch(client, {"spec": {"suspend": suspended}}))
        if patched.is_suspended != suspended:  # The server drops a field that its CRD lacks.
            raise Error(
                f"cannot suspend the {self}: the cluster's CRD is older than this program. "
                "Have its administrator upgrade Moorage"
            )

    def retry_spec(self) -> Json:
        # The models are imported late, so that `moorage status` does not pay for them.
        from moorage._jobs.retry_spec import spec_of_retry
        from reconcilers.task import BadSpec, Task

        try:
            return spec_of_retry(Task.model_validate(self.obj))
        except BadSpec as error:
            raise ValueError(str(error)) from None

    @property
    def array(self) -> Json | None:
        return self.status.get("array")

    @property
    def is_active(self) -> bool:
        has_pods = self.status.get("step") in (TaskStep.CREATING, TaskStep.CREATED)
        return has_pods or super().is_active

    def details(self) -> dict[str, str]:
        messages = {c["type"]: c.get("message") for c in self.status.get("conditions") or ()}
        return {"Timeout": outcome} if (outcome := messages.get(TIMEOUT_EXTENDED)) else {}

    @property
    def saved_logs(self) -> dict[int, str]:
        records = [] if self.array else self._attempts
        return {each["number"]: each["log"] for each in records if each.get("log")}

    @property
    def error_log(self) -> str:
        has_error = self._attempts and self.status.get("error")
        return str(self._attempts[-1].get("log") or "") if has_error else ""

    def check_index(self, index: int) -> None:
        if "pytorch" in self.spec:
            size = self.spec["pytorch"].get("nodes", 1)
        elif "array" in self.spec:
            size = size_of(self.spec["array"])
        else:
            raise Error(f"the {self} is not an array. Leave out --index")
        if index >= size:
            raise Error(f"the {self} has the indexes 0 to {size - 1}, and --index is {index}")

    @property
    def _attempts(self) -> list[Json]:
        return self.status.get("attempts") or []
