import subprocess
import sys

import pytest

from pipelines.core.errors import InputError
from pipelines.core.plugins import import_object, is_in_working_directory

PLUGIN_FILES = {
    "mine.py": "import numpy\nfrom kit import layers\n\ndef near():\n    import late\n",
    "kit/__init__.py": "",
    "kit/layers.py": "from .deep.width import WIDTH\n",
    "kit/deep/width.py": "WIDTH = 1\n",
    "late.py": "",
    "unrelated.py": "",
}
DIGEST_SCRIPT = "from pipelines.core.plugins import *; print(compute_code_digest(import_object('mine:near')))"


def compute_digest_in_subprocess(directory):
    return subprocess.check_output([sys.executable, "-c", DIGEST_SCRIPT], cwd=directory)


def test_code_digest_changes_only_with_imported_files(tmp_path):
    for name, text in PLUGIN_FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    previous_digest = compute_digest_in_subprocess(tmp_path)
    for name, text in PLUGIN_FILES.items():
        (tmp_path / name).write_text(f"{text}EDITED = True\n")
        digest = compute_digest_in_subprocess(tmp_path)
        assert (digest == previous_digest) == (name == "unrelated.py"), name
        previous_digest = digest


def test_only_local_modules_are_in_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_stages.py").touch()
    (tmp_path / "numpy").mkdir()
    assert is_in_working_directory("my_stages:near")
    assert not any(map(is_in_working_directory, ["builtins:exec", "numpy:load", "absent:near", ":near", "..:near"]))


def test_import_error_gives_cause():
    with pytest.raises(InputError, match="No module named 'absent'"):
        import_object("absent:near")
