"""Comparing the models on one row, each with its interval and its paired difference from a reference model."""

from dataclasses import dataclass

import numpy as np

from studies.ablation.statistics.intervals import Estimate
from studies.ablation.statistics.scores import ScoreTable


@dataclass(frozen=True)
class RankedModel:
    model: str
    score: Estimate
    """In the table's metric."""
    difference: Estimate | None
    """From the reference model, for which it is None."""


def rank_models(table: ScoreTable, stages: str, reference: str | None = None) -> list[RankedModel]:
    """Return the models that completed the row, highest score first. That one is the default reference."""
    scores = {model: table.by_unit[model][stages] for model in table.models if stages in table.by_unit[model]}
    models = sorted(scores, key=lambda model: -table.units.compute_mean(scores[model]))
    if not models:
        return []
    reference_model = reference if reference is not None and reference in scores else models[0]

    def estimate_difference(model: str) -> Estimate | None:
        if model == reference_model:
            return None
        seed_error = float(np.hypot(table.compute_seed_error(model), table.compute_seed_error(reference_model)))
        return table.units.estimate(scores[model] - scores[reference_model], len(models) - 1, seed_error)

    return [
        RankedModel(model, table.units.estimate_accuracy(scores[model]), estimate_difference(model)) for model in models
    ]
