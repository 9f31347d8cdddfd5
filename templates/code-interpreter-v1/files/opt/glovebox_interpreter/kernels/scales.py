"""Reads positions on a matplotlib axis as what they stand for: numbers, dates or categories."""

import re
from typing import Any

from matplotlib.axis import Axis
from matplotlib.category import StrCategoryConverter
from matplotlib.dates import ConciseDateConverter, DateConverter, num2date
from matplotlib.ticker import FixedLocator

from ..protocol import Json

UNIT = re.compile(r"[(\[]([^()\[\]]+)[)\]]\s*$")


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
        if isinstance(converter, StrCategoryConverter):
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
            return self._name_near(position)
        return float(position)

    def name_at(self, position: float) -> str:
        """For a bar or a box, which may stand beside its tick when there are several groups."""
        if self.kind == "categorical" or isinstance(self._axis.get_major_locator(), FixedLocator):
            return self._name_near(position)
        value = self.read(position)
        return value if isinstance(value, str) else f"{value:.12g}"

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

    def _name_near(self, position: float) -> str:
        if (name := self._ticks.get(position)) is not None:
            return name
        if self.kind == "categorical" and not isinstance(self._axis.get_major_locator(), FixedLocator):
            return str(self._axis.get_major_formatter()(position))
        return (
            self._ticks[min(self._ticks, key=lambda at: abs(at - position))]
            if self._ticks
            else f"{position:.12g}"
        )
