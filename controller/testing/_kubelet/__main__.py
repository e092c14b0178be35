"""Started by `Sandbox` in its private directory, and stopped only by SIGKILL."""

import argparse
import asyncio
import socket
from pathlib import Path

from controller import Connection, Manager
from controller.testing._kubelet import READY_FILE
from controller.testing._kubelet.endpoint import serve_logs
from controller.testing._kubelet.kubelet import Kubelet
from controller.testing._kubelet.status import HOST_IP


async def _run(directory: Path, kubeconfig: Path, register: int, execute: bool) -> None:
    manager = Manager("sandbox-kubelet", connection=Connection(kubeconfig=kubeconfig))
    with socket.create_server((HOST_IP, 0)) as listener:
        kubelet = Kubelet(
            manager,
            port=listener.getsockname()[1],
            scratch=directory / "pods",
            register=register,
            execute=execute,
        )
        async with serve_logs(listener, directory, kubelet.lifecycle), manager.running():
            (directory / READY_FILE).touch()
            await asyncio.Event().wait()


def _main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--kubeconfig", type=Path, required=True)
    parser.add_argument("--register", type=int, required=True, help="the reaper's pipe")
    parser.add_argument("--execute", action="store_true")
    options = parser.parse_args()
    asyncio.run(_run(Path.cwd(), options.kubeconfig, options.register, options.execute))


if __name__ == "__main__":
    _main()
