"""Excel workbooks. Every sheet that contains a point cloud is a recording."""

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from python_calamine import CalamineWorkbook

from pipelines.data.recording import NotARecordingError, Recording, translate_decoder_errors, validate_file_size
from pipelines.data.source import Source
from pipelines.io.readers.tabular.cells import TEXT_DTYPE
from pipelines.io.readers.tabular.header import find_header
from pipelines.io.readers.tabular.table import build_recordings_from_table


def read_recordings(path: Path, source: Source) -> list[Recording]:
    with translate_decoder_errors("an Excel workbook"):
        with zipfile.ZipFile(path) as archive:
            validate_file_size(sum(member.file_size for member in archive.infolist()))
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python()
                for name in workbook.sheet_names
            }
    recordings: list[Recording] = []
    errors_by_sheet: dict[str, NotARecordingError] = {}
    for name, rows in sheets.items():
        try:
            sheet_recordings = _parse_sheet([[str(cell) for cell in row] for row in rows], source)
        except NotARecordingError as error:
            if rows:
                errors_by_sheet[name] = error
            continue
        recordings += [
            replace(recording, name=f"{name}/{recording.name}".rstrip("/")) for recording in sheet_recordings
        ]
    if not recordings:
        raise next(iter(errors_by_sheet.values()), NotARecordingError("is empty: record or copy it again"))
    skipped_sheets = [f"the sheet {name!r}, which is not a point cloud" for name in errors_by_sheet]
    recordings[0] = replace(recordings[0], skipped=(*recordings[0].skipped, *skipped_sheets))
    return recordings


def _parse_sheet(rows: list[list[str]], source: Source) -> list[Recording]:
    header = find_header(rows, source.columns)
    data_rows = rows[header.first_data_row :]
    block = {index: np.array([row[index] for row in data_rows], TEXT_DTYPE) for index in range(len(header.names))}
    return build_recordings_from_table(header.names, [block], header.mapping)
