import numpy as np
import pytest
from matplotlib.image import imread
from scipy.optimize import linear_sum_assignment

from pipelines.core.errors import InputError
from pipelines.core.ragged import XYZ, compute_offsets
from pipelines.data.dataset import Dataset, RecordingInfo
from pipelines.data.windows import cut_windows
from pipelines.pipeline import Pipeline
from studies.report.figures.sample import write_sample_figures
from studies.report.figures.sample.assignments import draw_assignments
from studies.report.figures.sample.canvas import MAX_DRAWN_TRACKS
from studies.report.figures.sample.clouds import draw_before_and_after, draw_clusters
from studies.report.figures.sample.filtering import draw_filter_states, draw_prediction_errors
from studies.report.figures.sample.tracks import draw_track_paths, draw_track_table
from studies.sample_trace import trace_sample

BASE_VALUES = {"segments.count": 3, "select.rule": "largest"}
TRACK_FIGURES = [draw_assignments, draw_track_paths, draw_filter_states, draw_prediction_errors, draw_track_table]
INVALID_MATHTEXT = r"$\nothing{$"
MISSING_KEYPOINTS = np.full((6, 2, 3), np.nan, np.float32)


def make_samples(keypoints=None):
    """Return two windows. Each frame of the first has a walker of 20 points, a post of 10 and an outlier.

    The second window is empty.
    """
    rng = np.random.default_rng(0)
    frames = []
    for frame in range(3):
        walker = rng.normal([0.3 * frame, 2, 1], 0.03, (20, 3))
        post = rng.normal([-3, 4, 1], 0.03, (10, 3))
        clusters = [post, walker] if frame == 1 else [walker, post]
        frames.append(np.vstack([*clusters, [[3, 6 - 2 * frame, 0]]]))
    dataset = Dataset(
        name=INVALID_MATHTEXT,
        fingerprint="room",
        channels=XYZ,
        points=np.vstack(frames).astype(np.float32),
        offsets=compute_offsets(np.array([31, 31, 31, 0, 0, 0])),
        frame_numbers=np.arange(6),
        times=None,
        breaks=np.arange(6) == 0,
        labels=np.zeros(6, np.int32),
        classes=(INVALID_MATHTEXT,),
        recordings=(RecordingInfo("take", None, "digest"),),
        recording_offsets=np.array([0, 6]),
        fps=None,
        keypoints=keypoints,
    )
    return cut_windows(dataset, 3, 3)


def make_trace(index=0, stages="ds+hg+km", keypoints=None, values=None):
    return trace_sample(make_samples(keypoints), index, Pipeline.of(stages, BASE_VALUES | (values or {})))


def read_track_table(trace):
    """Return the rows of Table 1, each by column header."""
    cells = draw_track_table(trace).axes[0].tables[0].get_celld()
    last_row, last_column = max(cells)
    header, *rows = (
        [cells[row, column].get_text().get_text() for column in range(last_column + 1)] for row in range(last_row + 1)
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_applicable_figures_are_written_and_stale_ones_deleted(tmp_path):
    paths = write_sample_figures(make_trace(), tmp_path)
    assert len(paths) == 8
    assert all(imread(path).std() > 0.02 for path in paths)
    paths = write_sample_figures(make_trace(1, "hg+km"), tmp_path)
    assert paths == [tmp_path / "figure-8-before-and-after.png", tmp_path / "over-time.png"]
    assert sorted(tmp_path.iterdir()) == paths


@pytest.mark.parametrize(("index", "expected"), [(0, "0 clusters, 31 of 31 noise"), (1, "0 clusters, 0 of 0 noise")])
def test_segments_without_clusters_are_drawn(index, expected):
    figure = draw_clusters(make_trace(index, values={"dbscan.min_samples": 99}))
    figure.draw_without_rendering()
    assert figure.axes[0].get_title() == f"segment 0\n{expected}"


def test_outlines_mark_the_optimal_assignment_of_the_drawn_matrix():
    for axes in draw_assignments(make_trace()).axes[:2]:
        optimal_pairs = set(zip(*linear_sum_assignment(axes.images[0].get_array()), strict=True))
        assert {(box.get_y() + 0.5, box.get_x() + 0.5) for box in axes.patches} == optimal_pairs == {(0, 1), (1, 0)}


@pytest.mark.parametrize("stages", ["ds", "ds+hg+km", "static+ds+hg"])
def test_last_panel_shows_the_kept_points(stages):
    windows = make_samples().windows[:1]
    kept_points = windows.cloud(0)[Pipeline.of(stages, BASE_VALUES).keep(windows)]
    front_view = draw_before_and_after(make_trace(stages=stages)).axes[-1]
    np.testing.assert_array_equal(front_view.collections[-1].get_offsets(), kept_points[:, [0, 2]])


def test_prediction_error_without_the_filter_equals_the_displacement():
    walker, post = draw_prediction_errors(make_trace(stages="ds+hg")).axes[0].lines
    assert walker.get_label() == "track 0 (selected)"
    assert walker.get_ydata()[1:] == pytest.approx([0.3, 0.3], abs=0.03)
    assert post.get_ydata()[1:] == pytest.approx([0, 0], abs=0.04)


def test_track_table_has_keypoint_distances_only_with_keypoints():
    walker, post = read_track_table(make_trace(keypoints=np.tile(np.float32([0.3, 1, 1]), (6, 2, 1))))
    assert (walker["points"], walker["selected"], post["points"], post["selected"]) == ("60", "yes", "30", "")
    assert float(walker["to keypoints (m)"]) == pytest.approx(1, abs=0.02)
    for keypoints in (None, MISSING_KEYPOINTS):
        assert "to keypoints (m)" not in read_track_table(make_trace(keypoints=keypoints))[0]


@pytest.mark.parametrize(
    ("index", "values", "draw_functions", "reason"),
    [
        (1, {}, TRACK_FIGURES, "no points"),
        (0, {"dbscan.min_samples": 99}, TRACK_FIGURES, "No clusters"),
        (0, {"segments.count": 1}, [draw_assignments], "one segment"),
        (0, {"segments.count": 1}, [draw_filter_states, draw_prediction_errors], "no prediction"),
    ],
)
def test_empty_figure_gives_the_reason(index, values, draw_functions, reason):
    trace = make_trace(index, values=values)
    assert all(reason in draw_figure(trace).texts[-1].get_text() for draw_figure in draw_functions)


def test_selected_track_is_drawn_among_many_tracks():
    trace = make_trace(values={"dbscan.eps": 0.001, "dbscan.min_samples": 1})
    rows = read_track_table(trace)
    assert (len(rows), rows[0]["selected"]) == (MAX_DRAWN_TRACKS, "yes")
    assert f"{MAX_DRAWN_TRACKS} of {len(trace.track_sizes)} tracks" in draw_track_paths(trace).get_suptitle()
    assert not draw_assignments(trace).axes[0].texts


def test_invalid_index_and_oracle_without_keypoints_are_rejected():
    with pytest.raises(InputError, match="`index` must be from 0 to 1, not 2"):
        make_trace(2)
    with pytest.raises(InputError, match="needs keypoints"):
        make_trace(keypoints=MISSING_KEYPOINTS, values={"select.rule": "oracle"})
