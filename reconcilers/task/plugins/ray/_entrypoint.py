"""Turns the user's command and args into the single string that is a RayJob's entrypoint.

On its way to the program the string is pasted into a bash script, expanded by the submitter's
kubelet, split by bash, rejoined by `ray job submit` under Windows' quoting rules, and split again
by a shell on the head. Older operators skip some of these steps. No quoting survives them all, so
a command that needs any quoting is sent as base64.
"""

import base64
import re
from collections.abc import Sequence

import orjson

from reconcilers.task import BadSpec

_PLAIN = re.compile(r"[A-Za-z0-9_@%+=:,./-]+")
_PROGRAM = re.compile(r"[A-Za-z0-9_./][A-Za-z0-9_./-]*")  # not an assignment, option or job
# For these keywords and built-ins, a POSIX shell would not run the image's program of that name.
_SHELL_WORDS = re.compile(
    r"[.]|alias|bg|break|case|cd|command|continue|coproc|do|done|echo|elif|else|esac|eval|exec|exit"
    r"|export|fc|fg|fi|for|function|getopts|hash|if|in|jobs|kill|local|printf|pwd|read|readonly"
    r"|return|select|set|shift|source|test|then|time|times|trap|type|ulimit|umask|unalias|unset"
    r"|until|wait|while"
)
# This code must have a space, so that `ray job submit` quotes it, and none of $ ` \ " or '.
# Python ignores SIGPIPE, which the program would inherit. The words are bytes, whatever the locale.
_DECODER = (
    "import base64, json, os, signal, sys; "
    "signal.signal(signal.SIGPIPE, signal.SIG_DFL); "
    "argv = [word.encode() for word in json.loads(base64.b64decode(sys.argv[1]))]; "
    "os.execvp(argv[0], argv)"
)
_MAX_BYTES = 120_000  # Linux allows 128 KiB in one argument, and KubeRay's script is one


def entrypoint(argv: Sequence[str]) -> str:
    if not argv or not argv[0]:
        raise BadSpec("the container has no command, and Ray cannot use the image's: give one")
    if any("\0" in word for word in argv):
        raise BadSpec("the container's command or args hold a NUL, which no program can receive")
    is_program = _PROGRAM.fullmatch(argv[0]) and not _SHELL_WORDS.fullmatch(argv[0])
    if is_program and all(map(_PLAIN.fullmatch, argv)):
        text = " ".join(argv)
    else:  # -I, so that a json.py in the working directory is not imported
        text = f'python -I -c "{_DECODER}" {base64.b64encode(orjson.dumps(argv)).decode()}'
    if len(text) > _MAX_BYTES:
        raise BadSpec(
            f"the container's command and args come to {len(text)} bytes, and Ray can pass on "
            f"{_MAX_BYTES}: put the longest in a file"
        )
    return text
