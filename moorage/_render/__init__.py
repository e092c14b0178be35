"""`moorage render`: reads a file as kubectl does, checks it as the API server does, and builds."""

from moorage._render.documents import read
from moorage._render.objects import render

__all__ = ["read", "render"]
