"""The options that several commands share, in typed groups. A command takes only the groups that it reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from pipelines.core.errors import InputError
from pipelines.core.types import ParameterValues
from studies.command_line.parsing import parse_assignments, parse_factor_filter, parse_list
from studies.command_line.settings import Settings
from studies.tuning import TuneRequest

if TYPE_CHECKING:
    from pipelines.data.source import Source
    from studies.ablation.plan import AblationRequest
    from studies.data_selection import DataSelection


def define_option(help: str, metavar: str | None = None, *names: str, **constraints: Any) -> Any:
    """Declare a Typer option. A `metavar` that ends in `,...` marks a comma-separated list."""
    return Option(*names, help=help, metavar=metavar, **constraints)


type Items = list[str] | None

JsonFlag = Annotated[bool, define_option("Print one JSON document.", None, "--json")]
OutputDirectory = Annotated[Path, define_option("The output directory.", "DIR")]
StorageUrl = Annotated[
    str | None, define_option("The study database. Default: studies.db in the output directory.", "URL")
]
Seed = Annotated[int, define_option("Seeds samplers, models and stress, but not splits.", "N", min=0, max=2**31)]
FixedValues = Annotated[
    list[str] | None, define_option("Fix a parameter, such as dbscan.eps=0.3.", "NAME=VALUE", "--set")
]
RuleValues = Annotated[
    list[str] | None, define_option("Set an event rule, such as events.hold=1.", "NAME=VALUE", "--set")
]
Combination = Annotated[str | None, define_option("The combination of stages, such as ds+hg+km, or best.", "S")]
Features = Annotated[
    str | None, define_option("Of x, y, z, time, doppler, intensity. Default: all that the data has.", "F,...")
]
Stresses = Annotated[
    str | None,
    define_option(
        "Test-time perturbations: none, or of bystander, passerby, clutter, ghosts, dropout, shift, overlay:PATH.",
        "S[:STRENGTH],...",
    ),
]
ConfigChoice = Annotated[
    str | None, define_option("Default: tuned if there is a tuned config, else paper.", "tuned|paper|FILE")
]
ModelSize = Annotated[str | None, define_option("The size of the networks. Default: small.", "small|paper")]
FrameRate = Annotated[float | None, define_option("The frame rate, if the data has none.", "HZ")]
SensorHeight = Annotated[float | None, define_option("The sensor's height above the floor.", "METRES")]
SensorTilt = Annotated[float | None, define_option("The sensor's downward tilt.", "DEGREES")]
Stride = Annotated[int | None, define_option("Frames between the starts of windows.", "N", min=1)]
AllowedPlugins = Annotated[
    list[str] | None, define_option("Code of your own that a config, result or export may load.", "MODULE:NAME")
]


@dataclass(frozen=True)
class DataOptions:
    """Which recordings are read, and how."""

    data: Annotated[Path | None, define_option("A recording or a directory. Default: simulated data.", "PATH")] = None
    pattern: Annotated[
        str | None, define_option("Reads labels and subjects from paths: '{subject}/{label}_{take}.csv'.", "P")
    ] = None
    column: Annotated[
        list[str] | None, define_option("Identify a column by its header or index: x=PosX, x=3.", "NAME=HEADER")
    ] = None
    fps: FrameRate = None
    resample: Annotated[float | None, define_option("Downsample recordings with a higher frame rate.", "HZ")] = None
    units: Annotated[str | None, define_option("The unit of the coordinates. Default: m.", "m|cm|mm|in|ft")] = None
    height: SensorHeight = None
    tilt: SensorTilt = None
    encoding: Annotated[str, define_option("Of text files without a byte-order mark, such as cp1252.", "NAME")] = (
        "utf-8"
    )
    reader: Annotated[str | None, define_option("Your own function from a path to its frames.", "MODULE:FUNCTION")] = (
        None
    )
    labels: Annotated[Path | None, define_option("A table of labels with start and end times in seconds.", "FILE")] = (
        None
    )
    pause: Annotated[
        float | None, define_option("The gap without points that ends a run. Default: 0.5.", "SECONDS")
    ] = None
    only: Annotated[list[str] | None, define_option("Use only these recordings: distance=1.2,2.4.", "FACTOR=V,...")] = (
        None
    )
    skip: Annotated[list[str] | None, define_option("Exclude these recordings: label=idle.", "FACTOR=V,...")] = None
    rename: Annotated[list[str] | None, define_option("Rename a label, or merge it with another.", "OLD=NEW")] = None

    def to_source(self) -> Source:
        from pipelines.data.source import Source

        return Source(
            path=self.data,
            pattern=self.pattern,
            columns=tuple(self.column or ()),
            fps=self.fps,
            units=self.units,
            height=self.height,
            tilt=self.tilt,
            resample=self.resample,
            encoding=self.encoding,
            reader=self.reader,
            labels=self.labels,
            pause=self.pause,
        )

    def to_selection(self) -> DataSelection:
        from studies.data_selection import DataSelection

        return DataSelection(
            self.to_source(),
            parse_factor_filter(self.only),
            parse_factor_filter(self.skip),
            parse_assignments(self.rename),
        )


@dataclass(frozen=True)
class SplitOptions:
    """How recordings are cut into samples, and samples are divided into folds."""

    samples: Annotated[str | None, define_option("Default: chosen from the data.", "windows|repetitions")] = None
    window: Annotated[
        int | None,
        define_option("Frames per window. Default: the tuned length, the dataset's own, or 2 s.", "N", min=1),
    ] = None
    stride: Stride = None
    split: Annotated[
        str | None,
        define_option("A factor such as subject, two joined by +, official, recording, time or shuffled.", "S"),
    ] = None
    test: Annotated[
        list[str] | None, define_option("Test on these recordings, and train on the rest.", "FACTOR=V,...")
    ] = None


@dataclass(frozen=True)
class WorkerOptions:
    """Where trials are run and stored."""

    storage: StorageUrl = None
    jobs: Annotated[
        int | None, define_option("Worker processes. Default: 1, but networks train in parallel.", "N", min=1, max=256)
    ] = None
    scheduler: Annotated[str | None, define_option("A Dask scheduler whose workers run the trials.", "ADDRESS")] = None


@dataclass(frozen=True)
class PipelineOptions:
    """Which pipeline is run, with which values."""

    stages: Combination = None
    config: ConfigChoice = None
    fixed: FixedValues = None


@dataclass(frozen=True)
class SearchOptions:
    """The fields of a `TuneRequest`. Each study's command has those that the study reads."""

    sampler: Annotated[str | None, define_option("Default: the study's own.", "tpe|gp|skopt|random|grid")] = None
    trials: Annotated[int | None, define_option("The total number. The same command resumes.", "N", min=1)] = None
    timeout: Annotated[float | None, define_option("Start no trial after this long.", "SECONDS", min=0.001)] = None
    objective: Annotated[str | None, define_option("One of the objectives above. Default: the study's own.", "O")] = (
        None
    )
    also: Annotated[Literal["points", "time"] | None, define_option("A second objective to minimize.")] = None
    ranges: Annotated[list[str] | None, define_option("Change a search range.", "NAME=LOW:HIGH", "--range")] = None
    fixed: FixedValues = None
    stages: Combination = None
    stress: Stresses = None
    features: Features = None
    model: Annotated[str | None, define_option("The model, such as probe or temporal.", "M")] = None
    size: ModelSize = None
    pruner: Annotated[
        str | None, define_option("Stops poor trials early. Default: the study's own.", "percentile|none")
    ] = None
    seed: Seed = 0

    def to_request(self, settings: Settings) -> TuneRequest:
        ranges = parse_assignments(self.ranges)
        fixed = merge_fixed_values(settings, self.fixed)
        return TuneRequest(
            sampler=self.sampler,
            trials=self.trials,
            timeout=self.timeout,
            objective=self.objective,
            also=self.also,
            stages=self.stages,
            stress=parse_list(self.stress),
            features=parse_list(self.features),
            ranges=dict(ranges),
            default_ranges=dict(settings.ranges),
            fixed={name: value for name, value in fixed.items() if name not in ranges},
            seed=self.seed,
            pruner=self.pruner,
            model=self.model,
            size=self.size,
        )


@dataclass(frozen=True)
class AblationOptions:
    """The fields of an `AblationRequest`."""

    models: Annotated[
        str | None,
        define_option(
            "all, paper, or of dgcnn, pointformer, pointnet2, pointmlp, probe, temporal, module:Class.", "M,..."
        ),
    ] = None
    stages: Annotated[
        str | None, define_option("The rows. Default: the paper's eight, and best after `tune all`.", "S,...")
    ] = None
    stress: Stresses = None
    by: Annotated[str | None, define_option("Also break the scores down by these factors.", "FACTOR,...")] = None
    config: ConfigChoice = None
    fixed: FixedValues = None
    retune: Annotated[bool, define_option("Tune each combination separately.", None, "--retune")] = False
    trials: Annotated[int | None, define_option("For each study of --retune.", "N", min=1)] = None
    folds: Annotated[
        str | None, define_option("all is one fold per subject. Default: every subject, in at most 5 folds.", "N|all")
    ] = None
    timeout: Annotated[
        float | None, define_option("After this long, print the table of the finished folds.", "SECONDS", min=0.001)
    ] = None
    seeds: Annotated[int, define_option("Training runs per cell.", "N", min=1, max=100)] = 1
    seed: Seed = 0
    size: ModelSize = None
    features: Features = None
    recipe: Annotated[str, define_option("The training schedule. Use long for a final model.", "quick|long")] = "quick"
    epochs: Annotated[int | None, define_option("Overrides the schedule's epoch count.", "N", min=1)] = None
    protocol: Annotated[
        Literal["honest", "paper"], define_option("paper repeats the paper's protocol, which leaks.")
    ] = "honest"

    def to_request(self, settings: Settings) -> AblationRequest:
        from studies.ablation.plan import AblationRequest

        # A top-level `trials` in millitune.toml is meant for `tune`, and is no error here.
        if self.trials and not self.retune and "trials" not in settings.defaults.get("ablate", {}):
            raise InputError(f"--trials {self.trials} sets the length of the studies of --retune: add that, or omit it")
        return AblationRequest(
            models=parse_list(self.models),
            stages=parse_list(self.stages),
            stress=parse_list(self.stress) or (),
            folds=self.folds,
            seeds=self.seeds,
            seed=self.seed,
            size=self.size,
            features=parse_list(self.features),
            recipe=self.recipe,
            epochs=self.epochs,
            config=self.config,
            fixed=merge_fixed_values(settings, self.fixed),
            retune=self.retune,
            trials=self.trials if self.retune else None,
            protocol=self.protocol,
            by=parse_list(self.by) or (),
            timeout=self.timeout,
        )


@dataclass(frozen=True)
class CellOptions:
    """Which cell of which stored ablation is used."""

    result: Annotated[
        Path | None, define_option("A stored ablation. Default: the latest, of --data if that is given.", "FILE")
    ] = None
    stages: Annotated[str | None, define_option("The cell's row. Default: the recommended one.", "S")] = None
    model: Annotated[str | None, define_option("The cell's model. Default: the recommended one.", "M")] = None


@dataclass(frozen=True)
class CalibrationOptions:
    """Recordings without any action, on which thresholds are set."""

    other: Annotated[Path | None, define_option("Recordings of movement that is none of the actions.", "PATH")] = None
    empty: Annotated[Path | None, define_option("Recordings of the empty room.", "PATH")] = None


def merge_fixed_values(settings: Settings, items: Items) -> ParameterValues:
    return {**settings.fixed, **parse_assignments(items)}


def merge_rule_values(settings: Settings, items: Items) -> ParameterValues:
    """Take only the event rules from the settings, since a trained model's stages cannot change."""
    rules = {name: value for name, value in settings.fixed.items() if name.startswith("events.")}
    return {**rules, **parse_assignments(items)}
