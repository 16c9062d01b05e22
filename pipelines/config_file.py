"""The config file format: its TOML schema, its serializer and its migrations.

The top-level parameter tables hold the values that every combination of stages shares. `best` names one combination
with its own values, since values that suit one combination can ruin another. `recipe` records what the user requested,
and `tuned` what was found and on which data. The pipeline reads neither of those two.

Format 2 separated `kalman.radius` from `gate.distance`, and the steps from their results. Format 3 changed the digest
of a step's inputs. Format 4 added subjects and content digests to the provenance, and the window as a step.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import tomli_w

from pipelines.combinations import FULL, Stages
from pipelines.config import PipelineConfig
from pipelines.core.errors import InputError
from pipelines.core.files import flatten_dict, read_toml, write_text
from pipelines.core.types import ParameterValues
from pipelines.data.windows import WINDOWS
from pipelines.pipeline import Pipeline
from pipelines.provenance import Provenance
from pipelines.stages.registry import require_allowed_stages

CONFIG_FORMAT = 4

type TableName = Literal["shared", "best"]
SHARED: TableName = "shared"
BEST: TableName = "best"

type StoredValues = dict[str, Any]
"""Parameter values by dotted name. Each parameter validates its own type, so the schema leaves that open."""


class StoredRequest(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A `TuneRequest` as plain values. An absent key stays absent, since it enters the digest of a step's inputs."""

    sampler: str | None = None
    trials: int | None = None
    objective: str | None = None
    also: Literal["points", "time"] | None = None
    stages: str | None = None
    stress: tuple[str, ...] | None = None
    features: tuple[str, ...] | None = None
    ranges: dict[str, str] | None = None
    """`LOW:HIGH` by parameter name."""
    default_ranges: dict[str, str] | None = None
    fixed: StoredValues | None = None
    seed: int | None = None
    pruner: str | None = None
    model: str | None = None
    size: str | None = None


class PlanStep(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A study that every fold repeats on its own training set."""

    study: str
    request: StoredRequest
    command: str = ""
    stride: int | None = None
    overrides: StoredValues = msgspec.field(default_factory=dict, name="by_hand")
    """The values that the user had edited when the study was requested. It does not search them."""
    window: int | None = None
    """Only for the window study: the `window` option that it was requested with."""

    @property
    def name(self) -> str:
        """Unique within a plan, which has one step for each study and one for each tuned model."""
        return f"{self.study} {self.request.model}" if self.request.model else self.study


class StepResult(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a step found on one fold."""

    step_name: str = msgspec.field(name="study")
    study_name: str = msgspec.field(name="name")
    """In the database. Empty if the step had nothing to tune."""
    stages: str
    values: StoredValues
    input_digest: str = msgspec.field(default="", name="inputs")
    seconds: float = 0.0
    window: int | None = None
    """Only for the window study: the chosen length in frames."""


class RecipeTable(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the user requested."""

    override_names: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict, name="by_hand")
    """By table, the parameters that the user has edited."""
    steps: tuple[PlanStep, ...] = ()
    other: str | None = None
    """Only for the events study: the path of recordings with movement that is no action."""
    empty: str | None = None
    """Only for the events study: the path of recordings of the empty room."""


class _TunedTable(Provenance, frozen=True):
    step_results: tuple[StepResult, ...] = msgspec.field(default=(), name="found")


class _ConfigDocument(msgspec.Struct, omit_defaults=True):
    """The reserved keys of a file. Every other key is a table of shared parameters."""

    format: int | None = None
    stages: str | None = None
    window: int | None = None
    samples: str | None = None
    best: dict[str, Any] = {}
    recipe: RecipeTable | None = None
    tuned: _TunedTable | None = None


class _Format1Step(msgspec.Struct):
    study: str
    name: str
    command: str
    stages: str
    request: StoredRequest
    values: StoredValues
    stale: bool = False


@dataclass(frozen=True)
class ConfigFile:
    """The contents of a config file."""

    config: PipelineConfig = field(default_factory=PipelineConfig.paper)
    """The shared values."""
    stages: Stages | None = None
    """The combination that `best` stands for."""
    window: int | None = None
    """The window length, in frames, for which the values were chosen."""
    provenance: Provenance | None = None
    best: PipelineConfig | None = None
    """The values of `best`. If None, it uses the shared values."""
    recipe: RecipeTable = field(default_factory=RecipeTable)
    samples: str | None = None
    """The sample kind for which the values were chosen."""
    step_results: tuple[StepResult, ...] = ()
    listed_names: Mapping[TableName, tuple[str, ...]] = field(default_factory=dict, compare=False)
    """By table, the parameters that have a line in the file."""

    @classmethod
    def read(cls, path: Path, trust_working_directory: bool = True) -> Self:
        """Read a file of any format. A parameter that it omits has the paper's value."""
        table = read_toml(path)
        try:
            document, values_by_table = _decode_document(table)
            names = [str(document.stages), *values_by_table[SHARED], *values_by_table[BEST]]
            require_allowed_stages(names, trust_working_directory)
            tuned = document.tuned or _TunedTable()
            provenance = msgspec.convert(msgspec.to_builtins(tuned), Provenance)
            return cls(
                config=PipelineConfig.paper().with_values(values_by_table[SHARED]),
                stages=None if document.stages is None else Stages.parse(document.stages),
                window=document.window,
                provenance=None if provenance == Provenance() else provenance,
                best=PipelineConfig.paper().with_values(values_by_table[BEST]) if document.best else None,
                recipe=document.recipe or RecipeTable(),
                samples=document.samples,
                step_results=tuned.step_results,
                listed_names={name: tuple(values) for name, values in values_by_table.items()},
            )
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except msgspec.ValidationError as error:
            cause = str(error).replace("`", "'")  # Backticks are reserved for settings.
            raise InputError(f"{path} is not a valid config ({cause}): fix that entry, or delete the file") from None

    def write(self, path: Path, comment: str = "") -> None:
        provenance = msgspec.structs.asdict(self.provenance or Provenance())
        document = _ConfigDocument(
            format=CONFIG_FORMAT,
            stages=None if self.stages is None else str(self.stages),
            window=self.window,
            samples=self.samples,
            best=_group_by_prefix(self.best) if self.best else {},
            recipe=self.recipe,
            tuned=_TunedTable(**provenance, step_results=self.step_results),
        )
        # TOML puts scalars before tables, so the shared tables directly follow the header.
        table = _group_by_prefix(self.config) | msgspec.to_builtins(document)
        text = tomli_w.dumps({key: value for key, value in table.items() if value})
        write_text(path, f"# {comment}\n{text}" if comment else text)

    def with_samples(self, kind: str, window: int) -> Self:
        return replace(self, samples=kind, window=window if kind == WINDOWS else None)

    def get_table(self, table: TableName) -> PipelineConfig:
        if table == SHARED:
            return self.config
        return self.best or PipelineConfig.paper()

    def with_values(self, table: TableName, values: Mapping[str, object], stages: Stages | None = None) -> Self:
        """Return a copy with `values` in `table`. Only `best` records `stages`, the combination that they are for."""
        config = self.get_table(table).with_values(values)
        if table == SHARED:
            return replace(self, config=config)
        return replace(self, best=config, stages=stages or self.stages)

    def create_pipeline(self, row: str | None = None, overrides: Mapping[str, object] | None = None) -> Pipeline:
        """Create the pipeline of a row such as `ds+hg` or `best`. By default, that of `default_row`."""
        row = row or self.default_row
        if get_table_name(row) == SHARED:
            return Pipeline(Stages.parse(row), self.config.with_values(overrides or {}))
        if self.stages is None:
            raise InputError("best is the combination that `tune all` chose: run `tune all` first")
        return Pipeline(self.stages, (self.best or self.config).with_values(overrides or {}))

    @property
    def dedicated_rows(self) -> list[str]:
        """The rows that have a table of their own."""
        return [BEST] if self.stages else []

    @property
    def default_row(self) -> str:
        """`best` if there is one, or else the paper's full pipeline."""
        return BEST if self.stages else str(FULL)


def get_table_name(row: str) -> TableName:
    """Return the table from which a row takes its values."""
    return BEST if row.strip().lower() == BEST else SHARED


def normalize_row_name(text: str) -> str:
    """Return the canonical spelling of a combination, or of `best`."""
    return BEST if get_table_name(text) == BEST else str(Stages.parse(text))


def migrate_values_from_format_1(values: ParameterValues) -> ParameterValues:
    """Copy `gate.distance` to `kalman.radius`, for which it also stood in format 1."""
    if "gate.distance" not in values:
        return dict(values)
    return values | {"kalman.radius": values["gate.distance"]}


def _decode_document(table: dict[str, Any]) -> tuple[_ConfigDocument, dict[TableName, ParameterValues]]:
    """Validate and migrate a parsed file. Return its reserved entries, and its parameter values by table."""
    version = table.get("format")
    if version not in (None, *range(1, CONFIG_FORMAT + 1)):
        raise InputError(f"its format is {version} and this release reads up to {CONFIG_FORMAT}: upgrade millitune")
    document = msgspec.convert(table, _ConfigDocument)
    if document.window is not None and document.window < 1:
        raise InputError(f"window must be 1 or more, not {document.window}")
    shared_tables = {key: value for key, value in table.items() if key not in _ConfigDocument.__struct_fields__}
    values_by_table: dict[TableName, Any] = {SHARED: flatten_dict(shared_tables), BEST: flatten_dict(document.best)}
    if version == 1:
        values_by_table = {name: migrate_values_from_format_1(values) for name, values in values_by_table.items()}
    if document.tuned and "steps" in table["tuned"]:
        _migrate_steps_from_format_1(document, msgspec.convert(table["tuned"]["steps"], list[_Format1Step]))
    if version == 2:
        _migrate_results_from_format_2(document)
    return document, values_by_table


def _migrate_steps_from_format_1(document: _ConfigDocument, stored_steps: list[_Format1Step]) -> None:
    """Split the one list of format 1 into steps and results, and drop the entries that it marked as stale."""
    current_steps = [step for step in stored_steps if not step.stale]
    steps = tuple(PlanStep(step.study, step.request, step.command) for step in current_steps)
    results = tuple(
        StepResult(step.study, step.name, step.stages, migrate_values_from_format_1(step.values))
        for step in current_steps
    )
    document.recipe = RecipeTable(steps=steps)
    document.tuned = msgspec.structs.replace(document.tuned or _TunedTable(), step_results=results)


def _migrate_results_from_format_2(document: _ConfigDocument) -> None:
    """Drop the input digests of format 2. They covered every default, so any new parameter invalidated them."""
    if document.tuned:
        results = tuple(msgspec.structs.replace(result, input_digest="") for result in document.tuned.step_results)
        document.tuned = msgspec.structs.replace(document.tuned, step_results=results)


def _group_by_prefix(config: PipelineConfig) -> dict[str, ParameterValues]:
    tables: dict[str, ParameterValues] = {}
    for name, value in config.get_values().items():
        prefix, _, local_name = name.rpartition(".")
        tables.setdefault(prefix, {})[local_name] = value
    return tables
