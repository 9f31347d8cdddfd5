"""Turns what a kernel says into the lines that the SDKs read."""

import json
import re
import time

from ..protocol import CHART_TYPE, MAX_RESULT_MIB, TABLE_TYPE, Json

# Python, here and in its SDK, refuses to parse an integer with more.
MAX_DIGITS = 4300

FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    TABLE_TYPE: "data",
    CHART_TYPE: "chart",
}
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def output_line(stream: str, text: str) -> Json:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def error_line(name: str, value: str, traceback: str = "") -> Json:
    return {"type": "error", "name": name, "value": value, "traceback": traceback or f"{name}: {value}"}


def lines_of(kind: str, packed: memoryview) -> list[Json]:
    """For a message on the kernel's IOPub channel, whose content is still `packed`."""
    if kind not in ("execute_input", "execute_result", "display_data", "update_display_data", "error"):
        return []
    if len(packed) > MAX_RESULT_MIB * 2**20:
        return [
            error_line(
                "ResultTooLarge", f"A result is over {MAX_RESULT_MIB} MiB. Write it to a file instead."
            )
        ]
    try:
        # JavaScript cannot parse NaN or Infinity.
        content = json.loads(str(packed, errors="replace"), parse_constant=lambda _: None, parse_int=_integer)
        return _lines_in(kind, content)
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
        return [error_line("ResultUnreadable", f"A result is malformed or nested too deeply: {error}")]


def _integer(digits: str) -> int | None:
    return int(digits) if len(digits) <= MAX_DIGITS else None


def _lines_in(kind: str, content: Json) -> list[Json]:
    if kind == "execute_input":
        return [{"type": "number_of_executions", "execution_count": content["execution_count"]}]
    if kind == "error":
        return [
            error_line(content["ename"], content["evalue"], COLOUR.sub("", "\n".join(content["traceback"])))
        ]
    return [_result_line(content["data"], is_main=kind == "execute_result")]


def _result_line(bundle: Json, *, is_main: bool) -> Json:
    known = {FIELDS[media_type]: value for media_type, value in bundle.items() if media_type in FIELDS}
    extra = {media_type: value for media_type, value in bundle.items() if media_type not in FIELDS}
    return {"type": "result", "is_main_result": is_main, **known, **({"extra": extra} if extra else {})}
