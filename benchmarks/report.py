"""The tables and target checks that one benchmark produces. Each is printed as it is added."""

import operator

import numpy as np

from benchmarks.formatting import format_cells, format_header, format_row


class SkipBenchmarkError(Exception):
    """The machine lacks a requirement. The message is the reason that the page gives."""


def _to_json_value(value):
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not np.isfinite(value) else value


class Report:
    """Collects the contents of a benchmark's JSON file.

    Attributes:
        peer_versions: The versions of libraries that only this benchmark uses.
    """

    def __init__(self):
        self.tables, self.targets, self.peer_versions = {}, [], {}
        self._printed_table = None

    def add_table(self, name, units):
        """Return a new table. `units` maps each column title to a key of `FORMATTERS`."""
        self.tables[name] = Table(self, units)
        return self.tables[name]

    def check(self, name, value, *, at_least=None, at_most=None):
        """Record whether `value` meets each bound that is not None. A NaN meets none."""
        for relation, is_within, bound in (
            (">=", operator.ge, at_least),
            ("<=", operator.le, at_most),
        ):
            if bound is not None:
                is_met = value is not None and bool(is_within(value, bound))
                target = {"name": name, "value": value, "relation": relation, "bound": bound}
                target = {key: _to_json_value(entry) for key, entry in target.items()}
                self.targets.append(target | {"status": "met" if is_met else "missed"})

    def print_row(self, table, row):
        if table is not self._printed_table:
            print(f"\n{format_header(table.units)}")
            self._printed_table = table
        print(format_row(format_cells(row, table.units).values()), flush=True)

    def to_dict(self):
        tables = {
            name: {"units": table.units, "rows": table.rows} for name, table in self.tables.items()
        }
        return {"peer_versions": self.peer_versions, "tables": tables, "targets": self.targets}


class Table:
    def __init__(self, report, units):
        self._report, self.units, self.rows = report, units, []

    def add_row(self, *values):
        """Append a row with one value per column. None and NaN are missing values."""
        row = dict(zip(self.units, map(_to_json_value, values), strict=True))
        self.rows.append(row)
        self._report.print_row(self, row)

    def check(self, title, **bounds):
        """Check the last row's value in the column `title`, with the bounds of `Report.check`."""
        row = self.rows[-1]
        labels = [row[key] for key, unit in self.units.items() if unit == "text" and row[key]]
        self._report.check(", ".join([*labels, title]), row[title], **bounds)
