import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_wheel_runs_the_main_workflow_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    site = tmp_path / "site"
    working_directory = tmp_path / "work"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__"))
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    wheel = next(source.glob("dist/*.whl"))
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel], check=True
    )
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} - {"__pycache__"} == {
        "bin",
        "cli.py",
        "millitune.py",
        "pipelines",
        "studies",
        "tuner",
    }
    modules = {path.relative_to(source) for path in source.glob("[pst]*/**/*.py") if "tests" not in path.parts}
    assert all((site / module).exists() for module in modules)
    assert (site / "pipelines" / "py.typed").exists()

    working_directory.mkdir()
    options = {"cwd": working_directory, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    subprocess.run([sys.executable, "-c", f"import tuner; assert tuner.__file__.startswith({str(site)!r})"], **options)
    for line in ("tune dbscan --trials 2", "ablate --models probe --stages none,ds", "millitune report"):
        program, *arguments = line.split()
        subprocess.run([site / "bin" / program, *arguments], **options)
    assert "simulated" in next(working_directory.glob("runs/reports/*/report.html")).read_text()


def test_small_install_is_the_same_distribution_with_fewer_dependencies():
    full, small = (tomllib.loads((path / "pyproject.toml").read_text())["project"] for path in (ROOT, ROOT / "runtime"))
    assert all(small[key] == full[key] for key in ("name", "requires-python", "scripts"))
    assert set(small["dependencies"]) < set(full["dependencies"])


def test_project_files_name_one_python_version():
    version = (ROOT / ".python-version").read_text().strip()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["project"]["requires-python"] == f"=={version}.*"
    assert project["tool"]["ruff"]["target-version"] == f"py{version.replace('.', '')}"
    assert project["tool"]["mypy"]["python_version"] == version
    assert f"Python {version}" in (ROOT / "README.md").read_text()


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
@pytest.mark.parametrize("interpreter", ["no-such-python", "true"])
def test_make_explains_a_missing_or_wrong_interpreter(tmp_path, interpreter):
    for name in ("Makefile", ".python-version", "pyproject.toml", "requirements.lock"):
        shutil.copy(ROOT / name, tmp_path)
    process = subprocess.run(["make", "demo", f"PYTHON={interpreter}"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode != 0
    assert "uv python install" in process.stderr
    assert not (tmp_path / ".venv").exists()
