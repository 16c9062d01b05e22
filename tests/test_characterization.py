"""Characterization tests: the results of release 0.3.1 on small seeded inputs, which no refactoring may change.

Only the documented Python names, the installed commands and Optuna's API are used, so the tests do not depend on the
internal layout. After an intended change of a result, run this file as a script to rewrite `characterization.json`.
"""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import pytest

import millitune

EXPECTED_PATH = Path(__file__).with_name("characterization.json")
RELATIVE_TOLERANCE = 1e-3
ABSOLUTE_TOLERANCE = 1e-9
LOGIT_TOLERANCE = 1e-4
TRACKING_TOLERANCE = 1e-2
"""Relative. IDF1 on overlays moves by about 0.3% when NumPy dispatches to other SIMD instructions."""

FPS = 10
SUBJECT_COUNT = 4
DIRECTIONS = {"push": (0.0, -0.5, 0.0), "lift": (0.0, -0.15, 0.45), "swipe": (0.45, -0.15, 0.0)}
DATA_OPTIONS = f"--data data --pattern '{{subject}}/{{label}}.csv' --fps {FPS}"

PAPER_COMBINATIONS = ("none", "km", "ds", "hg", "hg+km", "ds+hg", "ds+km", "ds+hg+km")
ADDED_COMBINATIONS = (
    "track",
    "outliers",
    "background",
    "static",
    "crop",
    "thin",
    "ds+hg+km+zone",
    "ds+hg+km+rivals",
    "track+outliers+background+static+crop+ds+hg+km+zone+rivals",
)
NARROW_VALUES = {
    "segments.count": 8,
    "dbscan.eps": 0.25,
    "dbscan.min_samples": 3,
    "gate.distance": 0.3,
    "kalman.q": 0.05,
    "kalman.radius": 0.8,
}
STRESSES = ("bystander", "passerby", "clutter", "ghosts", "dropout", "shift")
NETWORKS = ("dgcnn", "pointformer", "pointnet2", "pointmlp", "temporal")
CELL_KEYS = ("accuracy", "macro_f1", "test_windows", "empty_windows", "points_kept")


def simulate_frame(rng, hand_position, hand_speed, body_position, reflector_position):
    """Return (points, 5) rows of x, y, z, Doppler and intensity: a hand, a body, a static reflector and noise."""
    sources = (
        (hand_position, 0.1, hand_speed, 0.3, 4.0),
        (body_position, (0.12, 0.12, 0.3), 0.0, 0.3, 4.0),
        (reflector_position, 0.004, 0.0, 0.0, 1.0),
        ((0.0, 3.0, 0.5), (1.5, 1.0, 0.5), 0.0, 0.6, 1.0),
    )
    blocks = []
    for position, position_spread, speed, speed_spread, mean_count in sources:
        count = rng.poisson(mean_count)
        xyz = rng.normal(position, position_spread, (count, 3))
        blocks.append(np.column_stack([xyz, rng.normal(speed, speed_spread, count), rng.uniform(10, 30, count)]))
    return np.concatenate(blocks)


def write_recordings(directory, *, pause_frames, seed=0, subject_count=SUBJECT_COUNT, repetition_count=8):
    """Write a CSV file per subject and gesture. With `pause_frames=0` the samples are windows, else repetitions."""
    rng = np.random.default_rng(seed)
    for subject in range(subject_count):
        reflector_position = rng.uniform((-2.0, 1.0, 0.0), (2.0, 4.0, 1.0))
        (directory / f"s{subject}").mkdir(parents=True)
        for label, direction in DIRECTIONS.items():
            body_position = rng.normal((0.0, 2.5, 0.5), (0.15, 0.15, 0.03))
            rows = []
            frame_number = 0
            for _ in range(repetition_count):
                displacement = rng.normal(direction, 0.16)
                frame_count = rng.integers(12, 17)
                hand_speed = displacement[1] * FPS / frame_count
                for progress in np.linspace(0, 1, frame_count):
                    hand_position = body_position + progress * displacement
                    points = simulate_frame(rng, hand_position, hand_speed, body_position, reflector_position)
                    rows.extend([frame_number, *point] for point in points)
                    frame_number += 1
                frame_number += pause_frames
            path = directory / f"s{subject}" / f"{label}.csv"
            np.savetxt(path, rows, ["%d", *["%.5f"] * 5], ",", header="frame,x,y,z,doppler,intensity", comments="")


def run_command(command_line, directory):
    """Run an installed command in `directory` with `--json`, and return its parsed output."""
    program, *arguments = shlex.split(command_line)
    process = subprocess.run(
        [Path(sys.executable).with_name(program), *arguments, "--json"],
        cwd=directory,
        env=os.environ | {"MILLITUNE_THREADS": "1"},
        capture_output=True,
        encoding="utf-8",
        timeout=900,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def read_trials(directory, study_name):
    study = optuna.load_study(study_name=study_name, storage=f"sqlite:///{directory / 'runs' / 'studies.db'}")
    return [{"params": trial.params, "values": trial.values} for trial in study.trials]


def select_keys(record, *keys):
    return {key: record[key] for key in keys}


def remove_digest(study_name):
    """Strip the digest, for a study whose inputs include fitted floats: their last bits differ between CPUs."""
    return re.sub(r" \[[0-9a-f]{8}\]$", "", study_name)


def summarize_study(document, directory):
    return select_keys(document, "name", "stages", "trial", "values") | {
        "trials": read_trials(directory, document["name"]),
        "groups": document["best"]["groups"],
    }


def summarize_ablation(document, directory):
    """Return each cell's scores and confusion counts, and the intervals."""
    stored_results = (json.loads(path.read_bytes()) for path in (directory / "runs" / "ablations").glob("[!.]*.json"))
    (stored_cells,) = (result["cells"] for result in stored_results if "cells" in result)
    name_cell = "{stages}, {stress}, fold {fold}".format_map
    return select_keys(document, "split", "classes", "shared_frames", "shared_recordings") | {
        "scores": {name_cell(cell): [cell[key] for key in CELL_KEYS] for cell in document["cells"]},
        "counts": {name_cell(cell): sorted(cell["counts"]) for cell in stored_cells},
        "intervals": {
            "{stages}, {stress}, {model}".format_map(record): [record["mean"], record["low"], record["high"]]
            for record in document["intervals"]
        },
    }


def compute_kept_points(directory):
    samples = millitune.Workspace(millitune.simulate(seed=0, subjects=2, seconds=4), out=directory).samples
    combinations = (*PAPER_COMBINATIONS, *ADDED_COMBINATIONS)
    cases = {stages: (stages, {}) for stages in combinations}
    # With the default values, one track dominates every window, and all ways to link and select tracks agree.
    cases |= {f"{stages}, narrow": (stages, NARROW_VALUES) for stages in combinations if re.search("ds|hg|km", stages)}
    for rule in ("motion", "largest"):
        cases[f"ds+hg+km, {rule}"] = ("ds+hg+km", NARROW_VALUES | {"dbscan.eps": 0.06, "select.rule": rule})
    results = {}
    for name, (stages, values) in cases.items():
        mask = millitune.Pipeline.of(stages, values).fitted(samples).keep(samples.windows)
        results[name] = {"point_count": len(mask), "kept_count": int(mask.sum()), "crc": zlib.crc32(np.packbits(mask))}
    # The oracle reads keypoints, which only the commands attach to the samples.
    options = " ".join(f"--set {name}={value}" for name, value in (NARROW_VALUES | {"select.rule": "oracle"}).items())
    document = run_command(f"millitune apply {options} --only subject=1 --to kept.csv", directory)
    row_count = len((directory / "kept.csv").read_bytes().splitlines())
    return results | {"ds+hg+km, narrow, oracle": {"points_kept": document["points_kept"], "row_count": row_count}}


def compute_inherited_studies(directory):
    """Run three studies in one output directory, so that each inherits the values of those before it."""
    write_recordings(directory / "data", pause_frames=0)
    options = {"segments": "--range segments.count=2:6", "dbscan": "--trials 12", "kalman": "--trials 5"}
    return {
        study: summarize_study(run_command(f"tune {study} {option} {DATA_OPTIONS}", directory), directory)
        for study, option in options.items()
    }


def compute_single_study(arguments, directory):
    write_recordings(directory / "data", pause_frames=0)
    return summarize_study(run_command(f"tune {arguments} {DATA_OPTIONS}", directory), directory)


def compute_joint_study(directory):
    """Run `tune all`, then an ablation whose second fold repeats that study on its own training set."""
    study = compute_single_study("all --trials 9", directory)
    document = run_command(f"ablate --models probe --stages none,best --folds 2 {DATA_OPTIONS}", directory)
    return {"study": study, "best_stages": document["best_stages"], "ablation": summarize_ablation(document, directory)}


def compute_window_study(directory):
    write_recordings(directory / "data", pause_frames=0)
    document = run_command(f"tune window --trials 4 {DATA_OPTIONS}", directory)
    return select_keys(document, "name", "window", "lengths") | {"trials": read_trials(directory, document["name"])}


def compute_paper_studies(directory):
    write_recordings(directory / "data", pause_frames=0)
    document = run_command(f"tune paper --trials 4 {DATA_OPTIONS}", directory)
    segments, dbscan, kalman, gate = (summarize_study(step, directory) for step in document["steps"])
    return select_keys(document, "trials", "points_per_segment") | {
        "segments": segments,
        "dbscan": dbscan,
        # The trials after the fifth come from a Gaussian process, whose optimizer amplifies rounding differences.
        "kalman": {"name": kalman["name"], "trials": kalman["trials"][:5]},
        "gate": {"name": remove_digest(gate["name"]), "trials": gate["trials"]},
        "held_out": {key: document[key]["value"] for key in ("best", "paper", "raw")},
        "filters": {key: document["filters"][key]["value"] for key in ("paper", "corner", "likeliest")},
    }


def compute_ablation(directory):
    write_recordings(directory / "data", pause_frames=0)
    options = f"--models probe --stages none,ds+hg+km,track --stress {','.join(STRESSES)}"
    summary = summarize_ablation(run_command(f"ablate {options} {DATA_OPTIONS}", directory), directory)
    run_command("millitune report --out runs", directory)
    (table_path,) = (directory / "runs" / "reports").glob("*/table.csv")
    with table_path.open(encoding="utf-8-sig", newline="") as file:
        table = {"{stages}, {stress}".format_map(row): float(row["accuracy"]) for row in csv.DictReader(file)}
    return summary | {"table": table}


def compute_deployment(pause_frames, directory):
    """Export a probe, predict on a new subject, tune the event rules, and export again with them."""
    write_recordings(directory / "data", pause_frames=pause_frames)
    run_command(f"ablate --models probe --stages ds+hg+km --folds 1 {DATA_OPTIONS}", directory)
    export = run_command("millitune export model --out runs", directory)
    write_recordings(directory / "new" / "data", pause_frames=pause_frames, seed=1, subject_count=1, repetition_count=5)
    predictions = run_command(f"millitune predict ../model {DATA_OPTIONS}", directory / "new")
    events_study = run_command("tune events --trials 6 --false-alarms 300 --out runs", directory)
    answer_keys = ("first_frame", "last_frame", "label", "confidence")
    event_keys = (*answer_keys, "start", "end", "detected")
    return {
        "export": select_keys(export, "stages", "model", "accuracy", "rules"),
        "answers": [[answer[key] for key in answer_keys] for answer in predictions["windows"]],
        "events": [[event[key] for key in event_keys] for event in predictions["events"]],
        "scores": predictions["scores"],
        "events_study": select_keys(events_study, "name", "chosen"),
        "events_trials": read_trials(directory, events_study["name"]),
    }


def compute_initial_logits(_directory):
    import torch

    from pipelines.classifiers import build

    results = {}
    for name in NETWORKS:
        point_count = 480 if name == "temporal" else 64
        clouds = np.random.default_rng(0).normal(0, 0.4, (2, point_count, 5))
        torch.manual_seed(0)
        network = build(name, classes=4, channels=5, size="small").eval()
        with torch.no_grad():
            logits = network(torch.tensor(clouds, dtype=torch.float32))
        parameter_count = sum(parameter.numel() for parameter in network.parameters())
        results[name] = {"parameter_count": parameter_count, "logits": logits.tolist()}
    return results


CASES = {
    "kept_points": compute_kept_points,
    "inherited_studies": compute_inherited_studies,
    "gate_study": partial(compute_single_study, "gate --trials 4"),
    "track_study": partial(compute_single_study, "track --trials 3"),
    "model_study": partial(compute_single_study, "model --model probe --trials 4"),
    "joint_study": compute_joint_study,
    "window_study": compute_window_study,
    "paper_studies": compute_paper_studies,
    "ablation": compute_ablation,
    "deployment_of_windows": partial(compute_deployment, 0),
    "deployment_of_repetitions": partial(compute_deployment, 10),
    "initial_logits": compute_initial_logits,
}


def flatten_values(value, path=""):
    """Return the leaves of nested dictionaries and lists, by path."""
    if not isinstance(value, dict | list):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf: item for key, child in children for leaf, item in flatten_values(child, f"{path}/{key}").items()}


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # PyG calls it on import.
@pytest.mark.parametrize("case", CASES)
def test_results_equal_those_of_the_release(case, tmp_path):
    relative_tolerance = TRACKING_TOLERANCE if case == "track_study" else RELATIVE_TOLERANCE
    absolute_tolerance = LOGIT_TOLERANCE if case == "initial_logits" else ABSOLUTE_TOLERANCE
    expected = {
        path: pytest.approx(value, relative_tolerance, absolute_tolerance) if isinstance(value, float) else value
        for path, value in flatten_values(json.loads(EXPECTED_PATH.read_bytes())[case]).items()
    }
    assert flatten_values(CASES[case](tmp_path)) == expected


def write_expected_results():
    """Rewrite the expected results, with floats rounded to 7 digits and one line per entry of a case."""
    blocks = []
    for case, compute_results in CASES.items():
        with tempfile.TemporaryDirectory() as directory:
            text = json.dumps(compute_results(Path(directory)))
        results = json.loads(text, parse_float=lambda number: float(f"{float(number):.7g}"))
        lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in results.items())
        blocks.append(f' "{case}": {{\n' + ",\n".join(lines) + "\n }")
    EXPECTED_PATH.write_text("{\n" + ",\n".join(blocks) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    write_expected_results()
