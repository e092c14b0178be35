"""Process-wide log settings, with the option names of Go operators. Only a `main` sets them."""

import logging
import sys
import traceback
from typing import Any

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor

from controller.errors import ConfigError

__all__ = ["configure", "printable"]

_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warn": logging.WARNING,
    "warning": logging.WARNING,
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
    # This does nothing if the program has its own handlers.
    logging.basicConfig(handlers=[_Forward()])


def printable(text: str) -> str:
    """Escape control characters, so that text cannot forge a log line or control a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _logger(**fields: object) -> FilteringBoundLogger:
    """The logger of the parts that also run inside a script or a notebook.

    Until it is configured, structlog prints every level to standard output, where a script's own
    results go. The entries then go to Python's `logging`, as those of any other library do.
    """
    log: FilteringBoundLogger = structlog.get_logger()
    if not structlog.is_configured():
        renderer = structlog.dev.ConsoleRenderer(colors=False, pad_event_to=0)
        log = structlog.wrap_logger(logging.getLogger("controller"), [_escape, renderer])
    return log.bind(**fields)


def _traceback(error: BaseException) -> str:
    """Format a traceback for `exception=`. With `exc_info`, structlog prints locals and Secrets."""
    return "".join(traceback.format_exception(error)).rstrip()


def _level(level: str | None, devel: bool) -> int:
    if level is None:
        return logging.DEBUG if devel else logging.INFO
    if level.isdecimal():  # A number is zap's verbosity.
        return logging.INFO if not level.strip("0") else logging.DEBUG
    if level.lower() not in _LEVELS:
        raise ConfigError(f"--zap-log-level: {level!r} is not one of {', '.join(_LEVELS)}")
    return _LEVELS[level.lower()]


class _Forward(logging.Handler):
    """Gives the warnings of asyncio, aiohttp and other libraries the same form as ours."""

    def emit(self, record: logging.LogRecord) -> None:
        level = max((n for n in _LEVELS.values() if n <= record.levelno), default=logging.DEBUG)
        try:
            log = structlog.get_logger().bind(logger=record.name)
            log.log(level, record.getMessage(), exc_info=record.exc_info)
        except Exception:
            self.handleError(record)


def _escape(logger: Any, method: str, entry: EventDict) -> EventDict:
    escaped = {}
    for name, value in entry.items():
        # A traceback is indented, so that none of its lines looks like a log entry.
        if name == "exception":
            value = "\n".join(f"    {printable(line)}" for line in str(value).split("\n"))
        elif isinstance(value, str) or name == "event":
            value = printable(str(value))
        elif not repr(value).isprintable():
            value = printable(repr(value))
        escaped[printable(name)] = value
    return escaped
