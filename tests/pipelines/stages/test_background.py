import pytest

import millitune
from pipelines.core.errors import InputError
from pipelines.data.dataset import CLUTTER, PERSON
from pipelines.data.windows import cut_windows
from pipelines.pipeline import Pipeline
from tests.clouds import make_windows


def test_background_drops_clutter_and_keeps_the_person():
    samples = cut_windows(millitune.simulate(subjects=1, seconds=8))
    test_windows = samples[1::2].windows
    keep = Pipeline.of("background", {"background.share": 0.02}).fitted(samples[::2]).keep(test_windows)
    origins = samples.dataset.origins[test_windows.get_point_rows()]
    assert keep[origins == CLUTTER].mean() < 0.15
    assert keep[origins == PERSON].mean() > 0.98


def test_background_raises_before_it_is_fitted():
    with pytest.raises(InputError, match="not fitted"):
        Pipeline.of("background").keep(make_windows([[(0, 2, 1)]]))
