"""Keeps all pods in an index, which is kopf's cache."""

import kopf

from benchmarks.peers.tuned import serve


@kopf.index("", "v1", "pods")
async def pods(namespace: str, name: str, body: kopf.Body, **_: object) -> object:
    return {(namespace, name): body}


@kopf.on.event("", "v1", "pods")
async def report(pods: kopf.Index[object, object], **_: object) -> None:
    """kopf calls no handler before its indexes are full."""
    if not _reported:
        _reported.append(True)
        print(len(pods), flush=True)


_reported: list[bool] = []

if __name__ == "__main__":
    print("loaded", flush=True)
    serve()
