"""millitune.toml: defaults for the options of the command line."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pipelines.core.errors import InputError, validate_choice
from pipelines.core.files import flatten_dict, read_toml
from pipelines.core.types import ParameterValues
from studies.command_line.parsing import parse_assignment, parse_assignments

SETTINGS_PATH = Path("millitune.toml")
TRAINING_DATA_FILTERS = ("only", "skip")
"""At the top level, they describe the training data, and so do not apply to `predict`."""

type DefaultValue = str | list[str]
type TomlTable = dict[str, object]


@dataclass(frozen=True)
class OptionInfo:
    """What the settings need to know of one option of one command."""

    parameter_name: str
    is_repeatable: bool
    is_comma_separated: bool


type CommandOptions = Mapping[str, Mapping[str, OptionInfo]]
"""By command, such as `ablate` or `tune dbscan`, and then by option name without the dashes."""


@dataclass(frozen=True)
class Settings:
    defaults: dict[str, dict[str, DefaultValue]] = field(default_factory=dict)
    """By command, and then by parameter name."""
    fixed: ParameterValues = field(default_factory=dict)
    """The [set] table."""
    ranges: dict[str, str] = field(default_factory=dict)
    """The [range] table, as `LOW:HIGH`."""

    @classmethod
    def read(cls, list_options: Callable[[], CommandOptions]) -> Self:
        """Read the file in the working directory, if there is one."""
        if not SETTINGS_PATH.exists():
            return cls()
        options = list_options()
        table = read_toml(SETTINGS_PATH)
        fixed = _read_parameters(table.pop("set", {}))
        ranges = _read_parameters(table.pop("range", {}))
        _validate_table(table, "", options)
        defaults = {command: _collect_defaults(table, command, options[command]) for command in options}
        return cls(defaults, fixed, {name: _join_items(bounds, ":") for name, bounds in ranges.items()})

    def merge_filters(self, command: str, name: str, items: list[str] | None) -> list[str]:
        """Combine the typed items of `skip` or `only` with the file's, so that no excluded recording returns.

        `skip` items add up. A typed `only` replaces the file's values for its factor, and keeps the other factors.
        """
        items = items or []
        typed_factors = {parse_assignment(item)[0] for item in items}
        file_items = self.defaults.get(command, {}).get(name, [])
        kept_items = [item for item in file_items if name == "skip" or parse_assignment(item)[0] not in typed_factors]
        return list(dict.fromkeys([*kept_items, *items]))


def _validate_table(table: TomlTable, prefix: str, options: CommandOptions) -> None:
    """Check that each key is an option of a command that starts with `prefix`, or is the table of such a command."""
    commands = [command for command in options if f"{command} ".startswith(prefix)]
    location = f"[{'.'.join(prefix.split())}] of {SETTINGS_PATH}" if prefix else str(SETTINGS_PATH)
    for key, value in table.items():
        if not isinstance(value, dict):
            validate_choice(
                f"option in {location}", key, sorted({name for command in commands for name in options[command]})
            )
        elif any(f"{command} ".startswith(f"{prefix}{key} ") for command in commands):
            _validate_table(value, f"{prefix}{key} ", options)
        else:
            raise InputError(f"{location} has a table {key!r}, which is not a command")


def _collect_defaults(table: TomlTable, command: str, options: Mapping[str, OptionInfo]) -> dict[str, DefaultValue]:
    values = {
        key: value
        for key, value in table.items()
        if key in options and _is_inherited(command, key, value, options[key])
    }
    for word in command.split():
        subtable = table.get(word)
        table = subtable if isinstance(subtable, dict) else {}
        values |= {key: value for key, value in table.items() if key in options and not isinstance(value, dict)}
    return {options[key].parameter_name: _format_default(value, options[key]) for key, value in values.items()}


def _is_inherited(command: str, key: str, value: object, option: OptionInfo) -> bool:
    """Return whether a top-level setting applies to this command's option of the same name."""
    if isinstance(value, dict) or (command == "predict" and key in TRAINING_DATA_FILTERS):
        return False
    # A list of `stages` gives the rows of `ablate`, and means nothing to a command that takes one combination.
    return not isinstance(value, list) or option.is_repeatable or option.is_comma_separated


def _format_default(value: object, option: OptionInfo) -> DefaultValue:
    """Return the value as it would be typed, so that the command line validates it."""
    if option.is_repeatable:
        return [str(item) for item in (value if isinstance(value, list) else [value])]
    return _join_items(value, ",")


def _read_parameters(value: object) -> ParameterValues:
    """Read a table of dotted names, or `NAME=VALUE` items."""
    if isinstance(value, dict):
        return dict(flatten_dict(value))
    return dict(parse_assignments(map(str, value if isinstance(value, list) else [value])))


def _join_items(value: object, separator: str) -> str:
    return separator.join(map(str, value)) if isinstance(value, list) else str(value)
