import subprocess
import sys
from copy import replace
from pathlib import Path

import pytest

import millitune
from studies.report.console.deployment import render_export
from studies.report.console.tuning import render_tuning, render_window
from tests.studies.report.rendering import normalize_whitespace, print_to_string


def get_output(renderable):
    return normalize_whitespace(print_to_string(renderable))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"candidate_count": 3}, "chosen among 3 by these scores"),
        ({}, "Accuracy 90.0% (95% interval 80.0% to 95.0%), balanced accuracy 60.0%, macro F1 55.0%."),
        ({}, "The worst class is fall, with 25.0% recall."),
        ({"is_balanced": True}, "Balanced accuracy 60.0% (95% interval 80.0% to 95.0%), which leads because"),
        ({"is_balanced": True}, "Plain accuracy 90.0%, macro F1 55.0%."),
        ({"fold_count": 1}, "These scores are on subject 4 of gym."),
        ({"fold_count": 4}, "cross-validated over 4 folds of gym. The exported model is that of the fold that held"),
        ({"is_final": True}, "trained on all of gym, so it has no test score."),
        ({"balanced_accuracy": None, "interval": None, "worst_class": None}, "Accuracy 90.0%, macro F1 55.0%. These"),
        (
            {
                "is_balanced": True,
                "accuracy_by_stress": {"ghosts": 0.7},
                "balanced_accuracy_by_stress": {"ghosts": 0.4},
            },
            "ghosts 40.0% 70.0%",
        ),
        ({"warnings": ["[bold]Few subjects."]}, "Warning: [bold]Few subjects."),
    ],
)
def test_export_output_states_the_origin_of_its_accuracy(gesture_model, fields, expected):
    recognizer = millitune.Recognizer.load(gesture_model)
    scores = replace(
        recognizer.scores,
        dataset_name="gym",
        held_out="subject 4",
        accuracy=0.9,
        balanced_accuracy=0.6,
        interval=(0.8, 0.95),
        macro_f1=0.55,
        worst_class="fall",
        worst_class_recall=0.25,
    )
    recognizer = replace(recognizer, scores=replace(scores, **fields))
    assert expected in get_output(render_export(recognizer, Path("model")))


def test_tuning_output_gives_each_groups_gain_in_the_direction_of_the_objective(workspace):
    result = millitune.tune(workspace, "kalman", millitune.TuneRequest(trials=4, sampler="random"))
    output = get_output(render_tuning(result))
    assert "Lower is better" in output
    for group, value in result.best.groups.items():
        assert value < result.paper.groups[group]
        assert f"{group} {result.paper.groups[group] - value:+.4f}" in output
    assert output.endswith(f"Saved in {result.config}")


def test_window_output_marks_the_chosen_length_and_says_whether_it_was_saved(workspace):
    result = millitune.tune(workspace, "window", millitune.TuneRequest(trials=3))
    chosen_score = next(score for score in result.lengths if score.frames == result.window)
    output = get_output(render_window(result, [Path("chart.png")]))
    assert f"{chosen_score.accuracy:.1%} chosen" in output
    assert f"Saved in {result.config}" in output
    assert "no config was changed" in get_output(render_window(replace(result, config=None), [Path("chart.png")]))


@pytest.mark.parametrize("module", ["deployment", "files"])
def test_output_of_the_small_install_imports_no_other_library(module):
    libraries = {"optuna", "scipy", "matplotlib", "torch", "sklearn", "pyarrow", "jinja2"}
    script = f"import sys, studies.report.console.{module}; print(sorted({libraries} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
