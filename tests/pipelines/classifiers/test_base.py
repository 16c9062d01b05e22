import numpy as np
import pytest

from pipelines.classifiers.base import FEATURES, ModelSpec, TrainingRecord, apply_model_settings, choose_features
from pipelines.core.errors import InputError


def test_default_features_are_all_that_the_data_has():
    assert choose_features(None, ("x", "y", "z", "doppler")) == ("x", "y", "z", "time", "doppler")
    with pytest.raises(InputError, match="no intensity"):
        choose_features(("intensity",), ("x", "y", "z"))


def test_settings_apply_only_to_their_model_and_add_no_feature():
    values = {"dgcnn.rate": 2.0, "dgcnn.time": False, "dgcnn.intensity": True, "temporal.width": 3.0}
    spec = apply_model_settings(ModelSpec("dgcnn", 2, FEATURES[:5]), values)
    assert spec == ModelSpec("dgcnn", 2, ("x", "y", "z", "doppler"), rate=2.0)


@pytest.mark.parametrize("record", [TrainingRecord(), TrainingRecord((0.5, 1.0), restarts=1, converged=False)])
def test_training_record_round_trips_under_its_stored_names(record):
    arrays = record.as_arrays()
    assert list(arrays) == ["training/curve", "training/restarts", "training/converged"]
    loaded, weights = TrainingRecord.split_from(arrays | {"biases": np.zeros(2)})
    assert loaded == record
    assert list(weights) == ["biases"]


def test_weights_without_a_record_load_with_the_default_record():
    assert TrainingRecord.split_from({"biases": np.zeros(2)})[0] == TrainingRecord()
