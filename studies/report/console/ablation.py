"""The output of `ablate`, `ablate --dry-run` and `millitune report`."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from studies.ablation.result import AblationResult
from studies.progress import format_duration
from studies.report import notes
from studies.report.console.elements import (
    add_columns,
    render_fields,
    render_line,
    render_table,
    render_unwrapped_line,
    render_warnings,
)
from studies.report.console.files import render_written_files
from studies.report.sections import AblationReport, StressSection, build_report
from studies.report.tables import (
    INTERVAL_HEADER,
    ReportTable,
    build_main_tables,
    build_published_table,
    build_recommendation_table,
    build_suspect_table,
    format_frame_ranges,
)
from studies.report.text import wrap_at_plus

if TYPE_CHECKING:
    from studies.ablation.preview import Preview

MAX_SUSPECT_ROWS = 5
MAX_PADDED_COLUMNS = 7
"""A table with more columns has no padding and wraps its row names, so that it fits 80 characters."""
COMPACT_NAME_WIDTH = 17


def render_ablation(result: AblationResult) -> RenderableType:
    report = build_report(result)
    headline = render_line(report.recommendation.sentences[0], "bold")
    parts: list[RenderableType] = [headline, "", render_fields(notes.describe_setup(result))]
    parts += render_warnings(result.warnings)
    for section in report.sections:
        parts += _render_section(section)
    if result.training.protocol == "paper":
        published_table = build_published_table()
        parts += ["", render_line(published_table.title), _render_report_table(published_table)]
    if result.suspect_labels:
        parts += _render_suspects(result)
    parts += ["", *map(render_line, notes.list_identical_row_notes(result))]
    parts.append(render_line(f"Leakage audit: {notes.describe_leakage(result)}"))
    parts += [render_line(problem, "red") for problem in notes.list_problems(result)]
    # The recommendation comes last, since the first line has usually scrolled out of view.
    parts += ["", _render_heading("Recommendation")]
    if report.recommendation.scores:
        table = build_recommendation_table(report.recommendation)
        parts += [render_line(table.title), _render_report_table(table), ""]
    return Group(*parts, *_render_recommendation(report))


def render_preview(preview: Preview) -> RenderableType:
    rows = [
        (cell.stages, cell.model, cell.stress, cell.fold, cell.seed, "finished" if cell.is_finished else "pending")
        for cell in preview.cells
    ]
    duration = format_duration(preview.estimated_seconds)
    studies = ""
    if preview.final_study_count:
        bound = "up to " if preview.missing_count else ""
        noun = "study" if preview.final_study_count == 1 else "studies"
        studies = f", and {bound}{preview.final_study_count} tuning {noun} on all the data"
    return Group(
        render_line(f"{preview.data}, {preview.split} split. Config: {preview.config_source}", "bold"),
        render_table(("stages", "model", "stress", "fold", "seed", "state"), rows),
        render_line(f"{preview.missing_count} of {len(rows)} cells to run{studies}, in about {duration}."),
    )


def render_report_files(result: AblationResult, paths: Sequence[Path]) -> RenderableType:
    """List what `write_report` returned, with the charts as one directory, and give the recommendation."""
    directory = paths[0].parent
    top_level_paths = dict.fromkeys(directory / path.relative_to(directory).parts[0] for path in paths)
    recommendation = _render_recommendation(build_report(result))
    return Group(render_written_files(result.data.name, top_level_paths), "", *recommendation)


def _render_recommendation(report: AblationReport) -> list[RenderableType]:
    """Render the headline in bold. The sentence with the config's path is not wrapped, so that it can be copied."""
    headline, *sentences = report.recommendation.sentences
    final_pipeline = report.result.final_pipeline
    parts: list[RenderableType] = [render_line(headline, "bold")]
    for has_path, group in groupby(sentences, lambda text: bool(final_pipeline and final_pipeline.config_path in text)):
        text = " ".join(group)
        if has_path:
            parts += [render_unwrapped_line(text), *map(render_line, notes.list_config_notes(report))]
        else:
            parts.append(render_line(text))
    return parts


def _render_section(section: StressSection) -> list[RenderableType]:
    parts: list[RenderableType] = ["", _render_heading(notes.format_stress_heading(section.scores.stress))]
    for table in build_main_tables(section):
        parts += [render_line(table.title), _render_report_table(table), ""]
    parts += [render_line(note, "dim") for note in notes.list_stress_notes(section) + notes.list_section_notes(section)]
    parts.append(render_line(section.verdict.text))
    return parts


def _render_suspects(result: AblationResult) -> list[RenderableType]:
    """Give each recording a line of its own, since a table's column would break its path."""
    parts: list[RenderableType] = ["", _render_heading(build_suspect_table(result, stop=MAX_SUSPECT_ROWS).title)]
    for suspect in result.suspect_labels[:MAX_SUSPECT_ROWS]:
        details = (
            f"{suspect.sample_count:,} of {suspect.tested_count:,} samples ({suspect.fraction:.0%}) labelled "
            f"{suspect.label} are predicted as {suspect.predicted}. Frames: {format_frame_ranges(suspect)}."
        )
        parts += [render_unwrapped_line(suspect.recording), Padding.indent(render_line(details), 2)]
    return parts


def _render_heading(text: str) -> Rule:
    return Rule(render_line(text, "bold"), align="left", style="dim")


def _render_report_table(report_table: ReportTable) -> Table:
    is_compact = len(report_table.header) > MAX_PADDED_COLUMNS
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0 if is_compact else 1, 0, 0))
    add_columns(table, report_table.header)
    for column, title in zip(table.columns, report_table.header, strict=True):
        column.no_wrap = title == INTERVAL_HEADER
    for name, *cells in report_table.rows:
        name_lines = wrap_at_plus(name.text, COMPACT_NAME_WIDTH) if is_compact else [name.text]
        values = (render_line(cell.text, "bold" if cell.is_bold else "") for cell in cells)
        table.add_row(Text("\n").join(map(render_line, name_lines)), *values)
    return table
