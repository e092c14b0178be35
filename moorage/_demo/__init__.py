"""`moorage demo` runs the sample jobs on a sandbox, and checks that each ends as it should."""

from moorage._demo.run import run_demo

__all__ = ["run_demo"]
