"""The command line. Each command parses its options, makes one call, and prints.

Heavy modules are imported inside the commands, so that each loads only what it uses.
"""

import io
import json
import logging
import os
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipelines.core.errors import InputError
from studies.command_line.commands import Command, add_commands, build_default_map, format_as_options, read_settings
from studies.command_line.inputs import create_workspace, select_result
from studies.command_line.interrupts import INTERRUPTED_EXIT_CODE, exit_on_interrupt, set_interrupt_callback
from studies.command_line.options import (
    AblationOptions,
    CalibrationOptions,
    CellOptions,
    DataOptions,
    FrameRate,
    JsonFlag,
    OutputDirectory,
    PipelineOptions,
    RuleValues,
    SearchOptions,
    Seed,
    SensorHeight,
    SensorTilt,
    SplitOptions,
    StorageUrl,
    Stride,
    WorkerOptions,
    define_option,
    merge_fixed_values,
    merge_rule_values,
)
from studies.command_line.settings import Settings
from studies.tuning import STUDY_DECLARATIONS
from tuner.errors import TunerError
from tuner.garbage_collection import configure_gc

if TYPE_CHECKING:
    from rich.console import RenderableType

    from studies.ablation.result import AblationResult

DEFAULT_OUTPUT_DIRECTORY = Path("runs")
COMMANDS: dict[str, Command] = {}


def print_version(is_requested: bool) -> None:
    if is_requested:
        from millitune import __version__

        print(f"millitune {__version__}")
        raise typer.Exit


VersionFlag = Annotated[
    bool, define_option("Print the version.", None, "--version", callback=print_version, is_eager=True)
]
ExportDirectory = Annotated[Path, typer.Argument(metavar="DIRECTORY")]


def register_command[F: Callable[..., None]](name: str, omitted_options: Collection[str] = ()) -> Callable[[F], F]:
    def register(function: F) -> F:
        COMMANDS[name] = Command(name, function, function.__doc__ or "", omitted_options)
        return function

    return register


def run_tune(
    study: str,
    search: SearchOptions,
    data: DataOptions,
    split: SplitOptions,
    workers: WorkerOptions,
    settings: Settings,
    folds: Annotated[
        str, define_option("The number of folds to tune. Fold 0 holds out the last subject.", "N|all")
    ] = "1",
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonFlag = False,
) -> None:
    from studies.report.study_output import write_study_output
    from studies.tune import tune

    workspace = create_workspace(data, out, split, workers)
    request = search.to_request(settings)
    outputs = []
    for fold_id in workspace.partition.list_fold_ids(folds):
        result = tune(workspace, study, request, fold_id.number)
        outputs.append(write_study_output(result, out / "plots", f"{workspace.slug}-delay-fold{fold_id}"))
    documents = [output.document for output in outputs]
    print_output(
        as_json, lambda: {**documents[0], "further_folds": documents[1:]}, *(output.render for output in outputs)
    )


def register_studies() -> None:
    """Add a command for each study, with the search options that the study reads."""
    for study, declaration in STUDY_DECLARATIONS.items():
        name = f"tune {study}"
        omitted_options = {option.name for option in fields(SearchOptions)} - declaration.fields
        description = declaration.summary
        if "objective" in declaration.fields:
            description += f"\n\nObjectives: {', '.join(declaration.objectives)}."
        if study == "events":
            COMMANDS[name] = Command(name, run_tune_events, description, omitted_options)
        else:
            COMMANDS[name] = Command(name, partial(run_tune, study), description, omitted_options)


def run_tune_events(
    search: SearchOptions,
    calibration: CalibrationOptions,
    data: DataOptions,
    settings: Settings,
    false_alarms: Annotated[float | None, define_option("The maximum per hour. Default: 10.", "RATE", min=0)] = None,
    storage: StorageUrl = None,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonFlag = False,
) -> None:
    from studies.deployment.events import EventsRequest
    from studies.report.study_output import write_study_output
    from studies.tune import tune_events

    request = EventsRequest(
        false_alarms=false_alarms,
        stages=search.stages,
        model=search.model,
        other=calibration.other,
        empty=calibration.empty,
        sampler=search.sampler,
        trials=search.trials,
        timeout=search.timeout,
        fixed=merge_rule_values(settings, search.fixed),
        seed=search.seed,
    )
    result = tune_events(select_result(data, out, None)[0], out, request, storage)
    output = write_study_output(result, out / "plots", result.config.stem)
    print_output(as_json, lambda: output.document, output.render)


@register_command("ablate")
def run_ablate(
    ablation: AblationOptions,
    data: DataOptions,
    split: SplitOptions,
    workers: WorkerOptions,
    settings: Settings,
    dry_run: Annotated[bool, define_option("List the cells and estimate the time.", None, "--dry-run")] = False,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonFlag = False,
    version: VersionFlag = False,
) -> None:
    """Score every combination of stages with every model, and report which stages help."""
    from studies.ablate import ablate
    from studies.ablation.preview import preview_ablation
    from studies.ablation.statistics.summary import build_document
    from studies.report.console.ablation import render_ablation, render_preview

    def print_result(result: AblationResult) -> None:
        print_output(as_json, partial(build_document, result), partial(render_ablation, result))

    workspace = create_workspace(data, out, split, workers)
    request = ablation.to_request(settings)
    if dry_run:
        preview = preview_ablation(workspace, request)
        print_output(as_json, preview.to_document, partial(render_preview, preview))
        return
    result = ablate(
        workspace, request, lambda partial_result: set_interrupt_callback(partial(print_result, partial_result))
    )
    set_interrupt_callback(None)
    print_result(result)
    if result.failures:
        raise InputError(f"{len(result.failures)} cells failed: the same command retries them")


@register_command("inspect", omitted_options=["allow"])
def run_inspect(
    data: DataOptions, split: SplitOptions, out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY, as_json: JsonFlag = False
) -> None:
    """Show what the recordings contain, and how they will be cut into samples and split."""
    from studies.inspection import inspect_samples
    from studies.report.console.inspection import render_inspection

    workspace = create_workspace(data, out, split)
    format_reason = partial(format_as_options, commands=COMMANDS)
    inspection = inspect_samples(workspace.samples, workspace.split, workspace.test, format_reason=format_reason)
    print_output(as_json, inspection.to_document, partial(render_inspection, inspection))


@register_command("plot")
def run_plot(
    pipeline: PipelineOptions,
    data: DataOptions,
    split: SplitOptions,
    settings: Settings,
    index: Annotated[int | None, define_option("The sample's index. Default: the middle one.", "N", min=0)] = None,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonFlag = False,
) -> None:
    """Draw each step of the pipeline for one sample, as the paper's Figures 3 to 8 do."""
    from studies.plot import plot_sample
    from studies.report.console.files import render_written_files

    workspace = create_workspace(data, out, split)
    paths = plot_sample(
        workspace, index, pipeline.stages, pipeline.config, merge_fixed_values(settings, pipeline.fixed)
    )
    name = workspace.dataset.name
    print_output(as_json, lambda: {"data": name, "files": paths}, partial(render_written_files, name, paths))


@register_command("report", omitted_options=["allow"])
def run_report(
    cell: CellOptions, data: DataOptions, out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY, as_json: JsonFlag = False
) -> None:
    """Write an ablation as one HTML page, with tables and figures for a paper."""
    from studies.report.console.ablation import render_report_files
    from studies.report.write import write_report

    result, path = select_result(data, out, cell.result)
    paths = write_report(result, out / "reports" / path.stem, cell.stages, cell.model)
    print_output(
        as_json, lambda: {"data": result.data.name, "files": paths}, partial(render_report_files, result, paths)
    )


@register_command("dashboard", omitted_options=["allow"])
def run_dashboard(
    port: Annotated[int, define_option("The port, on the loopback interface.", "N", min=1, max=65535)] = 8080,
    storage: StorageUrl = None,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
) -> None:
    """Browse the studies and the ablation in optuna-dashboard."""
    from studies.report.dashboard.server import serve_dashboard
    from studies.store import Store

    serve_dashboard(Store(out, storage), port)


@register_command("apply")
def run_apply(
    pipeline: PipelineOptions,
    data: DataOptions,
    split: SplitOptions,
    settings: Settings,
    to: Annotated[Path | None, define_option("A .parquet, .csv or .npz file. Default: below --out.", "FILE")] = None,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonFlag = False,
) -> None:
    """Run the pipeline on recordings, and write the points that it keeps."""
    from studies.deployment.apply import ApplyRequest, apply
    from studies.report.console.deployment import render_written_points

    request = ApplyRequest(to, pipeline.stages, pipeline.config, merge_fixed_values(settings, pipeline.fixed))
    result = apply(create_workspace(data, out, split), request)
    print_output(as_json, result.to_document, partial(render_written_points, result))


@register_command("track", omitted_options=["stages", "stride"])
def run_track(
    pipeline: PipelineOptions,
    data: DataOptions,
    split: SplitOptions,
    settings: Settings,
    to: Annotated[Path | None, define_option("A .csv or .parquet file. Default: below --out.", "FILE")] = None,
    truth: Annotated[Path | None, define_option("Score against tables of frame, person, x, y.", "PATH")] = None,
    ablate: Annotated[bool, define_option("Score the tracker without each component.", None, "--ablate")] = False,
    smooth: Annotated[bool, define_option("Smooth the finished tracks offline.", None, "--smooth")] = False,
    pictures: Annotated[int, define_option("The number of recordings to draw.", "N", min=0)] = 8,
    seed: Seed = 0,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonFlag = False,
) -> None:
    """Track every person through the recordings, and write and draw the tracks."""
    from studies.deployment.track import TrackRequest, track
    from studies.report.console.tracking import render_tracking
    from studies.report.figures.tracking import write_track_figures

    fixed = merge_fixed_values(settings, pipeline.fixed)
    request = TrackRequest(to, pipeline.config, fixed, truth, ablate, smooth, pictures, seed)
    result = track(create_workspace(data, out, split), request)
    write_track_figures(result.pictures)
    print_output(as_json, result.to_document, partial(render_tracking, result))


@register_command("export")
def run_export(
    directory: ExportDirectory,
    cell: CellOptions,
    calibration: CalibrationOptions,
    data: DataOptions,
    settings: Settings,
    final: Annotated[
        bool, define_option("Retrain on all the data, with the recommended values.", None, "--final")
    ] = False,
    force: Annotated[
        bool, define_option("Replace an export that was edited, or is of other data.", None, "--force")
    ] = False,
    rules: RuleValues = None,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonFlag = False,
) -> None:
    """Save an ablation's recommended cell, with its config, trained model and thresholds, as a directory."""
    from studies.deployment.export import build_export_document, export
    from studies.report.console.deployment import render_export

    recognizer = export(
        select_result(data, out, cell.result)[0],
        out,
        directory,
        cell.stages,
        cell.model,
        final=final,
        other=calibration.other,
        empty=calibration.empty,
        rules=merge_rule_values(settings, rules),
        force=force,
    )
    print_output(
        as_json, partial(build_export_document, recognizer, directory), partial(render_export, recognizer, directory)
    )


@register_command("predict")
def run_predict(
    directory: ExportDirectory,
    data: DataOptions,
    settings: Settings,
    stride: Stride = None,
    rules: RuleValues = None,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    as_json: JsonFlag = False,
) -> None:
    """Detect actions in recordings with an exported model, and score them if there are labels."""
    from pipelines.inference.predict import predict
    from pipelines.inference.recognizer import Recognizer
    from studies.report.console.deployment import render_predictions

    recognizer = Recognizer.load(directory).with_rules(merge_rule_values(settings, rules))
    selection = replace(data.to_selection(), data=recognizer.configure_source(data.to_source()))
    result = predict(recognizer, selection.load(out), stride)
    print_output(as_json, result.to_document, partial(render_predictions, result))


@register_command("live")
def run_live(
    directory: ExportDirectory,
    port: Annotated[str, define_option("The radar's data port, or - for standard input.", "DEVICE|-")],
    settings: Settings,
    baud: Annotated[int, define_option("The port's baud rate.", "N", min=1)] = 921_600,
    starts: Annotated[
        bool, define_option("Also print each event when it is detected, with no end.", None, "--starts")
    ] = False,
    rules: RuleValues = None,
    fps: FrameRate = None,
    height: SensorHeight = None,
    tilt: SensorTilt = None,
) -> None:
    """Print the events of a TI radar as JSON lines."""
    from pipelines.data.source import Source
    from pipelines.inference.recognizer import Recognizer
    from pipelines.inference.serial_port import PacketListener, read_port_chunks

    recognizer = Recognizer.load(directory).with_rules(merge_rule_values(settings, rules))
    source = Source(fps=fps, height=height, tilt=tilt)
    listener = PacketListener(
        recognizer, port, source, lambda event: print(json.dumps(event.to_document()), flush=True), starts
    )
    set_interrupt_callback(partial(listener.feed, b""))
    for chunk in read_port_chunks(port, baud):
        listener.feed(chunk)


register_studies()


def print_output(
    as_json: bool, build_document: Callable[[], Mapping[str, object]], *renderers: Callable[[], RenderableType]
) -> None:
    if as_json:
        print(json.dumps(build_document(), default=str))
        return
    from rich.console import Console, Group

    for render in renderers:
        Console().print(Group(render()), crop=False)


def configure_output() -> None:
    log = logging.getLogger("millitune")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.DEBUG if os.environ.get("MILLITUNE_DEBUG") else logging.INFO)
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A console with a legacy code page gets escapes for the characters that it lacks.
        sys.stdout.reconfigure(errors="backslashreplace")


def create_app(help: str) -> typer.Typer:
    def accept_version_flag(version: VersionFlag = False) -> None:
        pass

    return typer.Typer(
        help=help,
        callback=accept_version_flag,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def run_program(script_name: str | None, arguments: list[str]) -> int:
    """Run `millitune`, or the command that `script_name` names, and return the exit code."""
    settings = read_settings(COMMANDS)
    apps = {
        "": create_app(
            "Tune and ablate the preprocessing pipeline for action recognition from mmWave radar point clouds."
        ),
        "tune": create_app("Tune a step of the pipeline, or all of it, and save the best values."),
    }
    apps[""].add_typer(apps["tune"], name="tune")
    add_commands(apps, COMMANDS, settings, [script_name or "", *arguments])
    program = typer.main.get_group(apps[""])
    command = program.commands[script_name] if script_name else program
    default_map = build_default_map(settings)
    if script_name:
        default_map = default_map.get(script_name, {})
    exit_code = command.main(
        arguments, default_map=default_map, standalone_mode=False, help_option_names=["-h", "--help"]
    )
    return int(exit_code or 0)


@exit_on_interrupt()
def main(script_name: str | None = None) -> None:
    """Run the program. A user's error becomes one line on standard error, and exit code 2."""
    configure_gc()
    configure_output()
    arguments = sys.argv[1:]
    if not arguments and script_name != "ablate":
        arguments = ["--help"]
    try:
        sys.exit(run_program(script_name, arguments))
    except (InputError, TunerError) as error:
        message = format_as_options(str(error), COMMANDS)
    except typer.TyperException as error:
        message = f"{error.format_message()} See --help."
    except ModuleNotFoundError as error:
        message = (
            f"this needs the package {error.name}, which only the full install has: run `pip install .` in a clone"
        )
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except typer.Abort, KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_CODE)
    print(f"Error: {' '.join(message.split())}", file=sys.stderr)
    sys.exit(2)


def tune_main() -> None:
    main("tune")


def ablate_main() -> None:
    main("ablate")
