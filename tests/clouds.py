"""Windows and Hypothesis strategies for tests."""

import numpy as np
from hypothesis import strategies as st

from pipelines.config import PipelineConfig
from pipelines.core.ragged import Windows, compute_offsets


def make_windows(*windows):
    """Build `Windows` from nested lists. Each argument is a list of frames, and each frame a list of x, y, z."""
    frames = [np.array(frame, np.float32).reshape(-1, 3) for window in windows for frame in window]
    lengths = np.array([len(window) for window in windows])
    return Windows.from_contiguous_frames(np.concatenate(frames), np.array([len(frame) for frame in frames]), lengths)


def make_drifting_blobs(seed, density=8):
    """Return overlapping windows of several lengths over four drifting blobs, with empty frames and no ties."""
    rng = np.random.default_rng(seed)
    frame_count = 40
    blob_count = 4
    frame_sizes = rng.poisson(density, frame_count) * (rng.random(frame_count) > 0.2)
    paths = rng.uniform(-2, 2, (blob_count, 3)) + rng.normal(0, 0.15, (frame_count, blob_count, 3)).cumsum(axis=0)
    frames = np.repeat(np.arange(frame_count), frame_sizes)
    points = paths[frames, rng.integers(blob_count, size=len(frames))] + rng.normal(0, 0.15, (len(frames), 3))
    return Windows(
        points=points.astype(np.float32),
        offsets=compute_offsets(frame_sizes),
        starts=np.array([0, 4, 8, 8, 30, 39]),
        lengths=np.array([20, 20, 20, 7, 3, 1]),
        anchors=rng.uniform(-2, 2, (6, 2)),
    )


def split_by_window(windows, aligned):
    return np.split(aligned, windows.aligned_offsets[1:-1])


seeds = st.integers(0, 2**31)
configs = st.fixed_dictionaries(
    {
        "segments.count": st.integers(1, 8),
        "dbscan.eps": st.floats(0.1, 1.5),
        "dbscan.min_samples": st.integers(1, 8),
        "dbscan.alpha": st.floats(0, 1),
        "kalman.q": st.floats(1e-4, 50),
        "kalman.r": st.floats(1e-3, 10),
        "kalman.p": st.floats(1e-3, 50),
        "kalman.radius": st.floats(0.1, 3),
        "gate.distance": st.floats(0.1, 3),
        "select.rule": st.sampled_from(["motion", "largest", "oracle"]),
        "zone.x": st.floats(-1, 1),
        "zone.y": st.floats(-1, 1),
    }
).map(PipelineConfig.paper().with_values)
