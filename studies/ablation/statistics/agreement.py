"""Whether the probe, on which tuning relies, ranks the rows as the other models do."""

import numpy as np

from pipelines.core.types import FloatArray
from pipelines.model_settings import PROBE
from studies.ablation.statistics.identical_rows import group_identical_rows
from studies.ablation.statistics.scores import ScoreTable

MIN_ROWS = 3


def compute_rank_agreement(table: ScoreTable) -> dict[str, float]:
    """Return each model's Spearman correlation with the probe, where it is defined.

    `scipy.stats.spearmanr` gives the same values, but importing it adds about half a second to printing a result.
    """
    probe_column = table.by_unit.get(PROBE, {})
    correlations = {}
    for model in table.models:
        column = table.by_unit[model]
        # Rows with identical points tie under every model, which would inflate the correlation.
        cells = [cell for row in column if row in probe_column for cell in table.entries[row, model]]
        rows = [group[0] for group in group_identical_rows(cells)]
        if model == PROBE or len(rows) < MIN_ROWS:
            continue
        probe_ranks = _compute_centered_ranks([table.units.compute_mean(probe_column[row]) for row in rows])
        model_ranks = _compute_centered_ranks([table.units.compute_mean(column[row]) for row in rows])
        if probe_ranks.any() and model_ranks.any():
            correlations[model] = float(np.corrcoef(probe_ranks, model_ranks)[0, 1])
    return correlations


def _compute_centered_ranks(values: list[float]) -> FloatArray:
    """Return ranks with mean zero. Values that differ only by rounding error are tied."""
    return np.asarray(np.sign(np.subtract.outer(values, values).round(12)).sum(axis=1))
