"""The table of tracking scores that `tune track` and `millitune track` share."""

from collections.abc import Sequence

from rich.console import RenderableType

from studies.report.console.elements import render_table
from studies.tuning.tracking.comparison import TrackerScores
from studies.tuning.tracking.scoring import format_person_count


def render_tracker_scores(configurations: Sequence[TrackerScores]) -> RenderableType:
    header = ("", "IDF1", *map(format_person_count, configurations[0].idf1_by_people), "switches", "count error")
    rows = [
        (
            scores.name,
            f"{scores.idf1:.3f}",
            *(f"{idf1:.3f}" for idf1 in scores.idf1_by_people.values()),
            scores.switches,
            f"{scores.count_error:.3f}",
        )
        for scores in configurations
    ]
    return render_table(header, rows)
