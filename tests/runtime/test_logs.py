"""Log settings, and that nobody's text can forge an entry or drive a terminal."""

import json
import logging

import pytest
import structlog
from hypothesis import given, strategies

from controller import logs
from controller.errors import ConfigError

HOSTILE = "x\nFORGED\r\x1b[2J\x9b\u2028\u202e"


@pytest.fixture(autouse=True)
def restore_logging():
    before, handlers = structlog.get_config(), logging.root.handlers[:]
    yield
    structlog.configure(**before)
    logging.root.handlers[:] = handlers


class Raw:
    def __repr__(self):
        return HOSTILE


@pytest.mark.parametrize("encoder", ["json", "console"])
def test_no_part_of_an_entry_can_start_a_line_or_hold_a_control_character(capsys, encoder):
    logs.configure(encoder=encoder)
    log = structlog.get_logger()
    log.info(HOSTILE, text=HOSTILE, nested=[HOSTILE], raw=Raw(), **{HOSTILE: 1})
    log.info(ValueError(HOSTILE))
    log.error("failed", exc_info=ValueError(HOSTILE))
    lines = capsys.readouterr().err.removesuffix("\n").split("\n")
    assert all(line.isprintable() for line in lines)
    assert len([line for line in lines if not line.startswith(" ")]) == 3


def test_json_entries_have_zaps_keys_and_keep_the_text(capsys):
    logs.configure(encoder="json")
    structlog.get_logger().info(HOSTILE)
    entry = json.loads(capsys.readouterr().err)
    assert (set(entry), entry["msg"]) == ({"level", "ts", "msg"}, HOSTILE)


def test_other_libraries_log_in_the_same_form(capsys):
    logging.root.handlers.clear()
    logs.configure(encoder="json")
    logging.getLogger("asyncio").warning("%s is 100%% slow", "it")
    entry = json.loads(capsys.readouterr().err)
    assert (entry["logger"], entry["msg"]) == ("asyncio", "it is 100% slow")


@pytest.mark.parametrize(
    ("level", "devel", "shown"),
    [(None, False, 3), (None, True, 4), ("ERROR", True, 1), ("warn", False, 2), ("2", False, 4)],
)
def test_levels_are_spelt_as_in_zap(capsys, level, devel, shown):
    logs.configure(level, devel=devel)
    for method in ("debug", "info", "warning", "error"):
        getattr(structlog.get_logger(), method)("text")
    assert len(capsys.readouterr().err.splitlines()) == shown


@pytest.mark.parametrize("option", ["level", "encoder"])
def test_an_unknown_setting_names_its_flag(option):
    with pytest.raises(ConfigError, match=f"--zap-.*{option}: 'loud'"):
        logs.configure(**{option: "loud"})


@given(strategies.text())
def test_printable_changes_only_what_is_not(text):
    assert logs.printable(text).isprintable()
    assert (logs.printable(text) == text) == text.isprintable()
