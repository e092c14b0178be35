"""Runs in codeflare-sdk's environment: answers each line of Python with a line of JSON."""

import io
import json
import sys
import traceback
from contextlib import redirect_stdout

import codeflare_sdk

names = dict(vars(codeflare_sdk))
for line in sys.stdin:
    printed, error = io.StringIO(), None
    with redirect_stdout(printed):
        try:
            exec(line, names)
        except Exception:
            error = traceback.format_exc()
    print(json.dumps({"printed": printed.getvalue(), "error": error}), flush=True)
