"""The report's web page: one file, with no script and no external resource."""

from collections.abc import Mapping
from math import isfinite

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pipelines.core.names import NO_STRESS
from studies.ablation.result import StudyHistory
from studies.ablation.statistics.formatting import format_percent
from studies.report import notes, tables
from studies.report.figures.ablation import ChartId, ChartKind
from studies.report.html.layout import MAX_UNBROKEN_CHARACTERS, split_table
from studies.report.html.svg import embed_svg
from studies.report.sections import AblationReport
from studies.report.text import PENALIZED_SCORE


def render_page(report: AblationReport, svg_documents: Mapping[ChartId, bytes]) -> str:
    """Return the page's HTML. `svg_documents` must contain every chart of `list_charts(report)`."""
    chart_numbers = {chart_id: number for number, chart_id in enumerate(svg_documents)}

    def embed_chart(label: str, kind: ChartKind, stress: str = NO_STRESS, subject: str = "") -> Markup:
        chart_id = ChartId(kind, stress, subject)
        return embed_svg(svg_documents[chart_id], label, id_prefix=f"chart{chart_numbers[chart_id]}-")

    environment = Environment(
        loader=PackageLoader("studies.report.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=format_percent, describe_history=_describe_history, value_name=notes.get_value_name
    )
    environment.tests.update(long=lambda text: len(text) > MAX_UNBROKEN_CHARACTERS)
    environment.globals.update(notes=notes, tables=tables, embed_chart=embed_chart, split_table=split_table)
    environment.globals.update(PENALIZED_SCORE=PENALIZED_SCORE)
    return environment.get_template("report.html.j2").render(report=report, result=report.result)


def _describe_history(history: StudyHistory) -> str:
    values = [value for value in history.values if isfinite(value)]
    best_value = max(values) if history.maximize else min(values)
    return f"Fold {history.fold}: from {values[0]:.4g} to {best_value:.4g}"
