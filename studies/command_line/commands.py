"""Turning functions into Typer commands.

A parameter whose type is a dataclass is an option group: each field becomes an option, and the function receives an
instance. A parameter of type `Settings` receives the contents of millitune.toml. Commands also get `--allow`, which
takes effect before the function is called.
"""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import typer
from typer.models import OptionInfo as TyperOption

from studies.command_line.options import AllowedPlugins
from studies.command_line.settings import TRAINING_DATA_FILTERS, OptionInfo, Settings

ALLOW_PARAMETER = inspect.Parameter("allow", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=AllowedPlugins)
OPTION_NAMES_BY_SETTING = {"columns": "column", "fixed": "set", "ranges": "range", "sample_kind": "samples"}
"""The settings whose option has another name."""


@dataclass(frozen=True)
class Command:
    name: str
    """Such as `ablate` or `tune dbscan`."""
    function: Callable[..., None]
    help: str
    omitted_options: Collection[str] = ()
    """Parameters that it does not read. They are not options, and keep their defaults."""

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        """The function's parameters, with each group replaced by its fields."""
        parameters: list[inspect.Parameter] = []
        for parameter in inspect.signature(self.function).parameters.values():
            if parameter.annotation is Settings:
                continue
            is_group = _is_option_group(parameter)
            parameters += inspect.signature(parameter.annotation).parameters.values() if is_group else [parameter]
        parameters.append(ALLOW_PARAMETER)
        return [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for parameter in parameters
            if parameter.name not in self.omitted_options
        ]

    def list_options(self) -> dict[str, OptionInfo]:
        """Return its options by name, without the dashes."""
        options = {}
        for parameter in self.parameters:
            value_type, declaration = get_args(parameter.annotation)
            if isinstance(declaration, TyperOption):
                # Within Annotated, Typer takes the first positional argument as the option's name.
                name = declaration.default if isinstance(declaration.default, str) else parameter.name.replace("_", "-")
                options[name.removeprefix("--")] = OptionInfo(
                    parameter.name,
                    is_repeatable=list[str] in get_args(value_type),
                    is_comma_separated=(declaration.metavar or "").endswith(",..."),
                )
        return options

    def build_callback(self, settings: Settings) -> Callable[..., None]:
        """Return a function with one keyword parameter per option, as Typer requires."""

        def invoke_command(**values: Any) -> None:
            self._invoke(values, settings)

        invoke_command.__signature__ = inspect.Signature(self.parameters)  # type: ignore[attr-defined]
        invoke_command.__annotations__ = {parameter.name: parameter.annotation for parameter in self.parameters}
        return invoke_command

    def _invoke(self, values: dict[str, Any], settings: Settings) -> None:
        # The shell does not expand ~ in millitune.toml, nor in --out=~/runs.
        values = {name: value.expanduser() if isinstance(value, Path) else value for name, value in values.items()}
        for name in values.keys() & TRAINING_DATA_FILTERS:
            values[name] = settings.merge_filters(self.name, name, values[name])
        _allow_plugins([values.get("stages") or "", *(values.get("allow") or ())])
        arguments: dict[str, object] = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.annotation is Settings:
                arguments[name] = settings
            elif _is_option_group(parameter):
                field_names = inspect.signature(parameter.annotation).parameters.keys() & values.keys()
                arguments[name] = parameter.annotation(**{key: values[key] for key in field_names})
            elif name in values:
                arguments[name] = values[name]
        self.function(**arguments)


def _is_option_group(parameter: inspect.Parameter) -> bool:
    return is_dataclass(parameter.annotation)


def _allow_plugins(texts: Sequence[str]) -> None:
    """Let files refer to the code that the user named on the command line."""
    if any(":" in text for text in texts):
        from pipelines.stages.registry import allow_stages

        allow_stages(texts)


def read_settings(commands: Mapping[str, Command]) -> Settings:
    return Settings.read(lambda: {name: command.list_options() for name, command in commands.items()})


def build_default_map(settings: Settings) -> dict[str, Any]:
    """Nest the defaults by subcommand, as Typer's `default_map` requires."""
    default_map: dict[str, Any] = {}
    for name, defaults in settings.defaults.items():
        table = default_map
        for word in name.split():
            table = table.setdefault(word, {})
        table.update(defaults)
    return default_map


def add_commands(
    apps: Mapping[str, typer.Typer], commands: Mapping[str, Command], settings: Settings, arguments: Sequence[str]
) -> None:
    """Register each command with the app of its group. `apps` has the key "" for the top level."""
    for name, command in commands.items():
        group, _, word = name.rpartition(" ")
        # Building the options of all commands would add a tenth to a short command's time.
        callback = command.build_callback(settings) if word in arguments else lambda: None
        apps[group].command(word, help=command.help, short_help=command.help.splitlines()[0])(callback)


def format_as_options(message: str, commands: Mapping[str, Command]) -> str:
    """Replace each setting in backticks, as the lower layers write it, with its command-line option."""
    option_names = {name for command in commands.values() for name in command.list_options()} - commands.keys()

    def format_setting(match: re.Match[str]) -> str:
        name = OPTION_NAMES_BY_SETTING.get(match[1], match[1].replace("_", "-"))
        return f"--{name}" if name in option_names else match[0]

    return re.sub(r"`(\w+)`", format_setting, message)
