"""Check that every output gives the same scores for the recommended cell, and print each recommendation.

Run it as: python -m benchmarks.consistency DATA [DATASET ...] [--work DIRECTORY]

For each dataset it tunes, ablates, writes the report and exports. It then reads the scores from the text that a user
sees, and compares them with the JSON's: to the printed decimal in text, and exactly in JSON files. The exit status is 1
if a score differs or is missing, or if a command fails.
"""

import html
import json
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmarks.harness import BenchmarkContext, CommandFailedError, create_parser, open_context
from pipelines.core.names import NO_STRESS

DATA_OPTIONS = {
    "MARS": "--data {data}/MARS",
    "RadHAR": "--data {data}/RadHAR",
    "mTransSee": "--data {data}/mTransSee",
    "hand-gestures": "--data {data}/hand-gestures",
    "mgesture": "--data {data}/mgesture",
    "mhomeges": "--data {data}/mhomeges --fps 10",
    "postures": "--data {data}/postures --fps 18.18",
    "assembly": "--data {data}/assembly/sessions --labels {data}/assembly/labels.csv",
}
ABLATION_OPTIONS = "--models probe --stages none,best --stress bystander"
UNWRAPPED_TERMINAL = {"COLUMNS": "2000"}

type Document = dict[str, Any]


@dataclass(frozen=True)
class CommandOutputs:
    """What the commands wrote about one ablation of one model."""

    terminal: str
    ablation: Document
    report_html: str
    export_terminal: str
    export_manifest: Document


class ScoreReading(NamedTuple):
    """One figure in one output. `name` is its key in the JSON's scores of the recommended cell."""

    location: str
    stress: str
    name: str
    value: str | float | None
    """A percentage or a class as printed, or a JSON value. None if the output lacks it."""


def run_commands(
    context: BenchmarkContext, name: str, data_options: str, tuning_options: str = "", ablation_options: str = ""
) -> CommandOutputs:
    """Run every command with the output directory `name`, below the context's work directory."""

    def run_command(command: str) -> str:
        return context.run_command(f"millitune {command} --out {name}", environment=UNWRAPPED_TERMINAL).stdout

    run_command(f"tune all {data_options} {tuning_options}")
    ablate_command = f"ablate {ABLATION_OPTIONS} {data_options} {ablation_options}"
    terminal = run_command(ablate_command)
    ablation = json.loads(run_command(f"{ablate_command} --json"))
    report_path = json.loads(run_command("report --json"))["files"][0]
    export_terminal = run_command(f"export {name}/model --force")
    return CommandOutputs(
        terminal=terminal,
        ablation=ablation,
        report_html=(context.work_directory / report_path).read_text(encoding="utf-8"),
        export_terminal=export_terminal,
        export_manifest=json.loads((context.work_directory / name / "model" / "model.json").read_bytes()),
    )


def list_readings(outputs: CommandOutputs) -> list[ScoreReading]:
    """Read every figure of the recommended cell from every output."""
    ablation = outputs.ablation
    return [
        *_read_intervals(ablation),
        *_read_sentences("JSON text", ablation["recommendation"]["text"], ablation),
        *_read_ablation_text("terminal", outputs.terminal, ablation),
        *_read_ablation_text("report", _convert_html_to_text(outputs.report_html), ablation),
        *_read_export_terminal(outputs.export_terminal, ablation),
        *_read_export_manifest(outputs.export_manifest, ablation),
    ]


def find_differences(outputs: CommandOutputs) -> list[str]:
    """Describe each figure that is missing from an output, or differs from the JSON's recommendation."""
    recommendation = outputs.ablation["recommendation"]
    differences = []
    for reading in list_readings(outputs):
        scores = recommendation["scores"][reading.stress]
        expected = scores[reading.name] if reading.name in scores else recommendation[reading.name]
        if isinstance(reading.value, str) and not isinstance(expected, str | None):
            expected = f"{100 * expected:.1f}"
        if reading.value != expected:
            differences.append(
                f"{reading.location}: {reading.name} under stress {reading.stress} is {reading.value}, "
                f"expected {expected}"
            )
    return differences


def _convert_html_to_text(page: str) -> str:
    """Return the text without charts, with one line for each table row, heading and paragraph."""
    page = re.sub(r"(?s)<(svg|style)\b.*?</\1>|</?(wbr|code|strong)>", "", page)
    lines = re.split(r"</(?:tr|p|h\d|figcaption|summary|li|dl)>", page)
    return "\n".join(" ".join(html.unescape(re.sub(r"<[^>]*>", " ", line)).split()) for line in lines)


def _read_pattern(location: str, stress: str, text: str, pattern: str) -> Iterator[ScoreReading]:
    """Yield each named group of `pattern`. In it, `{name}` is a number, and a space matches any run of spaces."""
    expression = re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>-?\\d+\\.\\d)", pattern).replace(" ", " +"), re.MULTILINE)
    match = expression.search(text)
    for name in expression.groupindex:
        yield ScoreReading(location, stress, name, match[name] if match else None)


def _is_balanced(ablation: Document) -> bool:
    return bool(ablation["metric"] == "balanced_accuracy")


def _read_intervals(ablation: Document) -> Iterator[ScoreReading]:
    recommendation = ablation["recommendation"]
    records = {(record["stages"], record["model"], record["stress"]): record for record in ablation["intervals"]}
    for stress in recommendation["scores"]:
        record = records.get((recommendation["stages"], recommendation["model"], stress), {})
        for name in ("mean", "low", "high", "accuracy", "balanced_accuracy"):
            yield ScoreReading("JSON intervals", stress, name, record.get(name))


def _read_sentences(location: str, text: str, ablation: Document) -> Iterator[ScoreReading]:
    metric = ablation["metric"].replace("_", " ")
    patterns = [r"With [^,]+, (?P<model>\S+) has {mean}% " + metric + r"(?: \({low} to {high}\))?"]
    if _is_balanced(ablation):
        patterns.append("plain accuracy is {accuracy}%")
    if ablation["recommendation"]["scores"][NO_STRESS]["worst_class_recall"] < 1:
        patterns.append("The worst class is (?P<worst_class>.+?), with {worst_class_recall}% recall")
    for pattern in patterns:
        yield from _read_pattern(location, NO_STRESS, text, pattern)


def _read_ablation_text(output_name: str, text: str, ablation: Document) -> Iterator[ScoreReading]:
    """Read the terminal's output or the report's text, which have the same sentences and tables."""
    recommendation = ablation["recommendation"]
    row = re.escape(recommendation["stages"])
    yield from _read_sentences(f"{output_name} text", text, ablation)
    yield from _read_pattern(output_name, NO_STRESS, text, r"^Scores of (?P<stages>\S+) with (?P<model>\S+)")
    if recommendation["stages"] == "none":
        yield from _read_pattern(f"{output_name} audit", NO_STRESS, text, "On raw input the probe scores {accuracy}%")
    estimate = "{mean}(?: {low} to {high})?"
    other_metric = "{accuracy}" if _is_balanced(ablation) else "{balanced_accuracy}"
    for stress in recommendation["scores"]:
        label, heading = ("clean", "Clean test samples") if stress == NO_STRESS else (stress, f"Under stress: {stress}")
        pattern = rf"^{label} {estimate} {other_metric} {{macro_f1}} (?P<worst_class>.+?) {{worst_class_recall}}\s*$"
        yield from _read_pattern(f"{output_name} recommendation table", stress, text, pattern)
        section = text.partition(f"\n{heading}")[2]
        for pattern in (rf"^{row} \S+ \d+% {estimate}", "^chance {chance}"):
            yield from _read_pattern(f"{output_name} score table", stress, section, pattern)
        if _is_balanced(ablation):
            table = section.partition("\nPlain accuracy (%)")[2]
            yield from _read_pattern(f"{output_name} plain accuracy table", stress, table, f"^{row} {{accuracy}}")


def _read_export_terminal(text: str, ablation: Document) -> Iterator[ScoreReading]:
    interval = r"(?: \(95% interval {low}% to {high}%\))?"
    if _is_balanced(ablation):
        scores_pattern = f"^Balanced accuracy {{mean}}%{interval}.*? Plain accuracy {{accuracy}}%"
        stress_pattern = "{mean}% {accuracy}%"
    else:
        scores_pattern = f"^Accuracy {{mean}}%{interval}, balanced accuracy {{balanced_accuracy}}%"
        stress_pattern = "{mean}%"
    for pattern in (
        r"^Exported (?P<model>\S+)",
        scores_pattern + ", macro F1 {macro_f1}%",
        "The worst class is (?P<worst_class>.+?), with {worst_class_recall}% recall",
    ):
        yield from _read_pattern("export text", NO_STRESS, text, pattern)
    for stress in ablation["recommendation"]["scores"]:
        if stress != NO_STRESS:
            yield from _read_pattern("export table", stress, text, rf"^\s*{stress} {stress_pattern}")


def _read_export_manifest(manifest: Document, ablation: Document) -> Iterator[ScoreReading]:
    scores = manifest["scores"]
    low, high = scores["interval"] or (None, None)
    values = {"stages": scores["row"], "model": manifest["model"]["name"], "low": low, "high": high}
    for name in ("accuracy", "balanced_accuracy", "macro_f1", "worst_class", "worst_class_recall"):
        values[name] = scores[name]
    for name, value in values.items():
        yield ScoreReading("model.json", NO_STRESS, name, value)
    for stress in ablation["recommendation"]["scores"]:
        if stress != NO_STRESS:
            yield ScoreReading("model.json", stress, "accuracy", scores["under_stress"].get(stress))
            yield ScoreReading("model.json", stress, "balanced_accuracy", scores["balanced_under_stress"].get(stress))


def check_dataset(context: BenchmarkContext, name: str) -> bool:
    """Print the dataset's tables, its recommendation and any differences. Return whether there are none."""
    print(f"\n## {name}\n")
    try:
        outputs = run_commands(context, name, DATA_OPTIONS[name].format(data=shlex.quote(str(context.data_directory))))
    except CommandFailedError as error:
        print(error)
        return False
    for line in outputs.terminal.splitlines():
        if re.match(r"Clean test|Under stress|stages .*kept|(none|best) .*%|chance ", line):
            print("   ", line.rstrip(" ─"))
    print(f"\n{outputs.ablation['recommendation']['text']}\n")
    differences = find_differences(outputs)
    for difference in differences:
        print(difference)
    print(f"{len(differences)} of {len(list_readings(outputs))} figures differ.")
    return not differences


def main() -> None:
    arguments = create_parser(__doc__, DATA_OPTIONS).parse_args()
    with open_context(arguments.data, arguments.work) as context:
        failed_names = [name for name in arguments.parts or DATA_OPTIONS if not check_dataset(context, name)]
    if failed_names:
        sys.exit(f"The check failed on {', '.join(failed_names)}.")


if __name__ == "__main__":
    main()
