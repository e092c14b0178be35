"""Gives a pod a writable copy of its Task's folder, which an init container unpacks."""

from copy import deepcopy

from controller import Json
from reconcilers.api.code import ARCHIVE, DOWNLOAD, secret_name
from reconcilers.api.job import BadSpec
from reconcilers.task.data.placeholders import escape
from reconcilers.task.plugin import Attempt
from reconcilers.task.pod.validation import all_containers

FOLDER = "/moorage/code"
_NAME, _SECRET_VOLUME = "moorage-code", "moorage-code-source"
# The scripts reach the Secret by a relative path, which also holds in the sandbox.
_SECRET_FOLDER, _SECRET = "/moorage/source", "../source"
_SIZED = ("cpu", "memory", "ephemeral-storage")
_INHERITED = ("image", "imagePullPolicy", "securityContext")
_TO_REACH_THE_STORE = ("env", "envFrom", "volumeMounts")  # a proxy, an authority, a directory

_FROM_SECRET = f"archive={_SECRET}/{ARCHIVE}\n"
# The URL is read for each try, as the manager may just have renewed it. The kubelet takes up to
# 90 s to pass that on. The image is the user's, so any of the usual programs will do.
_FROM_STORE = f"""\
has() {{ command -v "$1" >/dev/null; }}
download() {{
  if has curl; then curl -fsS --connect-timeout 30 -y 60 -o "$archive" "$1"
  elif has python3; then python3 -c 'import shutil, sys, urllib.request as r
shutil.copyfileobj(r.urlopen(sys.argv[1], timeout=60), open(sys.argv[2], "wb"))' "$1" "$archive"
  elif has wget; then wget -q -T 60 -O "$archive" "$1"
  else fail "the image needs curl, python3 or wget to download the code"; fi
}}
archive=$(cat {_SECRET}/{DOWNLOAD})
case $archive in
/*) [ -r "$archive" ] || fail "cannot read $archive: mount the data store in the container" ;;
*) archive=.moorage-$1
  trap 'rm -f "$archive"' EXIT
  for pause in 1 4 15 40 60 ""; do
    download "$(cat {_SECRET}/{DOWNLOAD})" && break
    [ "$pause" ] || fail "cannot download the code from the data store"
    sleep "$pause"
  done ;;
esac
"""
_FAIL = 'set -e\nfail() { echo "$1" >&2; exit 1; }\n'
_UNPACK = """\
sum=$(sha256sum <"$archive")
[ "${sum%% *}" = "$1" ] || fail "the code is not what was sent: its SHA-256 is ${sum%% *}"
if command -v tar >/dev/null; then tar -xzof "$archive"; else python3 -m tarfile -e "$archive"; fi
"""


def add_folder(spec: Json, primary: Json, attempt: Attempt) -> None:
    """Does nothing for a Task without `spec.code`. Raises `BadSpec`."""
    task = attempt.task.metadata
    if (code := attempt.task.spec.code) is None:
        return
    _refuse_clashes(spec, primary)
    script = _FAIL + (_FROM_STORE if code.is_in_store else _FROM_SECRET) + _UNPACK
    inherited = _INHERITED + (_TO_REACH_THE_STORE if code.is_in_store else ())
    unpacker: Json = {key: deepcopy(primary[key]) for key in inherited if key in primary} | {
        "name": _NAME,
        "command": ["sh", "-c", escape(script), _NAME, code.sha256 or ""],
        "workingDir": FOLDER,
        "resources": _size_of(primary),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    for container in unpacker, primary:
        container.setdefault("volumeMounts", []).append({"name": _NAME, "mountPath": FOLDER})
    unpacker["volumeMounts"].append(
        {"name": _SECRET_VOLUME, "mountPath": _SECRET_FOLDER, "readOnly": True}
    )
    # It goes first, since an init container's request is added to those of the sidecars before it.
    spec.setdefault("initContainers", []).insert(0, unpacker)
    spec["volumes"] = [
        *spec.get("volumes", ()),
        {"name": _NAME, "emptyDir": {}},
        {"name": _SECRET_VOLUME, "secret": {"secretName": secret_name(task.name, task.uid)}},
    ]


def _size_of(primary: Json) -> Json:
    """The primary's own size leaves the pod's request and its class of service as they are."""
    return {
        side: {name: amounts[name] for name in _SIZED if name in amounts}
        for side in ("requests", "limits")
        if (amounts := primary.get("resources", {}).get(side))
    }


def _refuse_clashes(spec: Json, primary: Json) -> None:
    used = {each["name"] for each in (*all_containers(spec), *spec.get("volumes", ()))}
    used |= {str(each.get("mountPath")) for each in primary.get("volumeMounts", ())}
    if clashes := used & {_NAME, _SECRET_VOLUME, FOLDER, _SECRET_FOLDER}:
        raise BadSpec(f"spec.code needs {min(clashes)}, which the pod already uses: change that")
