import os
import pickle

import numpy as np
import pytest

from pipelines.core.errors import InputError
from pipelines.io.readers.array.safe_pickle import load_pickle

ARRAYS = [
    np.arange(6.0).reshape(2, 3),
    np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3)),
    np.arange(12, dtype=">i2").reshape(3, 4)[:, :3],
    np.empty((0, 3)),
    np.float32(1.5),
]


class CallOnUnpickle:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_arrays_round_trip(protocol):
    for loaded, original in zip(load_pickle(pickle.dumps(ARRAYS, protocol)), ARRAYS, strict=True):
        assert np.asarray(loaded).shape == original.shape
        np.testing.assert_array_equal(np.asarray(loaded), original)


def test_numpy_1_names_are_read():
    numpy_1_pickle = pickle.dumps(ARRAYS[0], 3).replace(b"numpy._core", b"numpy.core")
    np.testing.assert_array_equal(np.asarray(load_pickle(numpy_1_pickle)), ARRAYS[0])


def test_globals_in_a_pickle_are_not_called(tmp_path):
    created_path = tmp_path / "created"
    for call in (CallOnUnpickle(os.mkdir, str(created_path)), CallOnUnpickle(np.save, str(created_path), 1)):
        with pytest.raises(InputError, match=r"names '.*(mkdir|save)'"):
            load_pickle(pickle.dumps([call]))
    assert not list(tmp_path.iterdir())


def test_object_arrays_are_rejected():
    with pytest.raises(InputError, match="plain numbers"):
        load_pickle(pickle.dumps(np.array([None], object)))


def test_memo_index_beyond_the_file_is_not_allocated():
    with pytest.raises(InputError, match="damaged"):
        load_pickle(pickle.EMPTY_LIST + pickle.LONG_BINPUT + (10**6).to_bytes(4, "little") + pickle.STOP)
