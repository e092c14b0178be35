"""A plugin as a third party would write it, for an operator that runs copies of a pod."""

from pydantic import Field

from controller import Json, Kind, Model
from reconcilers.task import Attempt, Observation, Phase, Plugin, State, base_pod


class EchoConfig(Model):
    """Runs the container several times over."""

    copies: int = Field(default=1, ge=1)


def build(config: EchoConfig, attempt: Attempt) -> Json:
    return {"spec": {"replicas": config.copies, "template": base_pod(attempt).template()}}


def phase(seen: Observation) -> Phase:
    match seen.obj["status"].get("result"):
        case "ok":
            return Phase(State.SUCCESS)
        case None:
            return Phase(State.RUNNING)
        case other:
            return Phase.retryable("EchoFailed", f"the operator says {other}")


plugin = Plugin("echo", EchoConfig, Kind("echo.example.com/v1", "Echo", "echoes"), build, phase)
