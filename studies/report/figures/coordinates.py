"""Coordinates that the figures share with the dashboard's charts, which do not import Matplotlib."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from studies.deployment.events import OperatingPoint


def get_event_coordinates(points: Sequence[OperatingPoint]) -> tuple[list[float], list[float]]:
    """Return the false alarms per hour, and the recall in percent."""
    rates = [point.scores.false_alarms_an_hour or 0 for point in points]
    recalls = [100 * (point.scores.recall or 0) for point in points]
    return rates, recalls
