"""Reads what the termination message of a failed pod says about its ranks."""

import re
from typing import NamedTuple

from pydantic import ValidationError

from controller import Model

_ROOT_CAUSE = re.compile(  # in the summary that torchrun prints last
    r"Root Cause .*?rank +: (\d+) .*?exitcode +: (-?\d+) ", re.DOTALL
)
_LOST_RENDEZVOUS = "torch.distributed.DistNetworkError"


class RankFailure(NamedTuple):
    cause: str
    """A clause that names the rank, or empty if the message names none."""
    log: str
    time: float = 0.0
    """When it raised, by its node's clock. 0 if that is not known."""
    lost_peer: bool = False


class _Raised(Model):
    """The first line that `_rank` writes."""

    rank: int
    time: float
    lost_peer: bool
    error: str


def rank_failure(message: str) -> RankFailure:
    head, _, traceback = message.partition("\n")
    try:
        raised = _Raised.model_validate_json(head)
    except ValidationError:
        return _from_end_of_log(message)
    verb = "lost a peer:" if raised.lost_peer else "raised"
    cause = f"rank {raised.rank} {verb} {raised.error}"
    return RankFailure(cause, traceback, raised.time, raised.lost_peer)


def _from_end_of_log(log: str) -> RankFailure:
    """No rank raised. One has exited or was killed, or torchrun itself has failed."""
    if found := _ROOT_CAUSE.search(log):
        rank, code = found.groups()
        end = f"was killed by signal {code[1:]}" if code[0] == "-" else f"exited with code {code}"
        return RankFailure(f"rank {rank} {end}", log)
    return RankFailure("", log, lost_peer=_LOST_RENDEZVOUS in log)
