"""Format the values and tables of a report as Markdown."""


def format_duration(seconds):
    if abs(seconds) < 0.1:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:#.3g}".rstrip(".") + " s" if seconds < 600 else f"{seconds / 60:.1f} min"


def format_metric(value):
    """Return four decimals, or three for a published value that has no more."""
    return f"{value:.3f}" if value == round(value, 3) else f"{value:.4f}"


FORMATTERS = {  # keyed by the unit of a column
    "text": str,
    "count": "{:,.0f}".format,
    "number": "{:,.1f}".format,
    "metric": format_metric,
    "difference": "{:+.4f}".format,
    "scientific": "{:.0e}".format,
    "ratio": "{:.2f}".format,
    "fraction": "{:.1%}".format,
    "change": "{:+.1%}".format,
    "seconds": format_duration,
    "gigabytes": "{:.2f} GB".format,
}


def format_cells(row, units):
    """Return the text of each value in `row`, keyed by column title. None is an empty cell."""
    return {
        title: "" if row[title] is None else FORMATTERS[unit](row[title])
        for title, unit in units.items()
    }


def format_row(cells):
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def format_header(titles):
    return f"{format_row(titles)}\n{format_row(['---'] * len(titles))}"
