"""The entry point of `millitune plot`."""

from pathlib import Path

from pipelines.core.types import ParameterValues
from studies.report.figures.sample import write_sample_figures
from studies.sample_trace import trace_sample
from studies.tuning.resolved_config import ResolvedConfig
from studies.workspace import Workspace


def plot_sample(
    workspace: Workspace, index: int | None, stages: str | None, config: str | None, fixed: ParameterValues
) -> list[Path]:
    """Draw each step of the pipeline for sample `index`, by default the middle one, and return the files."""
    resolved_config = ResolvedConfig.resolve(workspace, config)
    samples = resolved_config.workspace.samples
    pipeline, _ = resolved_config.fit_pipeline(stages, fixed)
    if index is None:
        index = len(samples) // 2
    directory = workspace.out / "plots" / f"{workspace.slug}-window{index}"
    return write_sample_figures(trace_sample(samples, index, pipeline), directory)
