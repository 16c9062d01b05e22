"""What `tune` shows of each kind of study result."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import RenderableType

from studies.report.console.tuning import render_paper, render_tuning, render_window
from studies.tuning.result import PaperResult, TuningResult, WindowResult, build_document

if TYPE_CHECKING:
    from studies.deployment.events import EventsResult


@dataclass(frozen=True)
class StudyOutput:
    document: Mapping[str, object]
    """For `--json`."""
    render: Callable[[], RenderableType]


def write_study_output(
    result: TuningResult | WindowResult | PaperResult | EventsResult, chart_directory: Path, chart_name: str
) -> StudyOutput:
    """Write the study's chart, if it has one, and return what to print. Only charts import Matplotlib."""
    match result:
        case TuningResult():
            return StudyOutput(build_document(result), partial(render_tuning, result))
        case PaperResult():
            return StudyOutput(build_document(result), partial(render_paper, result))
        case WindowResult():
            from studies.report.figures.tuning import write_window_chart

            paths = write_window_chart(result, chart_directory, chart_name)
            return StudyOutput({**build_document(result), "files": paths}, partial(render_window, result, paths))
        case _:
            from studies.report.console.events import render_events
            from studies.report.figures.tuning import write_events_chart

            paths = write_events_chart(result, chart_directory, chart_name)
            return StudyOutput({**result.to_document(), "files": paths}, partial(render_events, result, paths))
