"""Reads positions on a matplotlib axis as what they stand for: numbers, dates or categories."""

import re
from itertools import pairwise
from math import isclose
from typing import Any

from matplotlib.axis import Axis
from matplotlib.category import StrCategoryConverter
from matplotlib.dates import ConciseDateConverter, DateConverter, num2date
from matplotlib.ticker import FixedLocator

from ..protocol import Json

UNIT = re.compile(r"[(\[]([^()\[\]]+)[)\]]\s*$")
# How far from its tick a bar or a box may stand, when it has no series whose spacing would say.
LONE_REACH = 0.5


class Scale:
    def __init__(self, axis: Axis) -> None:
        self._axis = axis
        low, high = sorted(axis.get_view_interval())
        places = list(axis.get_majorticklocs())
        labels = zip(places, axis.get_major_formatter().format_ticks(places), strict=True)
        self._ticks = {float(at): label for at, label in labels if low <= at <= high}
        converter = axis.get_converter()
        # pandas counts a regular time series in periods, and not in days.
        self._frequency: Any = getattr(axis, "freq", None) or getattr(axis.axes, "freq", None)
        self._categories: dict[float, str] = {}
        if isinstance(converter, StrCategoryConverter):
            self._categories = {at: str(name) for name, at in getattr(axis.units, "_mapping", {}).items()}
            self.kind = "categorical"
        elif (
            isinstance(converter, DateConverter | ConciseDateConverter) or "Date" in type(converter).__name__
        ):
            self.kind = "datetime"
        else:
            self.kind = axis.get_scale()
        self._is_in_periods = type(converter).__name__ == "PeriodConverter"

    def read(self, position: float) -> float | str:
        if self._is_in_periods:
            import pandas as pd

            period: Any = pd.Period(ordinal=round(position), freq=self._frequency)
            return str(period.start_time.isoformat())
        if self.kind == "datetime":
            return str(num2date(position).replace(tzinfo=None).isoformat())
        if self.kind == "categorical":
            return self._categories.get(round(position), f"{position:.12g}")
        return float(position)

    def names_at(self, positions: list[float]) -> list[str]:
        """For one series of bars or boxes. They stand beside their ticks when there are several series."""
        given = {} if self.kind in ("categorical", "datetime") else self._given_names()
        ticks = sorted(given)
        spacing = min((b - a for a, b in pairwise(sorted(set(positions)))), default=None)
        if spacing and len(ticks) == len(positions):
            shifts = [position - at for position, at in zip(sorted(positions), ticks, strict=True)]
            if abs(shifts[0]) < spacing * 0.99 and all(
                isclose(each, shifts[0], abs_tol=1e-9) for each in shifts
            ):
                given = {position: given[at] for position, at in zip(sorted(positions), ticks, strict=True)}
        # One that is halfway between two ticks, as in a histogram, belongs to neither.
        reach = spacing * 0.49 if spacing else LONE_REACH

        def name_at(position: float) -> str:
            if given:
                at = position if position in given else min(given, key=lambda at: abs(at - position))
                if abs(at - position) <= reach and given[at]:
                    return given[at]
            value = self.read(position)
            return value if isinstance(value, str) else f"{value:.12g}"

        return [name_at(position) for position in positions]

    def describe_label(self, prefix: str) -> Json:
        label = self._axis.get_label_text()
        unit = UNIT.search(label)
        return {f"{prefix}_label": label or None, f"{prefix}_unit": unit[1] if unit else None}

    def describe_ticks(self, prefix: str) -> Json:
        return {
            f"{prefix}_scale": self.kind,
            f"{prefix}_ticks": [self.read(float(f"{at:.15g}")) for at in self._ticks],
            f"{prefix}_tick_labels": list(self._ticks.values()),
        }

    def _given_names(self) -> dict[float, str]:
        """The labels of ticks that were placed on purpose, even of those that were thinned out later."""
        formatter: Any = self._axis.get_major_formatter()
        # `set_ticklabels` keeps them in a partial function.
        match getattr(getattr(formatter, "func", None), "args", ()):
            case [dict() as labels]:
                return {float(at): str(label) for at, label in labels.items()}
            case _:
                return self._ticks if isinstance(self._axis.get_major_locator(), FixedLocator) else {}
