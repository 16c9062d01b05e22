"""Every command on data from a 2-D radar, in which z is constant."""

from itertools import product

import numpy as np

from tests.commands import get_json, get_output
from tests.pipelines.io.clips import format_table, write_file


def test_tuning_ablation_export_and_prediction_work_without_z(tmp_path):
    rng = np.random.default_rng(0)
    frame_numbers = np.repeat(np.arange(30), 8)
    for subject, (label, scale) in product(range(3), {"sit": (0.05, 0.3), "wave": (0.3, 0.05)}.items()):
        rows = np.column_stack([frame_numbers, frame_numbers / 10, rng.normal((0, 2), scale, (len(frame_numbers), 2))])
        write_file(
            tmp_path / f"flat/subject{subject}/{label}/1.csv", format_table(rows.tolist(), ["frame", "time", "x", "y"])
        )

    get_output("tune all --data flat --trials 3", tmp_path)
    result = get_json("ablate --data flat --models all --epochs 1 --folds 1 --jobs 1 --stages best", tmp_path)
    assert not result["failures"] and len({cell["model"] for cell in result["cells"]}) >= 6
    get_output("millitune export model --data flat --model probe --stages best", tmp_path)
    windows = get_json("millitune predict model --data flat/subject2", tmp_path)["windows"]
    assert {(window["recording"], window["label"]) for window in windows} == {
        ("sit/1.csv", "sit"),
        ("wave/1.csv", "wave"),
    }
