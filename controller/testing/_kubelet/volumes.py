"""Volumes as folders in a pod's scratch directory, each at its mount path. Nothing is mounted."""

import posixpath
from base64 import b64decode
from pathlib import Path
from typing import TypeAlias

from controller import Client, Json, Kind

SECRET = Kind("v1", "Secret")

Volumes: TypeAlias = dict[str, dict[str, bytes]]
"""The files of each volume that the sandbox supports, by the volume's name."""


async def read_volumes(pod: Json, client: Client) -> Volumes:
    volumes: Volumes = {}
    namespace = pod["metadata"]["namespace"]
    for volume in pod["spec"].get("volumes", ()):
        if "emptyDir" in volume:
            volumes[volume["name"]] = {}
        elif name := volume.get("secret", {}).get("secretName"):
            try:
                secret = await client.find(SECRET, name, namespace=namespace, live=True)
            except ValueError:  # not a name that any object could have
                secret = None
            data = (secret or {}).get("data", {})
            volumes[volume["name"]] = {key: b64decode(value) for key, value in data.items()}
    return volumes


def lay_out(volumes: Volumes, container: Json, scratch: Path) -> Path:
    """Writes the volumes that a container mounts, and returns its working directory."""

    def local(path: str) -> Path:
        return scratch / posixpath.normpath(f"/{path}").lstrip("/")

    start, wanted = scratch, local(container.get("workingDir", ""))
    scratch.mkdir(parents=True, exist_ok=True)
    for mount in container.get("volumeMounts", ()):
        if mount["name"] in volumes and not mount.get("subPath"):
            (folder := local(mount["mountPath"])).mkdir(parents=True, exist_ok=True)
            for name, content in volumes[mount["name"]].items():
                (folder / name).write_bytes(content)
            if wanted.is_relative_to(folder):
                (start := wanted).mkdir(parents=True, exist_ok=True)
    return start
