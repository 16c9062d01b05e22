"""What Windows, macOS and locked-down machines do differently, as far as Linux can emulate it."""

import subprocess
import sys
from pathlib import Path

import pytest

from pipelines.core import files
from pipelines.core.errors import InputError
from studies.report.figures.fonts import escape_missing_glyphs
from tests.commands import CLIPS, get_json, get_output, write_clips


@pytest.mark.parametrize(("failure_count", "expected_text"), [(3, "new"), (999, "old")])
def test_replacing_a_locked_file_is_retried_and_then_reported(tmp_path, monkeypatch, failure_count, expected_text):
    path = tmp_path / "table.csv"
    original_replace = Path.replace
    attempts = iter(range(999))
    path.write_text("old")

    def replace_unless_locked(source, target):
        if next(attempts) < failure_count:
            raise PermissionError(13, "Access is denied")
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    monkeypatch.setattr(files, "REPLACE_TIMEOUT_SECONDS", 0)
    if expected_text == "old":
        with pytest.raises(InputError, match=r"table\.csv: .* open in another program"):
            files.write_text(path, "new")
    else:
        files.write_text(path, "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == [expected_text]


def test_legacy_code_page_gets_escapes_and_system_files_are_ignored(tmp_path, monkeypatch):
    write_clips(tmp_path)
    for path in tmp_path.glob("clips/*/wave_*.csv"):
        path.rename(path.with_name(path.name.replace("wave", "挥手")))
    for name in (".DS_Store", "._jump_0.csv", "Thumbs.db", "desktop.ini"):
        (tmp_path / "clips" / "s1" / name).write_bytes(b"\0\5\26\7")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert r"\u6325\u624b" in get_output(f"millitune inspect {CLIPS}", tmp_path, "cp1252")
    assert get_json(f"millitune inspect {CLIPS}", tmp_path)["recordings"] == 36
    assert escape_missing_glyphs("é挥") == r"é\u6325"


def test_kernels_run_without_a_writable_cache():
    # Numba has nowhere to cache a function that is in no file.
    script = "from pipelines.core.kernels import kernel; print(kernel(lambda x: 2 * x)(21))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "42\n"
