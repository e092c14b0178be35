"""The HTTP layer: kubeconfigs, credentials and connections. It knows no kinds or objects."""

from controller._http.kubeconfig import Connection, in_cluster
from controller._http.transport import Transport

__all__ = ["Connection", "Transport", "in_cluster"]
