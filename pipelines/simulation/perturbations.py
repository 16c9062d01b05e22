"""Stresses: seeded combinations of perturbations, which add the effects of a real room to clean recordings.

By default each sample is perturbed independently. A recording-scoped stage needs a consistent scene, so a *lasting*
stress perturbs each recording once and cuts the samples from the result.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from pipelines.core.errors import InputError, validate_choice
from pipelines.core.files import to_path
from pipelines.core.names import NO_STRESS
from pipelines.core.ragged import Windows
from pipelines.core.types import Float64Array, IntArray
from pipelines.data.sequences import get_frame_period
from pipelines.data.windows import Samples
from pipelines.simulation.overlay_source import load_overlay_source
from pipelines.simulation.scene_buffers import SceneBuffer, SceneFactory, concatenate_scenes
from pipelines.simulation.transforms import PERTURBATIONS, PerturbationContext

MAX_STRENGTH = 4.0
OVERLAY = "overlay"
LASTING = "lasting"
TERM_KINDS = (*PERTURBATIONS, OVERLAY, LASTING)
# An overlay's path may contain a plus sign, so it extends to the next known term.
TERM_PATTERN = re.compile(rf"{OVERLAY}:.*?(?=\+(?:{'|'.join(TERM_KINDS)})\b|$)|[^+]+|^$", re.IGNORECASE)

# Independent random streams, so that no score uses a perturbation that was tuned on.
TUNING = 0
SCORING = 1


@dataclass(frozen=True)
class Stress:
    """Perturbations that are applied together."""

    name: str
    parts: tuple[tuple[str, float], ...]
    """The kind and the strength of each perturbation, in the order of application."""
    lasting: bool = False
    """Whether to perturb whole recordings even if the pipeline has no recording-scoped stage."""
    overlay: Path | None = None
    """The path of recordings of other people, to overlay on the samples."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse text such as `bystander`, `clutter:2`, `bystander+shift:0.5`, `ghosts+lasting` or `overlay:PATH`."""
        terms = []
        strengths = {}
        overlay = None
        for term in TERM_PATTERN.findall(text.strip()) or [text]:
            kind, _, argument = term.partition(":")
            kind = kind.lower()
            validate_choice("stress", kind, TERM_KINDS)
            terms.append(f"{kind}:{argument}" if kind == OVERLAY else term.lower())
            if kind == OVERLAY:
                if not argument or overlay:
                    raise InputError(f"{OVERLAY} needs one file or directory of recordings, as in {OVERLAY}:walkers")
                overlay = to_path(argument)
            elif kind != LASTING:
                strengths[kind] = _parse_strength(kind, argument)
            elif argument:
                raise InputError(f"{LASTING} takes no strength, and got {argument!r}: give it to a perturbation")
        parts = tuple((kind, strengths[kind]) for kind in PERTURBATIONS if kind in strengths)
        if not parts and not overlay:
            raise InputError(f"{LASTING} must be combined with a perturbation, as in bystander+{LASTING}")
        return cls("+".join(terms), parts, LASTING in terms or overlay is not None, overlay)

    @property
    def key(self) -> str:
        """Identifies the stress in cache keys. It changes with the content of the overlaid recordings."""
        return f"{self.name} {load_overlay_source(self.overlay).fingerprint}" if self.overlay else self.name


def get_stress_key(name: str) -> str:
    return name if name == NO_STRESS else Stress.parse(name).key


def _parse_strength(kind: str, text: str) -> float:
    try:
        strength = float(text or 1)
    except ValueError:
        strength = np.nan
    if not 0 < strength <= MAX_STRENGTH:
        raise InputError(f"the strength of {kind} must be above 0 and at most {MAX_STRENGTH:g}, not {text!r}")
    return strength


class Perturber:
    """Applies stresses to a training set or a test set. Added people come from the same set, so nothing leaks."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self._factory = SceneFactory(samples)

    def perturb(self, stress: Stress, indices: IntArray, seed: int, purpose: int, lasting: bool = False) -> Windows:
        """Return perturbed copies of the samples at `indices`.

        `purpose` is TUNING or SCORING. A sample's result depends on it and on `seed`, but not on the other indices.
        """
        originals = self.samples.windows[indices]
        lasting = lasting or stress.lasting
        if lasting:
            # All samples of a recording share one scene, which its first sample seeds.
            scene_samples, scene_indices = np.unique(self._factory.first_sample_indices[indices], return_inverse=True)
        else:
            scene_samples = indices.astype(np.int64)
            scene_indices = np.arange(len(indices))
        scenes = [self._factory.build_scene(sample_index, lasting) for sample_index in scene_samples]
        original_centres = _stack_centres(scenes)
        for sample_index, scene in zip(scene_samples, scenes, strict=True):
            entropy = [seed, purpose, self.samples.windows.starts[sample_index]]
            self._perturb_scene(scene, stress, sample_index, entropy, lasting)

        windows = concatenate_scenes(scenes, originals)
        if lasting:
            windows = replace(
                windows,
                starts=windows.starts[scene_indices] + self._factory.start_slots[indices],
                lengths=originals.lengths,
                recording_starts=windows.starts,
                times=np.arange(len(windows.offsets) - 1) * get_frame_period(originals),
            )
        if originals.anchors is None:
            return windows
        shifts = _stack_centres(scenes) - original_centres
        return replace(windows, anchors=originals.anchors + shifts[scene_indices])

    def _perturb_scene(
        self, scene: SceneBuffer, stress: Stress, sample_index: int, entropy: list[int], lasting: bool
    ) -> None:
        for kind, strength in stress.parts:
            rng = np.random.default_rng([*entropy, list(PERTURBATIONS).index(kind)])
            PERTURBATIONS[kind](scene, PerturbationContext(self._factory, sample_index, rng, strength, lasting))
        if stress.overlay:
            rng = np.random.default_rng([*entropy, len(PERTURBATIONS)])
            source = load_overlay_source(stress.overlay)
            scene.add_points(*source.draw_points(self.samples.windows, scene.frame_count, self._factory.boresight, rng))


def _stack_centres(scenes: list[SceneBuffer]) -> Float64Array:
    return np.array([scene.centre for scene in scenes])
