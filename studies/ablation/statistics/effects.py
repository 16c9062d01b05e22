"""Main effects and interactions of the paper's three stages, which form a two-level factorial design."""

from itertools import combinations

import numpy as np

from pipelines.core.types import IntArray
from studies.ablation.statistics.intervals import Estimate
from studies.ablation.statistics.scores import RAW, ScoreTable

FACTORS = ("ds", "hg", "km")
TERMS = [term for order in (1, 2, 3) for term in combinations(FACTORS, order)]
STAGES_BY_ROW = {RAW: (), **{"+".join(term): term for term in TERMS}}


def estimate_effects(table: ScoreTable, model: str) -> dict[str, Estimate]:
    """Return the effects by term, such as `ds` or `ds×hg`. There are none unless the model has all eight rows.

    A main effect is the mean of the four rows with the stage, minus the mean of the four without it.
    An interaction is half of the change in one stage's effect when the other is added.
    """
    column = table.by_unit[model]
    if not STAGES_BY_ROW.keys() <= column.keys():
        return {}
    scores = np.array([column[row] for row in STAGES_BY_ROW])
    seed_error = table.compute_seed_error(model) / 2**0.5
    contrasts = {"×".join(term): np.tensordot(_build_contrast(term), scores, axes=1) / 4 for term in TERMS}
    return {name: table.units.estimate(contrast, len(TERMS), seed_error) for name, contrast in contrasts.items()}


def _build_contrast(term: tuple[str, ...]) -> IntArray:
    """Return each row's sign in the term's contrast."""
    return np.array([(-1) ** len(set(term) - set(stages)) for stages in STAGES_BY_ROW.values()])
