"""Results as rows of Markdown tables."""


def format_duration(seconds: float) -> str:
    """Format a duration in s, ms or µs, with three significant digits or as a whole number."""
    if seconds >= 1:
        return _format_quantity(seconds, "s")
    if seconds >= 1e-3:
        return _format_quantity(seconds * 1e3, "ms")
    return _format_quantity(seconds * 1e6, "µs")


def _format_quantity(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def print_row(*cells: object) -> None:
    """Print one table row. Floats get three decimals."""
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|")


def print_header(*titles: str) -> None:
    """Print the header of a table whose columns after the first are right-aligned."""
    print_row(*titles)
    print("|---|" + "--:|" * (len(titles) - 1))


def print_speedup(title: str, baseline_seconds: float, seconds: float) -> None:
    print_row(title, format_duration(baseline_seconds), format_duration(seconds), f"{baseline_seconds / seconds:,.1f}×")
