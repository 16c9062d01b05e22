"""Structural rules that ruff, mypy and import-linter do not check."""

import ast
import doctest
import inspect
import re
import subprocess
import sys
from annotationlib import Format
from collections import Counter
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import grimp
import pytest

import millitune
from tests.commands import get_output

ROOT = Path(__file__).parent.parent
PACKAGES = ("pipelines", "studies", "tuner")


def list_source_files(*packages):
    return [path for package in packages for path in (ROOT / package).rglob("*.py")]


def iter_nodes(*packages):
    for path in list_source_files(*packages):
        for node in ast.walk(ast.parse(path.read_text())):
            yield path, node


MODULES_WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in list_source_files(*PACKAGES)
    if ">>> " in path.read_text()
)


def test_lower_layers_name_no_command_line_option():
    paths = list_source_files("pipelines", "tuner")
    assert not [path for path in paths if re.search(r"(?<![\w-])--[a-z]", path.read_text())]


def test_no_private_attribute_of_another_object_is_used():
    for path, node in iter_nodes("tuner", "studies"):
        if isinstance(node, ast.Attribute) and re.match(r"_[^_]", node.attr) and node.attr != "_exit":
            assert ast.unparse(node.value) in ("self", "cls", "super()"), f"{path.name}: {ast.unparse(node)}"


def test_only_the_defining_modules_compare_with_best_all_or_oracle():
    pattern = re.compile(r"'(best|all|oracle)'|\b(BEST|ORACLE)\b")
    file_names = {
        path.name
        for path, node in iter_nodes(*PACKAGES)
        if isinstance(node, ast.Compare) and pattern.search(ast.unparse(node))
    }
    # partition.py reads `--folds all`, which is unrelated to the study `all`.
    assert file_names == {"config_file.py", "select.py", "partition.py"}


def test_class_names_are_unique():
    counts = Counter(node.name for _, node in iter_nodes(*PACKAGES) if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_modules_have_no_import_cycle():
    """Includes a package's `__init__`, which import-linter's contract on siblings does not."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    sorter = TopologicalSorter({module: graph.find_modules_directly_imported_by(module) for module in graph.modules})
    assert set(sorter.static_order()) == graph.modules


def test_public_names_resolve_and_are_imported_lazily():
    assert sorted(millitune.__all__) == sorted(set(dir(millitune)) - {"__version__"})
    assert all(getattr(millitune, name).__name__ == name for name in millitune.__all__)
    script = "import millitune, sys; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_type_checkers_see_the_same_public_names():
    tree = ast.parse(Path(millitune.__file__).read_text())
    assert sorted(node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname) == sorted(
        millitune.__all__
    )


@pytest.mark.parametrize("name", millitune.__all__)
def test_public_name_documents_its_parameters_and_has_an_example(name):
    public_object = getattr(millitune, name)
    assert ">>> " in public_object.__doc__
    if inspect.isfunction(public_object):
        parameters = inspect.signature(public_object, annotation_format=Format.STRING).parameters
        assert [parameter for parameter in parameters if f"{parameter}:" not in public_object.__doc__] == []


@pytest.mark.parametrize("module_name", MODULES_WITH_EXAMPLES)
def test_docstring_examples_run(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(import_module(module_name))
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("program", ["millitune", "tune", "ablate"])
def test_version_flag(program, tmp_path):
    assert get_output(f"{program} --version", tmp_path) == f"millitune {millitune.__version__}\n"
