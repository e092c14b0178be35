"""One process that plays the kubelet of every node in a sandbox.

`lifecycle` decides when a pod's containers start and stop, and `status` describes the result.
Either `simulation` or `execution` stands in for the container runtime.
"""

# This file appears in the private directory once pods are being served.
READY_FILE = "kubelet.ready"
