"""Combinations of stages: their execution order, and the parameters on which they depend."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from pipelines.config import PARAMETERS, get_prefix, get_qualified_parameters
from pipelines.core.parameters import Parameter
from pipelines.stages.association import has_tracks
from pipelines.stages.base import Stage
from pipelines.stages.paper import PAPER_STAGES
from pipelines.stages.registry import BUILT_IN_STAGES, resolve_stage

BUILT_IN_RANKS = {stage_type: rank for rank, stage_type in enumerate(BUILT_IN_STAGES.values())}


@dataclass(frozen=True)
class Stages:
    """A combination of stages. `str()` gives its canonical spelling, such as `ds+hg+km`."""

    stage_types: tuple[type[Stage], ...] = ()
    """In execution order."""

    @classmethod
    def parse(cls, text: str | Self) -> Self:
        """Parse a combination such as `none`, `ds+hg` or `mine:near+ds`.

        Recording-scope stages run first. Built-in stages run in a fixed order, however they are written. A
        user-defined stage runs after those that precede it in `text`, but never between the paper's steps.
        """
        if not isinstance(text, str):
            return text
        ranks: dict[type[Stage], int] = {}
        user_stage_rank = -1
        for name in map(str.strip, text.split("+")):
            if name.lower() == "none":
                continue
            stage_type = resolve_stage(name)
            if stage_type in PAPER_STAGES:
                user_stage_rank = len(BUILT_IN_RANKS)
            else:
                user_stage_rank = max(user_stage_rank, BUILT_IN_RANKS.get(stage_type, -1))
            ranks.setdefault(stage_type, BUILT_IN_RANKS.get(stage_type, user_stage_rank))
        stages = cls(tuple(sorted(ranks, key=lambda stage_type: (stage_type.scope != "recording", ranks[stage_type]))))
        for stage_type in stages.stage_types:
            # This raises if the stage cannot run in the combination.
            stage_type.get_dependencies(stages.names)
        return stages

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(stage_type.name for stage_type in self.stage_types)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __str__(self) -> str:
        return "+".join(self.names) or "none"

    def __reduce__(self) -> tuple[Callable[[str], Stages], tuple[str]]:
        # The classes of user-defined stages are created at run time, so they are pickled by name.
        return Stages.parse, (str(self),)

    def with_changes(self, removed: Collection[str] = (), added: Collection[str] = ()) -> Stages:
        retained = [name for name in self.names if name not in removed]
        return Stages.parse("+".join(["none", *retained, *added]))

    @property
    def selects_track(self) -> bool:
        """Whether the paper's steps form tracks and select the subject's."""
        return has_tracks(self.names)

    @property
    def is_built_in(self) -> bool:
        return all(stage_type in BUILT_IN_RANKS for stage_type in self.stage_types)

    @property
    def versions(self) -> list[tuple[str, int | str]]:
        """The name and version of each stage."""
        return [(stage_type.name, stage_type.version) for stage_type in self.stage_types]

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The parameters on which the result depends, by dotted name."""
        dependencies: set[str] = set()
        declarations = dict(PARAMETERS)
        for stage_type in self.stage_types:
            dependencies.update(stage_type.get_dependencies(self.names))
            declarations |= get_qualified_parameters(stage_type)
        return {
            name: parameter
            for name, parameter in declarations.items()
            if name in dependencies or get_prefix(name) in dependencies
        }


RAW = Stages()
FULL = Stages.parse("ds+hg+km")
PAPER_COMBINATIONS = (*map(Stages.parse, ("none", "km", "ds", "hg", "hg+km", "ds+hg", "ds+km")), FULL)
