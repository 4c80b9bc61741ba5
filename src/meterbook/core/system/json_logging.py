"""Structured logs: one JSON object on each line of stderr."""

import logging
import sys
import traceback

import msgspec

from meterbook.core.errors import BadInput
from meterbook.core.text import describe, redact
from meterbook.core.times import to_datetime

_LEVELS = ("debug", "info", "warn", "warning", "error")
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": to_datetime(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact(record.getMessage()),
            **{name: v for name, v in vars(record).items() if name not in _STANDARD_FIELDS},
        }
        if record.exc_info and record.exc_info[1]:
            # Log the frames but not the full text, which can quote what a caller sent.
            line["error"] = describe(record.exc_info[1])
            frames = traceback.extract_tb(record.exc_info[2])
            line["stack"] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
        return msgspec.json.encode(line, enc_hook=repr).decode()


def configure_logging(level: str) -> None:
    if level.lower() not in _LEVELS:
        raise BadInput(f"log_level: must be one of {', '.join(_LEVELS)}")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("meterbook").setLevel(level.upper())
    logging.captureWarnings(True)
