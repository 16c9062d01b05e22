import subprocess
import sys

import onnx


def test_export_prints_nothing_and_stores_no_source_paths(tmp_path):
    """Runs in a new process, because imports and loggers emit some messages only once."""
    script = """
import pathlib, sys
from pipelines.classifiers import ModelSpec, create_classifier
pathlib.Path(sys.argv[1]).write_bytes(create_classifier(ModelSpec("dgcnn", 3)).as_onnx())
"""
    path = tmp_path / "model.onnx"
    process = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")
    onnx.checker.check_model(path, full_check=True)
    for text in (b'.py"', b"site-packages", b"stack_trace", b"pipelines"):
        assert text not in path.read_bytes()
