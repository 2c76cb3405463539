"""Fill the marked blocks of the pages, and draw the figures, from benchmarks/results.

Run it with `make docs`. A block starts with one of these lines, and ends with `<!-- end -->`:

    <!-- results: BENCHMARK/TABLE -->
    <!-- results: BENCHMARK/TABLE bold-maximum -->
    <!-- results: environment -->
    <!-- results: headlines -->
"""

import re
from collections import defaultdict
from pathlib import Path

from benchmarks.formatting import format_cells, format_header, format_row
from benchmarks.results import read_results
from benchmarks.runner import BENCHMARKS
from docs.figures import draw_figures

DOCS_DIRECTORY = Path(__file__).parent
PAGES = [DOCS_DIRECTORY.parent / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
BLOCK = re.compile(r"^(<!-- results: ([^\n]*) -->\n).*?(<!-- end -->)", re.MULTILINE | re.DOTALL)
# A table, the text cells that select each row, and a sentence about the cells of those rows.
HEADLINES = [
    (
        "release/fits",
        [{"MovieLens 1M", "`prefs2vec`"}],
        "The default model fits MovieLens 1M in {0[Fit time]}, with an nDCG@100 of {0[nDCG@100]}.",
    ),
    (
        "top-n/gowalla",
        [{"`prin:engine=exact`"}, {"ChebyCF, as published"}],
        "On Gowalla, `prin:engine=exact` has a Recall@20 of {0[Recall@20]}. "
        "The best published figure that we found is {1[Recall@20]}.",
    ),
    (
        "next-item/accuracy",
        [{"Beauty", "`nextitem`"}, {"BSARec, as published"}],
        "On Amazon Beauty, `nextitem` has an HR@10 of {0[HR@10]} and trains in {0[Fit time]}. "
        "The best published figure that we found is {1[HR@10]}.",
    ),
    (
        "event-types/accuracy",
        [{"Tmall", "`prefs2vec`"}, {"MEMBER, as published"}],
        "On Tmall's log of views, carts and purchases, the default model has an HR@10 of "
        "{0[HR@10]}. The best published figure that we found is {1[HR@10]}.",
    ),
    (
        "million/commands",
        [set()],
        "`prefs train` takes {0[`train` time]} and {0[`train` peak memory]} of memory for "
        "{0[Users]} users with 10 events each.",
    ),
    (
        "updates/daily",
        [{"`prefs2vec`"}],
        "Updating a shop's model with one day of events takes {0[Daily update]}, and a full fit "
        "takes {0[Full fit]}.",
    ),
    (
        "peers/tasks",
        [{"Top 100 for all Gowalla users", "implicit"}],
        "Ranking the top 100 items for 30,000 users takes {0[Ratio]} times as long as with the "
        "`implicit` library. Both use 64 factors, which is not our default.",
    ),
]


def describe_absence(results, name):
    """Return why benchmark `name` has no tables, or None if it has them."""
    if name not in BENCHMARKS:
        raise ValueError(f"Unknown benchmark {name!r}. Choose from {', '.join(BENCHMARKS)}.")
    if name not in results:
        return f"The benchmark `{name}` has not been run."
    if reason := results[name].get("skipped"):
        return f"The benchmark `{name}` was skipped, because {reason}."
    return None


def render_table(results, table_path, option=None):
    name, table_name = table_path.split("/")
    if absence := describe_absence(results, name):
        return absence
    table = results[name]["tables"][table_name]
    units, rows = table["units"], table["rows"]
    text_rows = [format_cells(row, units) for row in rows]
    if option == "bold-maximum":
        for title in [title for title, unit in units.items() if unit == "metric"]:
            maximum = max(row[title] for row in rows if row[title] is not None)
            for row, cells in zip(rows, text_rows, strict=True):
                if row[title] == maximum:
                    cells[title] = f"**{cells[title]}**"
    return "\n".join([format_header(units), *(format_row(cells.values()) for cells in text_rows)])


def render_headline(results, table_path, row_keys, sentence):
    """Fill `sentence` from the last row that has all the cells of each of `row_keys`."""
    name, table_name = table_path.split("/")
    if absence := describe_absence(results, name):
        return absence
    table = results[name]["tables"][table_name]
    rows = [format_cells(row, table["units"]) for row in table["rows"]]
    selected_rows = ([row for row in rows if key <= set(row.values())][-1] for key in row_keys)
    return sentence.format(*selected_rows)


def _list_properties(result):
    environment = result["environment"]
    return {
        "CPU": environment["cpu"],
        "Cores": str(environment["cores"]),
        "Memory": f"{environment['memory_gb']} GB",
        "prefs-recs": f"{environment['prefs_recs']}, commit {environment['commit']}",
        "Python": environment["python"],
        **environment["libraries"],
        **result["peer_versions"],
    }


def _format_values(names_by_value):
    """Return the most common value of a property, then each other one with its benchmarks."""
    common_value, *other_values = sorted(names_by_value, key=lambda key: -len(names_by_value[key]))
    exceptions = (f"{value} for {', '.join(names_by_value[value])}" for value in other_values)
    return "; ".join([common_value, *exceptions])


def render_environment(results):
    measured_results = {name: result for name, result in results.items() if "tables" in result}
    if not measured_results:
        return "No benchmark has been run."
    properties = defaultdict(lambda: defaultdict(list))
    for name, result in measured_results.items():
        for title, value in _list_properties(result).items():
            properties[title][value].append(f"`{name}`")
    dates = [result["date"] for result in measured_results.values()]
    period = f"on {min(dates)}" if len(set(dates)) == 1 else f"from {min(dates)} to {max(dates)}"
    if all(len(values) == 1 for values in properties.values()):
        summary = "All results come from one machine and one set of versions."
    else:
        summary = "The results do not all come from one machine and one set of versions."
    rows = [format_row([title, _format_values(values)]) for title, values in properties.items()]
    header = format_header(["Component", "Value or version"])
    return "\n".join([f"{summary} They were measured {period}.", "", header, *rows])


def fill_blocks(text, results):
    """Return `text` with the contents of each marked block replaced."""

    def render_block(block):
        match block[2].split():
            case ["environment"]:
                body = render_environment(results)
            case ["headlines"]:
                body = "\n".join(f"- {render_headline(results, *entry)}" for entry in HEADLINES)
            case arguments:
                body = render_table(results, *arguments)
        return f"{block[1]}\n{body}\n\n{block[3]}"

    return BLOCK.sub(render_block, text)


def main():
    results = read_results()
    for page in PAGES:
        page.write_text(fill_blocks(page.read_text(encoding="utf-8"), results), encoding="utf-8")
    draw_figures(results, DOCS_DIRECTORY)


if __name__ == "__main__":
    main()
