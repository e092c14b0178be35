"""Makes a program's output safe to store in a status."""

import re

# kubectl parses an object's JSON as YAML, which forbids these. Go's JSON escapes the others.
_NOT_IN_YAML = r"[\x7f-\x84\x86-\x9f\ufffe\uffff]"


def replace_invalid_yaml(text: str) -> str:
    """One such character in one Task would make `kubectl get tasks -o yaml` fail for them all."""
    return re.sub(_NOT_IN_YAML, "\N{REPLACEMENT CHARACTER}", text)
