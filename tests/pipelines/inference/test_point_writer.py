import numpy as np
import pytest
from pyarrow import parquet

from pipelines.combinations import FULL
from pipelines.config import PipelineConfig
from pipelines.core.errors import InputError
from pipelines.data.arrays import from_arrays
from pipelines.data.source import Source
from pipelines.data.windows import partition_into_windows
from pipelines.inference.point_writer import write_kept_points
from pipelines.io.load import load
from pipelines.pipeline import Pipeline
from pipelines.preprocess import preprocess
from studies.workspace import Workspace

PAPER_CONFIG = PipelineConfig.paper()


def write_points(workspace, path, config=PAPER_CONFIG):
    return write_kept_points(workspace.samples, Pipeline(FULL, config), path, workspace.out, workspace.path)


def test_table_has_each_kept_point_once_with_its_channels_and_frame(workspace, small, tmp_path):
    rows = np.flatnonzero(preprocess(partition_into_windows(small, 50), PAPER_CONFIG))
    write_points(workspace, tmp_path / "clean.parquet")
    table = parquet.read_table(tmp_path / "clean.parquet")
    np.testing.assert_array_equal(np.transpose([table[name] for name in small.channels]), small.points[rows])
    np.testing.assert_array_equal(table["frame"], np.repeat(small.frame_numbers, np.diff(small.offsets))[rows])


@pytest.mark.parametrize("name", ["clean.csv", "clean.parquet"])
def test_table_can_be_loaded_as_a_dataset(workspace, small, tmp_path, name):
    written = write_points(workspace, tmp_path / name)
    dataset = load(Source(tmp_path / name))
    assert len(dataset.points) == round(written.kept_fraction * len(small.points))
    assert (set(dataset.classes), dataset.channels) == (set(small.classes), small.channels)
    assert len(dataset.recordings) == len(small.recordings)


def test_padded_arrays_have_the_newest_frame_first(workspace, tmp_path):
    windows = workspace.samples.windows
    expected = windows.compact(preprocess(windows, PAPER_CONFIG))
    write_points(workspace, tmp_path / "stacked.npz")
    with np.load(tmp_path / "stacked.npz") as arrays:
        stacked = np.dstack([arrays["points"], arrays["doppler"], arrays["intensity"]])
        np.testing.assert_array_equal(arrays["labels"], workspace.samples.labels)
        assert arrays["frame_numbers"][0, 0] - arrays["frame_numbers"][0, -1] == 49
    for index in (0, len(windows) - 1):
        rows = stacked[index].reshape(50, -1, 5)[::-1].reshape(-1, 5)
        np.testing.assert_array_equal(rows[rows.any(axis=1)], expected.cloud(index))


def test_csv_escapes_a_label_that_looks_like_a_formula(tmp_path):
    dataset = from_arrays([np.random.default_rng(0).normal(2, 0.1, (10, 9, 3))], ["=1+1"])
    write_points(Workspace(dataset, out=tmp_path), tmp_path / "a.csv")
    assert '"\'=1+1"' in (tmp_path / "a.csv").read_text()


def test_input_file_is_never_replaced(workspace, tmp_path):
    write_points(workspace, tmp_path / "a.csv")
    for output_directory in (tmp_path / "runs", tmp_path):
        with pytest.raises(InputError, match="among the recordings"):
            write_points(Workspace(Source(tmp_path / "a.csv"), out=output_directory), tmp_path / "a.csv")


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".npz"])
def test_only_an_unmodified_output_file_is_replaced(workspace, tmp_path, suffix):
    output_path, foreign_path, link_path = (tmp_path / f"{name}{suffix}" for name in ("output", "foreign", "link"))
    foreign_path.write_text("frame,x,y,z\n0,1,2,3\n")
    link_path.symlink_to(foreign_path)
    write_points(workspace, output_path)
    write_points(workspace, output_path, PAPER_CONFIG.with_values({"dbscan.eps": 0.2}))
    output_path.write_bytes(output_path.read_bytes() + b"an edit")
    for path in (output_path, foreign_path, link_path):
        original_content = path.read_bytes()
        with pytest.raises(InputError, match="millitune wrote"):
            write_points(workspace, path)
        assert path.read_bytes() == original_content
