"""A real S3 server, on loopback."""

import json
import subprocess
import urllib.request
from contextlib import ExitStack, contextmanager

import tenacity

from tests.cli.command import taken_port
from tests.e2e.environments import conda_environment

KEY, SECRET, BUCKET = "tester", "not-a-secret", "jobs"
_START_TIMEOUT_S = 120
_PORTS = [
    f"{part}.{port}"
    for part in ("master", "volume", "filer", "s3")
    for port in ("port", "port.grpc")
]


@contextmanager
def serving(folder):
    """Yields the endpoint, once the bucket can be written to."""
    program = conda_environment("seaweedfs", "seaweedfs") / "weed"
    with ExitStack() as held:
        ports = {name: held.enter_context(taken_port(listening=False)) for name in _PORTS}
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": KEY, "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 16,
        "volume.max": 32,
        "s3": "true",
        "s3.config": "s3.json",
        "s3.ip.bind": "127.0.0.1",
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }
    command = [program, "server", *(f"-{name}={value}" for name, value in flags.items())]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            command, cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log
        ) as server,
    ):
        try:
            for attempt in tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(OSError),
                stop=tenacity.stop_after_delay(_START_TIMEOUT_S),
                wait=tenacity.wait_fixed(0.2),
                reraise=True,
            ):
                with attempt:
                    assert server.poll() is None, (folder / "log").read_text()
                    _request(ports["filer.port"], f"buckets/{BUCKET}/ready", b"." * 4096, "PUT")
                    _request(ports["s3.port"], "status")
            yield f"http://127.0.0.1:{ports['s3.port']}"
        finally:
            server.kill()


def _request(port, path, data=None, method="GET"):
    request = urllib.request.Request(f"http://127.0.0.1:{port}/{path}", data, method=method)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(request, timeout=_START_TIMEOUT_S).close()
