"""The terminal, the JSON, the report and the export give the same scores for the recommended cell."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.consistency import find_differences, list_readings, run_commands
from benchmarks.harness import BenchmarkContext
from tests.commands import CLIPS, write_clips


def write_uneven_clips(directory, is_imbalanced):
    """Mislabel some clips, so that the scores differ from one another. `step` can be made a rare class."""
    write_clips(directory)
    clips = directory / "clips"
    (clips / "s1/wave_0.csv").rename(clips / "s1/jump_4.csv")
    (clips / "s2/jump_0.csv").rename(clips / "s2/wave_4.csv")
    for path in clips.glob("*/step_[123].csv") if is_imbalanced else ():
        path.unlink()


@pytest.fixture(scope="module", params=["accuracy", "balanced_accuracy"])
def outputs(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("consistency")
    write_uneven_clips(directory, is_imbalanced=request.param == "balanced_accuracy")
    outputs = run_commands(BenchmarkContext(directory, directory), "runs", CLIPS, "--trials 2")
    assert outputs.ablation["metric"] == request.param
    return outputs


def test_every_output_has_the_scores_of_the_recommended_cell(outputs):
    assert find_differences(outputs) == []
    assert len(list_readings(outputs)) > 80


@pytest.mark.parametrize("output_name", ["terminal", "report_html", "export_terminal"])
def test_changed_or_missing_score_in_a_text_is_found(outputs, output_name):
    macro_f1 = f"{100 * outputs.ablation['recommendation']['scores']['none']['macro_f1']:.1f}"
    changed_outputs = replace(outputs, **{output_name: getattr(outputs, output_name).replace(macro_f1, "12.3")})
    assert any(
        f"macro_f1 under stress none is 12.3, expected {macro_f1}" in line for line in find_differences(changed_outputs)
    )
    assert any("is None" in line for line in find_differences(replace(outputs, **{output_name: ""})))


def test_export_manifest_is_compared_exactly(outputs):
    manifest = copy.deepcopy(outputs.export_manifest)
    manifest["scores"]["accuracy"] = float(np.nextafter(manifest["scores"]["accuracy"], 0))
    (difference,) = find_differences(replace(outputs, export_manifest=manifest))
    assert difference.startswith("model.json: accuracy")
