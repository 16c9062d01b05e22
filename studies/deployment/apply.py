"""`millitune apply`: clean recordings with a config, and write the kept points."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from pipelines.core.types import ParameterValues
from pipelines.inference.documents import JsonDocument, to_document
from pipelines.inference.point_writer import write_kept_points
from studies.tuning.resolved_config import ResolvedConfig
from studies.workspace import Workspace


@dataclass(frozen=True)
class ApplyRequest:
    output_path: Path | None = None
    """A .parquet, .csv or .npz file. By default a Parquet file in the output directory."""
    stages: str | None = None
    config: str | Path | None = None
    """`tuned`, `paper` or a file."""
    fixed: ParameterValues = field(default_factory=dict)


class ApplyResult(msgspec.Struct, frozen=True, kw_only=True):
    dataset_name: str = msgspec.field(name="data")
    is_simulated: bool = msgspec.field(name="simulated")
    stages: str
    window_count: int = msgspec.field(name="windows")
    kept_fraction: float = msgspec.field(name="points_kept")
    path: str
    config_source: str
    """Where the parameter values come from, in words."""

    def to_document(self) -> JsonDocument:
        return to_document(self)


def apply(workspace: Workspace, request: ApplyRequest | None = None) -> ApplyResult:
    """Fit the requested pipeline on all data, and write the points that it keeps."""
    request = request or ApplyRequest()
    resolved = ResolvedConfig.resolve(workspace, request.config)
    pipeline, config_source = resolved.fit_pipeline(request.stages, request.fixed)
    output_path = request.output_path or workspace.out / "cleaned" / f"{workspace.slug}.parquet"
    written = write_kept_points(resolved.workspace.samples, pipeline, output_path, workspace.out, workspace.path)
    return ApplyResult(
        dataset_name=workspace.dataset.name,
        is_simulated=workspace.dataset.simulated,
        stages=str(pipeline.stages),
        window_count=written.window_count,
        kept_fraction=written.kept_fraction,
        path=str(output_path),
        config_source=config_source,
    )
