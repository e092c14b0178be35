"""The queue: who starts, who waits, and why. It knows claims, and no kind of job."""

from reconcilers.admission.claims import Admit, Claim, Decision, Stage, Wait
from reconcilers.admission.queue import PERMISSIONS, Queue
from reconcilers.admission.settings import AdmissionSettings

__all__ = [
    "PERMISSIONS",
    "AdmissionSettings",
    "Admit",
    "Claim",
    "Decision",
    "Queue",
    "Stage",
    "Wait",
]
