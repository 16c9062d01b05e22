"""Plugins: a user's stage, model or reader, named as `module:name`. Imports them and detects edits to their code."""

import ast
import hashlib
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from pipelines.core.errors import InputError
from pipelines.core.keys import CacheKey

PROJECT_MODULES = ("millitune", "pipelines", "studies", "tuner", "cli")
LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}


class _CodeKey(CacheKey, frozen=True):
    source_digests: list[str]
    package_version: str


class _ModuleFile(NamedTuple):
    path: Path
    package: str


def import_object(name: str) -> Any:
    """Import `module:name` from an installed package or from the working directory."""
    # A console script, unlike `python -m`, does not search the working directory.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise InputError(
            f"cannot import {name} ({type(error).__name__}: {error}): give module:name, "
            "with a module that is installed or in the working directory"
        ) from error


def is_in_working_directory(name: str) -> bool:
    """Return whether `module:name` resolves to the working directory, without importing it."""
    root_name = name.partition(":")[0].partition(".")[0]
    if not root_name.isidentifier() or root_name in PROJECT_MODULES:
        return False
    local_spec = PathFinder.find_spec(root_name, [str(Path.cwd())])
    if local_spec is None:
        return False
    resolved_spec = find_spec(root_name)
    return resolved_spec is None or resolved_spec.origin == local_spec.origin


@cache
def compute_code_digest(definition: object) -> str:
    """Hash the module that defines a function or class, and every user module that it imports transitively.

    The digest is cached, so it describes the code that is running even if the file is edited afterwards.
    """
    module = sys.modules[definition.__module__]
    path = Path(getattr(module, "__file__", None) or "")
    if not path.is_file():
        # A notebook has no source file. A pickle contains the code and the globals that it reads.
        import cloudpickle

        return hashlib.sha256(cloudpickle.dumps(definition)).hexdigest()[:16]
    source_digests = _hash_sources(_ModuleFile(path, module.__package__ or ""))
    root_module = sys.modules[definition.__module__.partition(".")[0]]
    return _CodeKey(sorted(source_digests), str(getattr(root_module, "__version__", ""))).digest


def _hash_sources(root: _ModuleFile) -> list[str]:
    digests: dict[Path, str] = {}
    pending = [root]
    while pending:
        path, package = pending.pop()
        if path in digests:
            continue
        source = path.read_bytes()
        digests[path] = hashlib.sha256(source).hexdigest()
        if path.suffix == ".py":
            for name in _iter_imported_names(source, package):
                pending.extend(_iter_user_modules(name))
    return list(digests.values())


def _iter_imported_names(source: bytes, package: str) -> Iterator[str]:
    package_depth = len(package.split(".")) if package else 0
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package_depth:
            module_name = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module_name}.{alias.name}" for alias in node.names)


def _iter_user_modules(dotted_name: str) -> Iterator[_ModuleFile]:
    """Yield each module along a dotted name. Libraries and this project yield nothing."""
    root_name, *submodule_names = dotted_name.split(".")
    if root_name in (*PROJECT_MODULES, "__main__", *sys.stdlib_module_names):
        return
    spec = find_spec(root_name)
    while spec is not None:
        if spec.has_location and spec.origin:
            if _is_library_file(Path(spec.origin)):
                return
            yield _ModuleFile(Path(spec.origin), spec.parent or "")
        if not submodule_names or not spec.submodule_search_locations:
            return
        spec = PathFinder.find_spec(f"{spec.name}.{submodule_names.pop(0)}", list(spec.submodule_search_locations))


def _is_library_file(path: Path) -> bool:
    return not LIBRARY_DIRECTORIES.isdisjoint(path.parts) or path.is_relative_to(sysconfig.get_path("stdlib"))
