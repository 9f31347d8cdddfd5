"""Adds to IPython's forms of a result: plain data as JSON, a table's columns, and a figure's numbers."""

import contextlib
import datetime
import json
import math
import sys
from collections.abc import Iterable
from typing import Any, override

from IPython.core.formatters import DisplayFormatter
from jupyter_client.jsonutil import json_default

from ..protocol import CHART_TYPE, MAX_RESULT_MIB, TABLE_TYPE, Json

MAX_VALUES = 250_000
MAX_DEPTH = 50
# The rest of the message needs some room.
MAX_BYTES = MAX_RESULT_MIB * 2**20 - 2**16


class Formatter(DisplayFormatter):
    @override
    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> tuple[Json, Json]:
        bundle, metadata = super().format(obj, include, exclude)
        if bundle:
            # Whatever cannot be put as JSON, or is too large, still has its other forms.
            with contextlib.suppress(Exception):
                more = _more_forms(obj, bundle)
                if more and len(json.dumps(bundle | more, default=json_default)) <= MAX_BYTES:
                    bundle.update(more)
        return bundle, metadata


def _more_forms(value: Any, bundle: Json) -> Json:
    if type(value) is str:
        return {"text/plain": value}
    if _is_instance(value, "pandas", "DataFrame") and value.size <= MAX_VALUES:
        plain = _Plain(is_strict=False)
        columns = ([plain.of(cell) for cell in column.tolist()] for _, column in value.items())
        return {TABLE_TYPE: dict(zip(_distinct(value.columns), columns, strict=True))}
    if _is_instance(value, "matplotlib.figure", "Figure"):
        from .charts import chart_of

        return {CHART_TYPE: chart_of(value)}
    if isinstance(value, dict | list) and "application/json" not in bundle:
        return {"application/json": _Plain(is_strict=True).of(value)}
    return {}


def _is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing: if the module is not loaded, nothing is of its type."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _distinct(keys: Iterable[object]) -> list[str]:
    """As text. A second `a` becomes `a.1`, as when pandas reads a CSV file."""
    names = [str(key) for key in keys]
    given, repeats = set(names), dict[str, int]()
    for at, name in enumerate(names):
        if name not in repeats:
            repeats[name] = 0
            continue
        while names[at] in given:
            repeats[name] += 1
            names[at] = f"{name}.{repeats[name]}"
    return names


class _Plain:
    """Converts to what JSON can hold. Anything else becomes its text or, if strict, an error."""

    def __init__(self, *, is_strict: bool) -> None:
        self._is_strict = is_strict
        self._count = self._characters = 0

    def of(self, value: Any, depth: int = 0) -> Any:
        self._count += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if self._count > MAX_VALUES or self._characters > MAX_BYTES or depth > MAX_DEPTH:
            raise ValueError("too large")
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        if value is None or isinstance(value, str):
            return value
        # JavaScript would read a larger one as Infinity.
        if isinstance(value, int) and value.bit_length() < sys.float_info.max_exp:
            return value
        if isinstance(value, dict):
            pairs = zip(_distinct(value), value.values(), strict=True)
            return {key: self.of(each, depth + 1) for key, each in pairs}
        if isinstance(value, list | tuple):
            return [self.of(each, depth + 1) for each in value]
        if type(value).__name__ in ("NAType", "NaTType"):
            return None
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if type(value).__module__ == "numpy" and getattr(value, "size", math.inf) <= MAX_VALUES:
            return self.of(_without_numpy(value), depth + 1)
        if self._is_strict:
            raise TypeError("not data")
        return self.of(str(value))


def _without_numpy(value: Any) -> Any:
    """`tolist` alone makes a bare integer of a time that is in nanoseconds."""
    kind = value.dtype.kind
    if kind not in "mM" and not value.dtype.names:
        return value.tolist()
    if _is_instance(value, "numpy", "ndarray"):
        return list(value) if value.ndim else value[()]
    if value.dtype.names:
        return [value[name] for name in value.dtype.names]
    if not isinstance(item := value.item(), int):
        return item
    if kind == "m":
        return value.astype("timedelta64[us]").item()
    whole, _, fraction = str(value).partition(".")
    return f"{whole}.{fraction}" if fraction.strip("0") else whole
