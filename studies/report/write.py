"""The files of `millitune report`."""

from pathlib import Path

from pipelines.core.files import write_text
from studies.ablation.result import AblationResult
from studies.report.figures.ablation import list_charts
from studies.report.figures.charts import use_chart_style, write_chart
from studies.report.html.page import render_page
from studies.report.sections import build_report
from studies.report.table_formats import render_table_files


def write_report(
    result: AblationResult, directory: Path, stages: str | None = None, model: str | None = None
) -> list[Path]:
    """Write the web page, the table files and the charts, and return their paths in that order.

    `stages` and `model` choose the cell whose confusion matrix, model comparison and scores by factor are shown under
    every stress. The default is the recommended cell.
    """
    report = build_report(result, stages, model)
    chart_paths = []
    svg_documents = {}
    with use_chart_style():
        for chart_id, draw_chart in list_charts(report).items():
            pdf_path, svg_path = write_chart(draw_chart(), directory / "figures", chart_id.file_stem)
            chart_paths += [pdf_path, svg_path]
            svg_documents[chart_id] = svg_path.read_bytes()
    texts = {"report.html": render_page(report, svg_documents)} | render_table_files(report)
    for name, text in texts.items():
        # A file name that is not valid UTF-8 contains surrogates, which cannot be encoded.
        write_text(directory / name, text.encode(errors="replace").decode())
    return [*(directory / name for name in texts), *chart_paths]
