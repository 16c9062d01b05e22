import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import millitune
from pipelines.config_file import ConfigFile
from pipelines.core.errors import InputError
from pipelines.data.source import Source
from pipelines.inference.point_writer import write_kept_points
from pipelines.pipeline import Pipeline
from studies.deployment.track import TrackRequest, track
from studies.tuning import TuneRequest
from studies.tuning.executor import run_study
from studies.workspace import Workspace
from tests.commands import get_json, get_output
from tests.scenes import make_pacing_path, merge_frames, simulate_person

FIRST_FRAME = 100


def write_scene(directory, name, paths, mean_point_count=14):
    """Write the points of people who walk along `paths` to data/, and their true positions to truth/."""
    seed = len(name) + int(name[-1])
    frames = merge_frames(*(simulate_person(path, seed + index, mean_point_count) for index, path in enumerate(paths)))
    point_rows = [(FIRST_FRAME + index, index / 10, *point) for index, frame in enumerate(frames) for point in frame]
    truth_rows = [
        (FIRST_FRAME + index, person, *position)
        for person, path in enumerate(paths)
        for index, position in enumerate(path)
    ]
    tables = (("data", point_rows, "frame,time,x,y,z,doppler"), ("truth", truth_rows, "frame,person,x,y"))
    for subdirectory, rows, header in tables:
        (directory / subdirectory).mkdir(exist_ok=True)
        np.savetxt(directory / subdirectory / f"{name}.csv", rows, "%.6g", ",", header=header, comments="")


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture
def workspace(tmp_path):
    """Three recordings of two people."""
    paths = [make_pacing_path((-2, 2), (-1, 5), 100), make_pacing_path((2, 5), (1, 2), 100)]
    for take in range(3):
        write_scene(tmp_path, f"2_{take}", paths)
    return Workspace(Source(tmp_path / "data", "{people}_{take}.csv"), out=tmp_path / "runs")


def test_unlabelled_study_resumes_and_finds_people_with_few_points(tmp_path):
    for take in range(3):
        write_scene(tmp_path, f"1_{take}", [make_pacing_path((-1, 2), (take, 5), 120)], mean_point_count=1.6)
    workspace = Workspace(tmp_path / "data", out=tmp_path / "runs")
    partial_result = run_study(workspace, "track", TuneRequest(trials=2))
    result = run_study(workspace, "track", TuneRequest(trials=5))
    assert result.name == partial_result.name
    assert result.history[:2] == partial_result.history
    assert result.best.value > result.paper.value + 0.05
    default_scores, tuned_scores = result.held_out_scores
    assert tuned_scores.idf1 > default_scores.idf1
    saved_values = ConfigFile.read(result.config).config.get_values()
    assert saved_values["track.confirm"] == result.best.params["track.confirm"] != 18
    assert "track.roam" not in saved_values


@pytest.mark.parametrize("objective", ["count", "positions:{}"])
def test_count_and_position_objectives_score_the_tracks(workspace, tmp_path, objective):
    request = TuneRequest(trials=2, objective=objective.format(tmp_path / "truth"))
    assert 0.95 < run_study(workspace, "track", request).best.value < 1
    # No track can be confirmed at this point rate.
    assert run_study(workspace, "track", replace(request, fixed={"track.rate": 1e4})).best.value == 0


def test_edited_ground_truth_starts_another_study(workspace, tmp_path):
    request = TuneRequest(trials=1, objective=f"positions:{tmp_path / 'truth'}")
    assert run_study(workspace, "track", request).best.value > 0.1
    for path in (tmp_path / "truth").iterdir():
        path.write_text("frame,person,x,y\n100,a,0,0\n")
    assert run_study(workspace, "track", request).best.value < 0.1


def test_tracker_objective_needs_the_tracker(workspace):
    with pytest.raises(InputError, match="only the tracker"):
        run_study(workspace, "dbscan", TuneRequest(objective="idf1"))


def test_track_writes_positions_and_ablates_the_components(workspace, tmp_path):
    request = TrackRequest(tmp_path / "tracks.csv", truth=tmp_path / "truth", ablate=True, picture_count=1)
    result = track(workspace, request)
    rows = read_rows(result.path)
    assert list(rows[0]) == ["recording", "frame", "time", "track", "x", "y"]
    last_rows = [row for row in rows if (row["recording"], row["frame"], row["time"]) == ("2_0.csv", "199", "9.9")]
    true_rows = [row for row in read_rows(tmp_path / "truth" / "2_0.csv") if row["frame"] == "199"]
    np.testing.assert_allclose(
        sorted((float(row["x"]), float(row["y"])) for row in last_rows),
        [(float(row["x"]), float(row["y"])) for row in true_rows],
        atol=0.15,
    )
    assert result.to_document()["recordings"][0] == {
        "recording": "2_0.csv",
        "frames": 100,
        "tracks": 2,
        "usual_people": 2,
        "most_people": 2,
    }
    assert result.scores[0].idf1 > 0.98
    assert len(result.scores) == 7
    assert len(result.pictures) == 1
    assert all(scores.interval[0] <= scores.change <= scores.interval[1] for scores in result.scores[1:])


def test_invalid_track_requests_are_rejected_and_overwrite_nothing(workspace, tmp_path):
    user_file = tmp_path / "notes.csv"
    user_file.write_text("notes")
    (tmp_path / "truth" / "2_1.csv").write_text("frame,x\n1,2\n")
    for request, message in [
        (TrackRequest(user_file), "not as millitune wrote it"),
        (TrackRequest(tmp_path / "data" / "tracks.csv"), "among the recordings"),
        (TrackRequest(tmp_path / "tracks.txt"), "must end with"),
        (TrackRequest(truth=tmp_path / "missing"), "does not exist"),
        (TrackRequest(truth=tmp_path / "truth"), "2_1.csv.*frame, person, x, y"),
        (TrackRequest(smooth=True, fixed={"track.filter": False}), "needs the filter"),
    ]:
        with pytest.raises(InputError, match=message):
            track(workspace, request)
    assert user_file.read_text() == "notes"


def test_point_track_ids_are_consistent_across_a_recording(workspace, tmp_path):
    write_kept_points(workspace.samples, Pipeline.of("track+ds+hg"), tmp_path / "points.csv", workspace.out)
    rows = [row for row in read_rows(tmp_path / "points.csv") if row["recording"] == "2_0.csv"]
    assert len(rows) > 1000
    # One person stays left of the radar and the other right of it.
    track_sides = {(row["track"], float(row["x"]) > 0) for row in rows}
    assert len(track_sides) == len(dict(track_sides))


@pytest.mark.usefixtures("workspace")
def test_track_command_uses_the_config_of_tune_track(tmp_path):
    document = get_json("tune track --data data --trials 1", tmp_path)
    assert [scores["name"] for scores in document["held_out_scores"]] == ["default", "tuned"]
    assert "2_2.csv" in get_output(f"millitune track --data data --config {document['config']} --pictures 0", tmp_path)


def test_each_person_gets_a_label_in_ablation_prediction_and_live(tmp_path):
    def simulate_action(label, x, seed):
        return [frame * (1, 1, 1 + 2 * label, 1) for frame in simulate_person(np.tile((x, 3.0), (60, 1)), seed)]

    labels = [take % 2 for take in range(8)]
    clips = [simulate_action(label, 0, seed) for seed, label in enumerate(labels)]
    dataset = millitune.from_arrays(clips, labels, [take // 2 for take in range(8)], fps=10)
    workspace = Workspace(dataset, out=tmp_path / "runs")
    stress = ("bystander:2",)
    result = millitune.ablate(workspace, millitune.AblationRequest(("probe",), ("none", "track"), stress, folds=2))
    accuracies = {cell.stages: cell.accuracy for cell in result.cells if cell.stress != "none" and cell.fold == 0}
    assert accuracies["track"] > 0.9 > accuracies["none"]
    assert run_study(workspace, "all", TuneRequest(trials=2, stages="track", stress=stress)).best.value > 0.9

    millitune.export(result, workspace.out, tmp_path / "model", "track", "probe")
    recognizer = millitune.Recognizer.load(tmp_path / "model")
    frames = merge_frames(simulate_action(0, -1, 20), simulate_action(1, 1, 21))
    file_predictions = millitune.predict(recognizer, millitune.from_arrays([frames], fps=10)).windows[-2:]
    stream = recognizer.live()
    live_prediction = [stream.push(frame) for frame in frames][-1]
    live_labels = {prediction.track: prediction.label for prediction in (live_prediction, *live_prediction.others)}
    assert live_labels == {prediction.track: prediction.label for prediction in file_predictions}
    assert sorted(prediction.label for prediction in file_predictions) == ["0", "1"]
