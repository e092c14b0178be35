"""Looks at processes, and never signals them."""

import subprocess
from pathlib import Path


def is_alive(pid):
    """A zombie is not: in a container, nothing may be there to collect it."""
    if not Path("/proc/self").exists():
        listing = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True)
        return listing.stdout.strip()[:1] not in (b"", b"Z")
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
