from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from scipy.fft import dct

from pipelines.classifiers.base import softmax
from pipelines.data.repetitions import cut_samples
from pipelines.inference.open_set.calibration import Calibration
from pipelines.inference.open_set.features import (
    BAND_EDGES,
    DISTRIBUTION_FEATURE_COUNT,
    DOPPLER,
    HEIGHT,
    LOW_COEFFICIENT_COUNT,
    MOTION_FEATURE_COUNT,
    QUANTILE_LEVELS,
    QUANTILES_OFFSET,
    extract_features,
)
from pipelines.inference.open_set.negatives import synthesize_negatives
from tests.clouds import make_drifting_blobs, seeds
from tests.gestures import make_gesture_dataset

WINDOWS = cut_samples(make_gesture_dataset(1, 2)).windows
DOPPLER_QUANTILES_OFFSET = QUANTILES_OFFSET + DOPPLER * len(QUANTILE_LEVELS)
HEIGHT_DOPPLER_CORRELATION_INDEX = DISTRIBUTION_FEATURE_COUNT - 5
HEIGHT_SPECTRUM_OFFSET = DISTRIBUTION_FEATURE_COUNT + HEIGHT * (LOW_COEFFICIENT_COUNT + len(BAND_EDGES) - 1)


def test_features_match_numpy_and_scipy():
    for cloud, frame_count, features in zip(WINDOWS, WINDOWS.lengths, extract_features(WINDOWS), strict=True):
        heights = cloud[:, 2].astype(float)
        dopplers = np.arcsinh(2 * cloud[:, 3])
        assert features[:2] == pytest.approx([np.median(heights), abs(dopplers).mean()], abs=0.03)
        quantiles = np.quantile(dopplers, QUANTILE_LEVELS, method="inverted_cdf")
        assert features[DOPPLER_QUANTILES_OFFSET:][: len(quantiles)] == pytest.approx(quantiles, abs=0.05)
        correlation = np.corrcoef(heights, dopplers)[0, 1]
        assert features[HEIGHT_DOPPLER_CORRELATION_INDEX] == pytest.approx(correlation, abs=0.03)
        # With equal point counts, shrinkage divides each frame's mean by 1.5.
        height_series = (heights - heights.mean()).reshape(frame_count, -1).mean(axis=1) / 1.5
        coefficients = dct(height_series, norm="ortho")[1 : LOW_COEFFICIENT_COUNT + 1] / np.sqrt(frame_count)
        assert features[HEIGHT_SPECTRUM_OFFSET:][:LOW_COEFFICIENT_COUNT] == pytest.approx(coefficients, abs=0.01)


def test_motion_features_are_invariant_to_rotation_about_the_radar():
    rotated_points = WINDOWS.points[:, [1, 0, 2, 3, 4]] * np.float32([1, -1, 1, 1, 1])
    actual = extract_features(replace(WINDOWS, points=np.ascontiguousarray(rotated_points)))
    expected = extract_features(WINDOWS)
    np.testing.assert_allclose(actual[:, :MOTION_FEATURE_COUNT], expected[:, :MOTION_FEATURE_COUNT], atol=1e-3)


@given(seeds)
def test_features_are_per_window_and_finite_for_negatives_and_input_is_unmodified(seed):
    windows = make_drifting_blobs(seed)
    original_points = windows.points.copy()
    np.testing.assert_array_equal(extract_features(windows)[-1:], extract_features(windows[-1:].compact()))
    assert all(np.isfinite(extract_features(negatives)).all() for _, negatives in synthesize_negatives(windows, 3))
    np.testing.assert_array_equal(windows.points, original_points)


@pytest.mark.parametrize("logit_scale", [0.3, 40])
def test_calibration_recovers_true_probabilities(logit_scale):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(4000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    clarity = rng.normal(size=4000)
    probabilities = Calibration.fit(logit_scale * logits, clarity, labels)(logit_scale * logits, clarity)
    assert abs(probabilities - softmax(logits)).mean() < 0.01
    np.testing.assert_array_equal(probabilities.argmax(axis=1), logits.argmax(axis=1))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_perfect_accuracy_on_few_samples_does_not_give_certainty():
    labels = np.array([0, 1] * 5)
    logits = 50 * np.eye(2)[labels]
    clarity = np.zeros(10)
    assert Calibration.fit(logits, clarity, labels)(logits, clarity).max() == pytest.approx(11 / 12, abs=0.01)
