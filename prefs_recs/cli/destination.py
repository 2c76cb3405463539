"""Where a query's results go: stdout, a file or a database table."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import prefs_recs as pr
from prefs_recs.cli.options import OutputOptions, drop_unset_options, require_distinct_paths
from prefs_recs.cli.output import print_json, print_json_records, print_table
from prefs_recs.io.database_url import is_url, redact_passwords
from prefs_recs.runtime.errors import PrefsError, logger


@dataclass
class Destination:
    location: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="FILE|URL",
            help="Write the results to a .csv, .tsv or .parquet file instead of printing them. "
            "The recommend command also writes .trec files. With --output-table, this is a "
            "SQLite file, or a sqlite:// or postgresql:// URL.",
        ),
    ] = None
    output_table: Annotated[
        str | None,
        Option(metavar="NAME", help="Replace the rows of this database table, in one transaction."),
    ] = None

    def validate(
        self, model: "pr.Recommender", inputs: list[Any], allow_trec: bool = False
    ) -> None:
        """Raise PrefsError if the options conflict, or if a file of `inputs` would be replaced."""
        if self.location is None and self.output_table is None:
            return
        from prefs_recs.storage import table_writer

        suffixes = table_writer.RECOMMENDATION_SUFFIXES
        if self.location is not None and self.output_table is None:
            if is_url(self.location):
                raise PrefsError("Writing to a database URL requires --output-table NAME.")
            path = Path(self.location)
            require_distinct_paths([model.data.load_report.source, *inputs], [path])
            table_writer.require_suffix(
                path, suffixes if allow_trec else table_writer.TABLE_SUFFIXES
            )
        elif self.location is None or self.location.lower().endswith(suffixes):
            raise PrefsError(
                "--output-table requires a database. Pass a SQLite file, or a sqlite:// or "
                "postgresql:// URL, to --output."
            )

    def write(self, frames: Iterable[Any], model: "pr.Recommender", output: OutputOptions) -> None:
        """Stream DataFrames to the destination."""
        if self.location is None:
            _print_frames(frames, output)
            return
        if self.output_table is None:
            from prefs_recs.storage.table_writer import write_frames

            location = str(Path(self.location))
            row_count = write_frames(frames, location, model.data.permission_mask)
        else:
            from prefs_recs.storage.database_writer import replace_table

            location = redact_passwords(self.location)
            row_count = replace_table(frames, self.location, self.output_table, model.data)
        report_written_rows(row_count, output, location, self.output_table)


def report_written_rows(
    row_count: int, output: OutputOptions, location: str, table: str | None = None
) -> None:
    if output.json:
        print_json(drop_unset_options(path=location, rows=row_count, table=table))
    else:
        target = location if table is None else f"the table {table!r} in {location}"
        logger.info("Wrote %s rows to %s.", f"{row_count:,}", target)


def _print_frames(frames: Iterable[Any], output: OutputOptions) -> None:
    if output.json:
        print_json_records(frames)
        return
    for frame in frames:
        if "fallback" in frame and not frame["fallback"].any():
            frame = frame.drop(columns="fallback")
        print_table(list(frame.columns), frame.itertuples(index=False))
