"""Running a trial's pipeline while collecting statistics on what it keeps."""

from collections.abc import Callable, Sequence

import numpy as np

from pipelines.trace import PipelineOutput
from studies.tuning.objectives.runs import PipelineRun
from studies.tuning.schema import Diagnostics

type _Totals = dict[str, float]


def run_with_diagnostics[T](
    transform: Callable[[PipelineOutput], T], runs: Sequence[PipelineRun]
) -> tuple[list[T], Diagnostics]:
    """Return `transform` of the output of each chunk, and the diagnostics of all runs together."""
    # Load the kernels first, so that loading does not count towards the time per window.
    runs[0].pipeline.run(runs[0].windows[:1].compact())
    values = []
    totals: _Totals = {}
    for pipeline, windows, recording_outputs in runs:
        _accumulate(totals, {"points": windows.total_points, "windows": len(windows)})
        chunks = pipeline.map_chunks(lambda output: (transform(output), _count(output)), windows, recording_outputs)
        for value, chunk_totals in chunks:
            values.append(value)
            _accumulate(totals, chunk_totals)

    def compute_ratio(numerator: str, denominator: str) -> float | None:
        return totals[numerator] / totals[denominator] if numerator in totals and totals.get(denominator) else None

    return values, {
        "points_kept": totals["kept_points"] / max(totals["points"], 1),
        "empty_windows": totals["empty_windows"],
        "points_per_segment": compute_ratio("segmented_points", "segments"),
        "clusters_per_segment": compute_ratio("clusters", "segments"),
        "track_coverage": compute_ratio("tracked_segments", "segments"),
        "nis": compute_ratio("nis", "predictions"),
        "ms_per_window": 1000 * totals["seconds"] / totals["windows"],
    }


def _accumulate(totals: _Totals, increments: _Totals) -> None:
    for name, increment in increments.items():
        totals[name] = totals.get(name, 0) + increment


def _count(output: PipelineOutput) -> _Totals:
    """Count what the stages of one chunk produced. A total that needs an absent stage is omitted."""
    kept_counts = output.windows.count_marked(output.keep)
    totals: _Totals = {
        "kept_points": int(kept_counts.sum()),
        "empty_windows": int((kept_counts == 0).sum()),
        "seconds": output.seconds,
    }
    paper_output = output.paper_output
    if paper_output is None:
        return totals
    totals["segments"] = len(paper_output.segments.first_rows)
    totals["segmented_points"] = len(paper_output.keep)
    if paper_output.clusters is not None:
        totals["clusters"] = len(paper_output.clusters.sizes)
    tracks = paper_output.tracks
    if tracks is None or paper_output.selected is None:
        return totals
    is_selected = paper_output.selected[tracks.cluster_track_ids]
    squared_errors = tracks.estimates.compute_squared_errors(tracks.clusters.centroids)
    nis = (squared_errors / tracks.estimates.variances)[is_selected]
    totals["tracked_segments"] = len(np.unique(tracks.clusters.segment_indices[is_selected]))
    totals["nis"] = float(np.nansum(nis))
    totals["predictions"] = int(np.isfinite(nis).sum())
    return totals
