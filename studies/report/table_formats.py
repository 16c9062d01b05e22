"""An ablation's tables as CSV, Markdown and LaTeX. Each format escapes text that would be markup or a formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from math import isnan

from pipelines.core.errors import escape_spreadsheet_text, sanitize_text
from studies.ablation.result import FinalPipeline, SuspectLabel
from studies.ablation.statistics.intervals import Estimate
from studies.ablation.statistics.recommendation import get_final_pipeline
from studies.report import notes
from studies.report.markdown import escape_markdown, join_table_rows
from studies.report.sections import AblationReport
from studies.report.tables import (
    ReportTable,
    TableCell,
    build_main_tables,
    build_recommendation_table,
    build_suspect_table,
)

type CsvValue = str | float | Decimal | None

ACCURACY_COLUMNS = ("accuracy", "accuracy_low", "accuracy_high")
BALANCED_COLUMNS = ("balanced_accuracy", "balanced_accuracy_low", "balanced_accuracy_high")
SCORE_COLUMNS = (
    *("data", "split", "stress", "stages", "model", "ms_per_window", "points_kept", "empty_windows"),
    *ACCURACY_COLUMNS,
    *("difference", "difference_low", "difference_high", "macro_f1", "complete", "cautions"),
    *BALANCED_COLUMNS,
    *("metric", "recommended"),
)
CLASS_COLUMNS = ("stress", "stages", "model", "class", "samples", "precision", "recall")
FACTOR_COLUMNS = ("stress", "factor", "value", "stages", "model", "samples", *ACCURACY_COLUMNS, *BALANCED_COLUMNS)
SUSPECT_COLUMNS = ("recording", "label", "predicted", "samples", "tested_samples", "fraction", "confidence", "frames")
MAX_MARKDOWN_SUSPECTS = 10
LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        # After a line break, LaTeX parses a bracket or an asterisk as its argument.
        **{character: "{" + character + "}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def render_table_files(report: AblationReport) -> dict[str, str]:
    """Return the text of each file, by name. Scores in the CSV files are fractions from 0 to 1."""
    files = {
        "table.csv": _format_csv(SCORE_COLUMNS, _iterate_score_rows(report)),
        "table.md": _render_markdown(report),
        "table.tex": _render_latex(report),
        "classes.csv": _format_csv(CLASS_COLUMNS, _iterate_class_rows(report)),
    }
    if report.result.breakdown_factors:
        files["factors.csv"] = _format_csv(FACTOR_COLUMNS, _iterate_factor_rows(report))
    if report.result.suspect_labels:
        files["suspects.csv"] = _format_csv(SUSPECT_COLUMNS, map(_build_suspect_row, report.result.suspect_labels))
    if final_pipeline := get_final_pipeline(report.result, report.recommendation.stages):
        files["pipeline.csv"] = _format_csv(("name", "value"), _iterate_pipeline_rows(final_pipeline))
    return files


def _iterate_score_rows(report: AblationReport) -> Iterator[list[CsvValue]]:
    result = report.result
    for section in report.sections:
        scores = section.scores
        for stages, model in scores.entries:
            row = scores.rows[stages]
            yield [
                *(notes.format_data_name(result), result.split.kind, scores.stress, stages, model),
                *(row.ms_per_window, row.points_kept, row.empty_windows),
                *_unpack_estimate(scores.estimate_accuracy(stages, model)),
                *_unpack_estimate(scores.estimate_difference(stages, model)),
                scores.compute_macro_f1(stages, model),
                (stages, model) not in scores.incomplete,
                " ".join(result.warnings),
                *_unpack_estimate(scores.estimate_balanced_accuracy(stages, model)),
                scores.metric.replace(" ", "_"),
                (stages, model) == (report.recommendation.stages, report.recommendation.model),
            ]


def _iterate_class_rows(report: AblationReport) -> Iterator[list[CsvValue]]:
    classes = report.result.data.classes
    for section in report.sections:
        for stages, model in section.scores.entries:
            confusion = section.compute_confusion(stages, model)
            for record in zip(
                classes, confusion.counts.sum(axis=1), confusion.precision, confusion.recall, strict=True
            ):
                yield [section.scores.stress, stages, model, *record]


def _iterate_factor_rows(report: AblationReport) -> Iterator[list[CsvValue]]:
    for section in report.sections:
        for factor, tables_by_value in section.factor_scores.items():
            for value, scores in tables_by_value.items():
                sample_count = float(scores.units.sample_counts.sum())
                for stages, model in scores.entries:
                    accuracy = _unpack_estimate(scores.estimate_accuracy(stages, model))
                    balanced_accuracy = _unpack_estimate(scores.estimate_balanced_accuracy(stages, model))
                    yield [scores.stress, factor, value, stages, model, sample_count, *accuracy, *balanced_accuracy]


def _build_suspect_row(suspect: SuspectLabel) -> list[CsvValue]:
    frames = ", ".join(f"{first_frame} to {last_frame}" for first_frame, last_frame in suspect.frame_ranges)
    return [
        *(suspect.recording, suspect.label, suspect.predicted),
        *(suspect.sample_count, suspect.tested_count, suspect.fraction, suspect.confidence, frames),
    ]


def _iterate_pipeline_rows(final_pipeline: FinalPipeline) -> Iterator[list[CsvValue]]:
    """Yield the stages and values to use. Floats are not rounded, and learned arrays are only in the config file."""
    yield ["row", final_pipeline.stages]
    yield ["stages", final_pipeline.combination]
    yield ["window", final_pipeline.window]
    yield ["stride", final_pipeline.stride]
    yield ["config", final_pipeline.config_path]
    for values in (final_pipeline.values, *final_pipeline.settings.values()):
        for name, value in values.items():
            if isinstance(value, float):
                yield [name, Decimal(str(value))]
            elif not isinstance(value, list):
                yield [name, value]


def _unpack_estimate(estimate: Estimate | None) -> tuple[float | None, float | None, float | None]:
    return (estimate.mean, estimate.low, estimate.high) if estimate else (None, None, None)


def _format_csv(header: Sequence[str], rows: Iterable[Sequence[CsvValue]]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(_format_csv_value, row) for row in rows)
    return buffer.getvalue()


def _format_csv_value(value: CsvValue) -> CsvValue:
    if isinstance(value, str):
        return escape_spreadsheet_text(value)
    if isinstance(value, float):
        return None if isnan(value) else round(value, 6)
    return value


def _render_markdown(report: AblationReport) -> str:
    result = report.result
    blocks = [escape_markdown(" ".join([report.recommendation.text, *notes.list_config_notes(report)]))]
    if report.recommendation.scores:
        blocks += _render_titled_table(build_recommendation_table(report.recommendation))
    for section in report.sections:
        blocks.append(f"## {escape_markdown(notes.format_stress_heading(section.scores.stress))}")
        blocks.append(escape_markdown(notes.format_caption(section)))
        for table in build_main_tables(section):
            blocks += _render_titled_table(table)
        blocks.append(escape_markdown(" ".join(notes.list_section_notes(section))))
        blocks.append(escape_markdown(section.verdict.text))
    if result.suspect_labels:
        blocks += _render_titled_table(build_suspect_table(result, stop=MAX_MARKDOWN_SUSPECTS))
    sentences = [*notes.list_identical_row_notes(result), notes.describe_leakage(result), *notes.list_problems(result)]
    blocks += map(escape_markdown, sentences)
    return "\n\n".join(blocks) + "\n"


def _render_titled_table(table: ReportTable) -> list[str]:
    return [f"{escape_markdown(table.title)}:", _render_markdown_table(table)]


def _render_markdown_table(table: ReportTable) -> str:
    def render_cell(cell: TableCell) -> str:
        text = escape_markdown(cell.text)
        return f"**{text}**" if cell.is_bold else text

    header = [escape_markdown(name) for name in table.header]
    alignments = [":--"] + ["--:"] * (len(header) - 1)
    return join_table_rows([header, alignments, *([render_cell(cell) for cell in row] for row in table.rows)])


def _render_latex(report: AblationReport) -> str:
    blocks = [r"% Needs \usepackage{booktabs,graphicx}"]
    for section in report.sections:
        context = " ".join([notes.format_caption(section), *notes.list_score_notes(section.scores)])
        blocks += [_render_latex_table(table, f"{table.title}. {context}") for table in build_main_tables(section)]
    if report.recommendation.scores:
        table = build_recommendation_table(report.recommendation)
        blocks.append(_render_latex_table(table, f"{table.title}. {report.recommendation.text}"))
    return "\n\n".join(blocks) + "\n"


def _render_latex_table(table: ReportTable, caption: str) -> str:
    lines = [
        r"\begin{table}",
        r"  \centering\small",
        rf"  \caption{{{_escape_latex(caption)}}}",
        r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"  \begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"    \toprule",
        _render_latex_row([TableCell(name) for name in table.header]),
        r"    \midrule",
        *map(_render_latex_row, table.rows),
        r"    \bottomrule",
        r"  \end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _render_latex_row(cells: Sequence[TableCell]) -> str:
    texts = []
    for cell in cells:
        # A hyphen before a number becomes a minus sign.
        text = re.sub(r"(?<!\S)-(?=\d)", "$-$", _escape_latex(cell.text))
        texts.append(rf"\textbf{{{text}}}" if cell.is_bold else text)
    return rf"    {' & '.join(texts)} \\"


def _escape_latex(text: str) -> str:
    return sanitize_text(text).translate(LATEX_ESCAPES).replace("--", "-{}-")
