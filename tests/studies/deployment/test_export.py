import shutil

import numpy as np
import pytest

import millitune
from pipelines.classifiers import create_classifier
from pipelines.classifiers.adapters.onnx_runtime import OnnxNetwork
from pipelines.classifiers.base import FEATURES, ModelSpec
from pipelines.core.errors import InputError
from pipelines.core.files import write_text
from pipelines.data.source import Source
from pipelines.inference.predict import predict
from pipelines.inference.recognizer import Recognizer
from pipelines.io.load import load
from pipelines.model_settings import NETWORKS
from studies.ablation.plan import AblationRequest
from studies.deployment.candidate import ExportCandidate
from studies.deployment.export import export
from studies.workspace import Workspace
from tests.gestures import GESTURE_DISPLACEMENTS, join_with_pauses, make_gesture_dataset, simulate_gesture
from tests.pipelines.io.clips import HEADER, format_table
from tests.studies.synthetic_results import with_predictions

ONE_FOLD_REQUEST = AblationRequest(("probe",), ("none",), folds=1)


def write_recording(path, frames, times=None):
    header = HEADER if times is None else ["time", *HEADER[1:]]
    frame_keys = range(len(frames)) if times is None else times
    rows = [[key, *point] for key, frame in zip(frame_keys, frames, strict=True) for point in frame]
    write_text(path, format_table(rows, header))


@pytest.fixture
def data_directory(tmp_path):
    """Three subjects' gestures at 10 Hz, with four repetitions per file and 0.8 s between them."""
    rng = np.random.default_rng(0)
    for subject in range(3):
        for label in GESTURE_DISPLACEMENTS:
            frames = join_with_pauses(simulate_gesture(label, rng) for _ in range(4))
            write_recording(tmp_path / f"data/subject{subject}/{label}/1.csv", frames)
    return tmp_path / "data"


def train_probe(spec, samples):
    probe = create_classifier(spec)
    probe.fit_rows(probe.encode(samples.windows), samples.labels, np.arange(len(samples)))
    return probe


def test_final_model_is_trained_on_all_data_and_has_cross_validated_scores(gesture_result, tmp_path):
    result, output_directory = gesture_result
    result = with_predictions(result, lambda cell, recording, label, count: count * (2 + cell.fold) / 4)
    export(result, output_directory, tmp_path / "model", final=True)
    recognizer = Recognizer.load(tmp_path / "model")
    workspace = Workspace(make_gesture_dataset(), out=tmp_path)
    expected_weights = train_probe(recognizer.model, workspace.samples).weights
    np.testing.assert_allclose(recognizer.state["weights"], expected_weights, atol=1e-3)
    assert recognizer.scores.is_final
    assert recognizer.scores.is_cross_validated
    assert recognizer.scores.accuracy == pytest.approx(0.625)
    with pytest.raises(InputError, match="was tuned on"):
        millitune.ablate(workspace, AblationRequest(("probe",), config=str(tmp_path / "model/config.toml")))


def test_remedy_for_a_corrupt_copy_of_in_memory_data_works(gesture_result, tmp_path):
    result, shared_directory = gesture_result
    output_directory = shutil.copytree(shared_directory, tmp_path / "runs")
    next(output_directory.glob("datasets/*")).write_bytes(b"PK")
    with pytest.raises(InputError, match="run the same `ablate` again"):
        export(result, output_directory, tmp_path / "model")
    workspace = Workspace(make_gesture_dataset(), out=output_directory)
    result = millitune.ablate(workspace, AblationRequest(("probe",), ("none",), folds=2))
    assert export(result, output_directory, tmp_path / "model").detector


def test_export_uses_the_samples_of_its_ablation(data_directory, tmp_path):
    """A pause of 2 s joins each file's four repetitions into one."""
    for pause, expected_count in ((0.5, 36), (2, 9)):
        source = Source(data_directory, fps=10, pause=pause)
        workspace = Workspace(source, out=tmp_path / "runs", sample_kind="repetitions")
        result = millitune.ablate(workspace, ONE_FOLD_REQUEST)
        validation = ExportCandidate.select(result, workspace.out).prepare_validation(final=True)
        assert len(validation.training_set) == len(workspace.samples) == expected_count


def test_export_reads_the_source_again_and_rejects_a_changed_one(data_directory, tmp_path):
    workspace = Workspace(Source(data_directory, fps=10), out=tmp_path / "runs")
    result = millitune.ablate(workspace, ONE_FOLD_REQUEST)
    assert export(result, workspace.out, tmp_path / "model").detector
    assert not list(workspace.out.glob("datasets/*"))
    (data_directory / "subject0/push/1.csv").unlink()
    with pytest.raises(InputError, match="has changed since the ablation"):
        export(result, workspace.out, tmp_path / "model")
    shutil.rmtree(data_directory)
    with pytest.raises(InputError, match="no longer exists"):
        export(result, workspace.out, tmp_path / "model")


def test_export_of_other_data_with_the_same_name_needs_force(gesture_model, tmp_path):
    directory = shutil.copytree(gesture_model, tmp_path / "model")
    workspace = Workspace(make_gesture_dataset(3, 4, seed=2), out=tmp_path / "runs")
    result = millitune.ablate(workspace, ONE_FOLD_REQUEST)
    assert result.data.name == Recognizer.load(directory).scores.dataset_name
    with pytest.raises(InputError, match="of other data"):
        export(result, workspace.out, directory)
    export(result, workspace.out, directory, force=True)
    assert Recognizer.load(directory).data_fingerprint == workspace.dataset.fingerprint
    assert export(result, workspace.out, directory, final=True).scores.is_final


def test_swapped_axes_and_a_higher_frame_rate_are_read_as_in_training(data_directory, tmp_path):
    workspace = Workspace(Source(data_directory, columns=("x=z", "z=x"), fps=10), out=tmp_path / "runs")
    recognizer = ExportCandidate.select(millitune.ablate(workspace, ONE_FOLD_REQUEST), workspace.out).recognizer
    frames = simulate_gesture("lift", np.random.default_rng(1))
    tripled_frames = [frame for frame in frames for _ in range(3)]
    write_recording(tmp_path / "fast.csv", tripled_frames, np.arange(len(tripled_frames)) / 30)
    dataset = load(recognizer.configure_source(Source(tmp_path / "fast.csv")))
    expected_points = np.concatenate(frames)[:, [2, 1, 0]]
    np.testing.assert_allclose(dataset.points[: len(expected_points), :3], expected_points, atol=1e-6)
    assert dataset.fps == 10
    assert [event.label for event in predict(recognizer, dataset).events] == ["lift"]


@pytest.mark.parametrize("name", NETWORKS)
def test_onnx_logits_match_torch(name, workspace):
    rng = np.random.default_rng(0)
    network = create_classifier(ModelSpec(name, 4, FEATURES))
    network.load_state({key: array * rng.uniform(1, 2, array.shape) for key, array in network.get_state().items()})
    windows = workspace.samples.subsample(6).windows
    # The first window is left without points.
    windows = windows.compact(np.repeat(np.arange(6) > 0, windows.sizes))
    onnx_network = OnnxNetwork(network.spec, network.as_onnx())
    expected = network.predict_logits(network.encode(windows))
    actual = onnx_network.predict_logits(onnx_network.encode(windows))
    np.testing.assert_allclose(actual, expected, atol=0.01 * expected.std(axis=0).mean())
