"""Adds to IPython's forms of a result: plain data as JSON, a table's columns, and a figure's numbers."""

import contextlib
import datetime
import math
import sys
from typing import Any, override

from IPython.core.formatters import DisplayFormatter

from ..protocol import CHART_TYPE, TABLE_TYPE, Json

MAX_VALUES = 250_000
MAX_DEPTH = 50


class Formatter(DisplayFormatter):
    @override
    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> tuple[Json, Json]:
        bundle, metadata = super().format(obj, include, exclude)
        if bundle:
            # Whatever cannot be put as JSON, or is too large, still has its other forms.
            with contextlib.suppress(Exception):
                bundle.update(_more_forms(obj, bundle))
        return bundle, metadata


def _more_forms(value: Any, bundle: Json) -> Json:
    if type(value) is str:
        return {"text/plain": value}
    if _is_instance(value, "pandas", "DataFrame") and value.size <= MAX_VALUES:
        plain = _Plain(is_strict=False)
        return {
            TABLE_TYPE: {
                str(name): [plain.of(cell) for cell in column.tolist()] for name, column in value.items()
            }
        }
    if _is_instance(value, "matplotlib.figure", "Figure"):
        from .charts import chart_of

        return {CHART_TYPE: chart_of(value)}
    if isinstance(value, dict | list) and "application/json" not in bundle:
        return {"application/json": _Plain(is_strict=True).of(value)}
    return {}


def _is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing: if the module is not loaded, nothing is of its type."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class _Plain:
    """Converts to what JSON can hold. Anything else becomes its text or, if strict, an error."""

    def __init__(self, *, is_strict: bool) -> None:
        self._is_strict = is_strict
        self._count = 0

    def of(self, value: Any, depth: int = 0) -> Any:
        self._count += 1
        if self._count > MAX_VALUES or depth > MAX_DEPTH:
            raise ValueError("too large")
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, dict):
            return {str(key): self.of(each, depth + 1) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.of(each, depth + 1) for each in value]
        if type(value).__name__ in ("NAType", "NaTType"):
            return None
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if type(value).__module__ == "numpy" and getattr(value, "size", math.inf) <= MAX_VALUES:
            return self.of(value.tolist(), depth + 1)
        if self._is_strict:
            raise TypeError("not data")
        return str(value)
