"""The stages and values to use for one row of an ablation, from tuning with every sample as the training set.

They are computed after the last cell, and no fold reads them, so they cannot influence a score.
"""

from dataclasses import dataclass

import msgspec

from pipelines.combinations import RAW
from pipelines.config import PipelineConfig, get_prefix
from pipelines.config_file import ConfigFile
from pipelines.core.files import compute_digest
from pipelines.core.types import ParameterValues
from pipelines.data.windows import Samples
from pipelines.pipeline import Pipeline
from pipelines.provenance import Provenance
from studies.ablation.plan import AblationPlan
from studies.ablation.result import AblationResult, FinalPipeline
from studies.ablation.statistics.selection import select_cell
from studies.partition import ALL_DATA
from studies.tuning.resolved_config import FoldConfig
from studies.tuning.result import StudyCallback

CONFIG_COMMENT = "The recommended stages and values. `ablate` regenerates this file, so edit a copy."


@dataclass(frozen=True)
class FinalTuning:
    """The tuning of one row and model on all the data."""

    plan: AblationPlan
    row_name: str
    model: str

    @classmethod
    def from_result(cls, plan: AblationPlan, result: AblationResult) -> FinalTuning | None:
        """Return that of the recommended cell. None if a fold is unfinished, or if no row but raw input helps."""
        if len(result.folds) < len(plan.fold_ids):
            return None
        choice = select_cell(result)
        if choice is None or not choice.beats_chance or choice.stages == str(RAW):
            return None
        return cls(plan, choice.stages, choice.model)

    @property
    def is_retuned(self) -> bool:
        """Whether the row has a study of its own, which is no step of the tuning plan."""
        stages = self.plan.config.file.create_pipeline(self.row_name).stages
        return self.plan.is_retuned(self.row_name) and self.plan.has_searchable_values(stages)

    def list_missing_step_seconds(self) -> list[float]:
        """Return the first fold's duration of each step of the plan, or an empty list if none has to run."""
        config = self.plan.config
        if not self._reads_plan or config.find_cached_fold(ALL_DATA, [self.model]):
            return []
        return config.list_step_seconds([self.model])

    def is_finished(self, stored_result: AblationResult | None) -> bool:
        """Return whether `run` needs no new trial. The study of `retune` is complete if the stored result used it."""
        if self.list_missing_step_seconds():
            return False
        stored = stored_result.final_pipeline if stored_result else None
        return not self.is_retuned or (stored is not None and stored.stages == self.row_name)

    def run(self, on_study: StudyCallback | None = None) -> FinalPipeline:
        """Run the missing studies, fit the learned values, and write the config file."""
        plan = self.plan
        if self._reads_plan:
            config = plan.config.resolve_fold(ALL_DATA, [self.model], on_study)
        else:
            config = FoldConfig(plan.workspace, plan.config.file, [])
        pipeline = config.file.create_pipeline(self.row_name, plan.request.fixed)
        if plan.is_retuned(self.row_name):
            pipeline, _ = plan.retune(pipeline, config.workspace, ALL_DATA, on_study)

        is_tuned = self._reads_plan or self.is_retuned
        fold = config.workspace.partition.get_fold(ALL_DATA)
        provenance: Provenance | None = None
        if is_tuned or pipeline.needs_fit:
            provenance = msgspec.structs.replace(plan.config.build_provenance(fold), fold_key=None)
        elif plan.config.path:
            provenance = plan.config.file.provenance
        pipeline = pipeline.fitted(fold.training_set)
        shared_values = config.file.config.with_values(plan.request.fixed).get_values()
        settings = {name: value for name, value in shared_values.items() if get_prefix(name) == self.model}
        return FinalPipeline(
            stages=self.row_name,
            combination=str(pipeline.stages),
            values=pipeline.get_values(),
            is_tuned=is_tuned,
            window=fold.samples.window,
            stride=fold.samples.stride,
            config_path=self._write_config(pipeline, settings, fold.samples, provenance),
            settings={self.model: settings},
            provenance=provenance,
        )

    @property
    def _reads_plan(self) -> bool:
        return self.plan.config.is_tuned(self.row_name, self.model, self.plan.request.fixed)

    def _write_config(
        self, pipeline: Pipeline, settings: ParameterValues, samples: Samples, provenance: Provenance | None
    ) -> str:
        """Write a file whose `best` is the pipeline. Its name has a digest, so no other result's file is replaced."""
        workspace = self.plan.workspace
        config = PipelineConfig.paper().with_values(pipeline.get_values() | settings)
        file = ConfigFile(config, pipeline.stages, provenance=provenance).with_samples(samples.kind, samples.window)
        digest = compute_digest([pipeline.fingerprint, settings, samples.slug, msgspec.to_builtins(provenance)])
        path = workspace.out / "configs" / f"{workspace.slug}-final-{digest[:8]}.toml"
        file.write(path, CONFIG_COMMENT)
        return str(path)
