"""The parameters of step 2: of a window's F frames, segment k starts at floor(k·F / count)."""

import numpy as np

from pipelines.core.parameters import ParameterGroup, parameter
from pipelines.core.ragged import Windows
from pipelines.core.types import Int64Array

PAPER_SEGMENT_COUNT = 5
MAX_SEARCHED_SEGMENT_COUNT = 15


class Segmentation(ParameterGroup):
    prefix = "segments"

    count: int = parameter(
        PAPER_SEGMENT_COUNT,
        (1, MAX_SEARCHED_SEGMENT_COUNT),
        "Segments per window. Higher values resolve motion more finely, with fewer points per segment.",
        limits=(1, 1000),
    )

    @classmethod
    def get_search_ranges(cls, windows: Windows) -> dict[str, tuple[float, ...]]:
        """Limit the count to the length of the longest window, while always including the paper's value."""
        return {"count": (1, int(np.clip(windows.lengths.max(), PAPER_SEGMENT_COUNT, MAX_SEARCHED_SEGMENT_COUNT)))}


def find_first_duplicates(first_rows: Int64Array, *sizes: Int64Array) -> Int64Array:
    """Return the index of the first identical range for each range of rows, so that overlapping windows share work."""
    order = np.lexsort((*sizes, first_rows))
    is_first = np.ones(len(order), np.bool_)
    is_first[1:] = np.diff(np.stack([first_rows, *sizes])[:, order]).any(axis=0)
    first_indices = np.empty_like(order)
    first_indices[order] = order[is_first][np.cumsum(is_first) - 1]
    return first_indices
