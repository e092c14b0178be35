"""Process-wide log settings, spelt as Go operators spell them. Only a `main` calls this."""

import logging
import sys
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from controller.errors import ConfigError

__all__ = ["configure", "printable"]

_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "error": logging.ERROR,
    "panic": logging.CRITICAL,
}


def configure(level: str | None = None, encoder: str | None = None, *, devel: bool = False) -> None:
    """Log to standard error: as JSON, or as text in a terminal. `devel` means text, with debug."""
    encoder = encoder or ("console" if devel or sys.stderr.isatty() else "json")
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="ts" if encoder == "json" else "timestamp"),
        structlog.processors.format_exc_info,
    ]
    if encoder == "json":
        processors += [
            structlog.processors.EventRenamer("msg"),
            structlog.processors.JSONRenderer(),
        ]
    elif encoder == "console":
        renderer = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
        processors += [_escape, renderer]
    else:
        raise ConfigError(f"--zap-encoder: {encoder!r} is neither json nor console")
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(_level(level, devel)),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


def printable(text: str) -> str:
    """Spell out control characters, so that text cannot forge a line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _level(level: str | None, devel: bool) -> int:
    if level is None:
        return logging.DEBUG if devel else logging.INFO
    if level.isdecimal():  # zap's verbosity
        return logging.INFO if not level.strip("0") else logging.DEBUG
    if level.lower() not in _LEVELS:
        raise ConfigError(f"--zap-log-level: {level!r} is not one of {', '.join(_LEVELS)}")
    return _LEVELS[level.lower()]


def _escape(logger: Any, method: str, entry: EventDict) -> EventDict:
    for name, value in entry.items():
        if isinstance(value, str):
            lines = value.split("\n") if name == "exception" else [value]
            entry[name] = "\n".join(map(printable, lines))
    return entry
