"""Scaling of layer widths."""

WIDTH_MULTIPLE = 8
"""Matrix products are fastest when their dimensions are multiples of this."""


def scale_width(width: int, factor: float) -> int:
    """Return `width * factor`, rounded to a positive multiple of WIDTH_MULTIPLE."""
    return WIDTH_MULTIPLE * max(1, round(width * factor / WIDTH_MULTIPLE))


def scale_widths(widths: tuple[int, ...], factor: float) -> tuple[int, ...]:
    return tuple(scale_width(width, factor) for width in widths)
