"""The output of `millitune track`."""

from rich.console import Group, RenderableType

from studies.deployment.track import TrackResult
from studies.report.console.elements import render_line, render_table, render_unwrapped_line
from studies.report.console.tracker_scores import render_tracker_scores
from studies.tuning.tracking.comparison import TrackerScores

MAX_RECORDING_ROWS = 24


def render_tracking(result: TrackResult) -> RenderableType:
    rows = [
        (counts.recording, counts.frame_count, counts.track_count, counts.modal_person_count, counts.max_person_count)
        for counts in result.recordings[:MAX_RECORDING_ROWS]
    ]
    parts: list[RenderableType] = [
        render_line(f"{result.dataset_name}: tracked with {result.config_source}", "bold"),
        render_table(("recording", "frames", "tracks", "people (mode)", "people (max)"), rows),
    ]
    recording_count = len(result.recordings)
    if len(rows) < recording_count:
        parts.append(render_line(f"The table shows {len(rows)} of {recording_count:,} recordings."))
    if result.scores:
        parts += [render_line(f"Scored on {result.scored_on}:"), render_tracker_scores(result.scores)]
    parts += [render_line(text) for scores in result.scores if (text := _describe_change(scores))]
    parts.append(render_unwrapped_line(f"Wrote {result.path}"))
    if result.pictures:
        directory = next(iter(result.pictures)).parent
        counts = f"{len(result.pictures)} of {recording_count:,}"
        parts.append(render_unwrapped_line(f"Plotted {counts} recordings in {directory}"))
    return Group(*parts)


def _describe_change(scores: TrackerScores) -> str | None:
    """Compare a configuration with the full tracker, if the difference has an interval."""
    if scores.interval is None:
        return None
    low, high = scores.interval
    if high < 0:
        outcome = "worse"
    elif low > 0:
        outcome = "better"
    else:
        outcome = "no significant difference"
    return f"{scores.name}: {outcome} ({scores.change:+z.3f} IDF1, 95% interval {low:+z.3f} to {high:+z.3f})."
