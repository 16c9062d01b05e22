"""The figures of `millitune plot`: the paper's Figures 3 to 8 and its Table 1, for any sample."""

from pathlib import Path

from studies.report.figures.files import write_png
from studies.report.figures.sample.assignments import draw_assignments
from studies.report.figures.sample.clouds import draw_before_and_after, draw_clusters
from studies.report.figures.sample.filtering import draw_filter_states, draw_prediction_errors
from studies.report.figures.sample.time_series import draw_time_series
from studies.report.figures.sample.tracks import draw_track_paths, draw_track_table
from studies.sample_trace import SampleTrace

DPI = 120


def write_sample_figures(trace: SampleTrace, directory: Path) -> list[Path]:
    """Write the figure of each step that the pipeline has, and delete stale figures of other steps."""
    stages = trace.pipeline.stages
    figures = [
        ("figure-3-clusters", draw_clusters, "ds" in stages),
        ("figure-4-assignments", draw_assignments, stages.selects_track),
        ("figure-5-tracks", draw_track_paths, stages.selects_track),
        ("figure-6-filter-states", draw_filter_states, stages.selects_track and "km" in stages),
        ("figure-7-prediction-errors", draw_prediction_errors, stages.selects_track),
        ("table-1-tracks", draw_track_table, stages.selects_track),
        ("figure-8-before-and-after", draw_before_and_after, True),
        ("over-time", draw_time_series, True),
    ]
    paths = []
    for name, draw_figure, is_applicable in figures:
        path = directory / f"{name}.png"
        if is_applicable:
            paths.append(write_png(draw_figure(trace), path, DPI))
        else:
            path.unlink(missing_ok=True)
    return paths
