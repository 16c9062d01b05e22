"""Step counts and learning rates of network training.

Training has two phases of `epochs` epochs each. The first trains on the fit rows at a constant learning rate, and
validates after every epoch. The second starts from the selected epoch, trains on the whole training set, and decays
the learning rate linearly to zero.
"""

from dataclasses import dataclass, replace

from pipelines.classifiers.base import ModelSpec

BATCH_SIZE = 32
WARM_UP_STEPS = 30
PEAK_LEARNING_RATES = {"small": 8e-3, "paper": 1e-3}
LEARNING_RATE_OVERRIDES = {
    ("pointformer", "small"): 4e-3,
    ("pointmlp", "small"): 1.2e-2,
    ("pointformer", "paper"): 5e-4,
    ("pointnet2", "paper"): 3e-3,
}
"""Selected on validation groups. `pointformer`'s attention has no normalization, and stalls at higher rates."""
STEP_MULTIPLIERS = {("pointmlp", "small"): 1.5}
"""The deepest network converges most slowly."""


@dataclass(frozen=True)
class Schedule:
    epochs: int
    """Per phase."""
    min_steps: int
    """Per epoch, so that a small training set is passed over several times."""
    max_steps: int
    """Per epoch, so that a large training set is subsampled."""
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    passes_per_epoch: float = 1.0
    step_multiplier: float = 1.0
    """Applied after `min_steps` and `max_steps`."""

    def compute_steps_per_epoch(self, window_count: int) -> int:
        step_count = int(self.passes_per_epoch * window_count) // BATCH_SIZE
        return int(self.step_multiplier * min(max(step_count, self.min_steps), self.max_steps))

    def compute_rate_fraction(self, step: int, steps_per_epoch: int) -> float:
        """Return the fraction of the peak learning rate: linear warm-up, 1 in the first phase, then linear decay."""
        steps_per_phase = self.epochs * steps_per_epoch
        return min((step + 1) / WARM_UP_STEPS, 1.0, 2 - step / steps_per_phase)


ADAMW_SCHEDULES = {
    "quick": Schedule(epochs=5, min_steps=40, max_steps=200),
    "long": Schedule(epochs=15, min_steps=80, max_steps=500),
}
MUON_SCHEDULES = {
    "quick": Schedule(epochs=5, min_steps=24, max_steps=80, passes_per_epoch=0.4),
    "long": Schedule(epochs=15, min_steps=48, max_steps=200, passes_per_epoch=0.4),
}


def uses_muon(spec: ModelSpec) -> bool:
    """Return whether the model trains with Muon, which was validated only for the small built-in networks."""
    return spec.size == "small" and ":" not in spec.name


def get_peak_learning_rate(spec: ModelSpec) -> float:
    return spec.rate * LEARNING_RATE_OVERRIDES.get((spec.name, spec.size), PEAK_LEARNING_RATES[spec.size])


def get_schedule(spec: ModelSpec) -> Schedule:
    schedules = MUON_SCHEDULES if uses_muon(spec) else ADAMW_SCHEDULES
    schedule = schedules[spec.recipe]
    step_multiplier = STEP_MULTIPLIERS.get((spec.name, spec.size), 1)
    return replace(schedule, epochs=spec.epochs or schedule.epochs, step_multiplier=step_multiplier)
