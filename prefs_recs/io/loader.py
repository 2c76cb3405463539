"""`load`, which converts any supported source of ratings or events to `Interactions`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Annotated, Any, Unpack

from scipy import sparse

from prefs_recs.data.id_map import OneOrMoreIds, normalise_ids
from prefs_recs.data.interactions import Interactions
from prefs_recs.data.schema import LoadReport
from prefs_recs.data.splits import TrainTestSplit
from prefs_recs.io.compression import decompress_file
from prefs_recs.io.database_url import redact_passwords
from prefs_recs.io.datasets import DATASET_NAMES, fetch_dataset_files, find_movielens_files
from prefs_recs.io.dispatch import (
    create_read_directory,
    detect_format,
    is_path_source,
    list_local_files,
    open_table,
    open_table_source,
)
from prefs_recs.io.formats import netflix
from prefs_recs.io.formats.dataframe import Table
from prefs_recs.io.formats.partitioned import list_source_files
from prefs_recs.io.formats.sparse import MATRIX_FORMATS, parse_matrix, read_matrix
from prefs_recs.io.id_files import read_item_list
from prefs_recs.io.inherited_options import add_inherited_options
from prefs_recs.io.interactions_builder import build_interactions
from prefs_recs.io.item_metadata import attach_item_metadata
from prefs_recs.io.options import (
    OPTIONS_BY_FORMAT,
    LoadOptions,
    ReadOptions,
    document_options,
    format_cli_flag,
    forward_unused_options,
    split_load_options,
    validate_options,
)
from prefs_recs.io.parsed_source import ParsedSource, parse_table
from prefs_recs.io.signatures import is_matrix_market_file
from prefs_recs.runtime.errors import PrefsError, format_truncated_list, logger
from prefs_recs.runtime.filesystem import PathLike, get_permission_mask
from prefs_recs.runtime.type_checks import TypeRule, check_types, require_type

type Source = Annotated[
    PathLike | Table | sparse.sparray | sparse.spmatrix | Interactions,
    TypeRule("a path, a URL, a DataFrame, an Arrow table, a sparse matrix or a result of pr.load"),
]


@check_types
@document_options(LoadOptions)
def load(source: Source, **options: Unpack[LoadOptions]) -> Interactions:
    """Load ratings or events.

    `source` is a file, a directory or glob of partition files, the name of a dataset, a SQLite
    file, a sqlite:// or postgresql:// URL, "-" for standard input, a pandas, Polars or Arrow table,
    or a SciPy sparse matrix. The format and the columns are detected. If the source is ambiguous,
    the error message names the option to set.
    """
    return _load_sources(source, None, options)[0]


def load_train_test(train: Source, test: Source, **options: Unpack[LoadOptions]) -> TrainTestSplit:
    """Load a predefined split. The pairs of a Netflix probe file are moved out of `train`."""
    if is_path_source(test) and netflix.is_probe_file(Path(test)):
        return netflix.split_by_probe(load(train, **options), Path(test))
    train_data, test_data = _load_sources(train, test, options)
    assert test_data is not None
    return train_data, test_data


def load_test_set(
    source: Source, training_data: Interactions, options: Mapping[str, Any]
) -> Interactions:
    """Load a test set with the schema of `training_data`."""
    read_options = validate_options(options)
    data, _ = _load_source(source, read_options, training_data)
    reject_unused_options(read_options, [(source, data.load_report)])
    return data


def parse_source(
    source: Source, options: ReadOptions, training_data: Interactions | None = None
) -> ParsedSource:
    """Return the events of `source`, without merging duplicates or applying returns.

    Args:
        training_data: For an update or a test set, the data whose schema applies to `source`.
    """
    if isinstance(source, Interactions):
        report = replace(source.load_report, source=source.load_report.source or "The data")
        return ParsedSource(
            source.get_event_log(),
            source.schema,
            report,
            source.permission_mask,
            guest_log=source.guest_log,
        )
    if isinstance(source, str) and not source:  # as a path, it would be the working directory
        raise PrefsError("The path of the data is an empty string. Pass a file or a directory.")
    if training_data is not None:
        options = add_inherited_options(options, training_data.schema)
    if sparse.issparse(source):
        return parse_matrix(source, "The matrix", "matrix")
    if is_path_source(source):
        return _parse_path_or_name(source, options, training_data)
    with open_table_source(source, options) as table:
        parsed = parse_table(table, options, training_data)
    return parsed._replace(permission_mask=get_permission_mask(list_local_files(source)))


def reject_unused_options(options: ReadOptions, sources: list[tuple[Source, LoadReport]]) -> None:
    """Raise `PrefsError` if an option applies to none of the sources.

    Args:
        sources: Each source with its report, which holds the detected format.
    """
    unused_options = set(options)
    for source, report in sources:
        if not isinstance(source, Interactions):
            unused_options -= OPTIONS_BY_FORMAT[str(report.format)]
    if unused_options:
        name = min(unused_options)
        source, report = sources[0]
        is_loaded = isinstance(source, Interactions)
        target = "data that is already loaded" if is_loaded else report.source
        raise PrefsError(
            f"{format_cli_flag(name)} ({name}) has no effect on {target}. Remove the option."
        )


def replace_blocklist(data: Interactions, source: Any) -> Interactions:
    """Return `data` with the item ids of a file or a list as its blocklist. None keeps it."""
    if source is None:
        return data
    require_type("blocklist", source, PathLike | OneOrMoreIds)
    if not isinstance(source, str | os.PathLike):
        ids = normalise_ids(source)
    elif Path(source).exists():
        ids = read_item_list(source)
    else:
        raise PrefsError(
            f"There is no blocklist file {redact_passwords(str(source))}. Pass a file with one "
            "item id per line or, in Python, a list of ids."
        )
    blocklist = tuple(sorted(set(ids)))
    is_unknown = data.candidate_items.get_indices(blocklist) < 0
    if unknown_ids := list(compress(blocklist, is_unknown)):
        logger.warning(
            "The blocklist has ids that are not in the data: %s. They stay blocked if they appear.",
            format_truncated_list(unknown_ids),
        )
    return data if blocklist == data.blocklist else replace(data, blocklist=blocklist)


def _load_sources(
    train: Source, test: Source | None, options: Mapping[str, Any]
) -> tuple[Interactions, Interactions | None]:
    """Load one or two sources with the same options, and attach the item metadata to `train`."""
    read_options, item_options = split_load_options(validate_options(options, LoadOptions))
    train_data, items_path = _load_source(train, read_options, None)
    test_data, reports = None, [(train, train_data.load_report)]
    if test is not None:
        test_data, _ = _load_source(test, read_options, train_data)
        reports.append((test, test_data.load_report))
    formats = [report.format for source, report in reports if not isinstance(source, Interactions)]
    read_options, item_options = forward_unused_options(read_options, item_options, formats)
    reject_unused_options(read_options, reports)
    blocklist = item_options.pop("blocklist", None)
    if items_path:
        item_options.setdefault("items", items_path)
    train_data = attach_item_metadata(train_data, item_options, read_options)
    return replace_blocklist(train_data, blocklist), test_data


def _load_source(
    source: Source, options: ReadOptions, training_data: Interactions | None
) -> tuple[Interactions, Path | None]:
    """Return the interactions, and the item metadata file that belongs to them, if any."""
    if isinstance(source, Interactions):
        return source, None
    parsed = parse_source(source, options, training_data)
    # The schema stores the options for updates, so omit those that are meant for another source.
    used_names = OPTIONS_BY_FORMAT[str(parsed.report.format)]
    used_options: Any = {name: value for name, value in options.items() if name in used_names}
    training_schema = None if training_data is None else training_data.schema
    return build_interactions(parsed, used_options, training_schema), parsed.items_path


def _parse_path_or_name(
    source: PathLike, options: ReadOptions, training_data: Interactions | None
) -> ParsedSource:
    """Parse a path or a named dataset. Local files take precedence over a download."""
    path, items_path = find_movielens_files(Path(source)) or (Path(source), None)
    is_dataset_name = source in DATASET_NAMES and not Path(source).is_file()
    if is_dataset_name and items_path is None and not path.is_file():
        path, items_path = fetch_dataset_files(str(source))
    if not path.exists() and not list_source_files(path):
        raise PrefsError(
            f"There is no file {redact_passwords(str(path))}. Pass an existing path or a dataset "
            f"name: {', '.join(DATASET_NAMES)}."
        )
    parsed = _parse_files(path, options, training_data)
    if is_dataset_name:
        parsed = parsed._replace(report=replace(parsed.report, dataset_name=str(source)))
    permission_mask = get_permission_mask(list_source_files(path))
    return parsed._replace(permission_mask=permission_mask, items_path=items_path)


def _parse_files(
    path: Path, options: ReadOptions, training_data: Interactions | None
) -> ParsedSource:
    with create_read_directory(path) as temporary_directory:
        file_format = detect_format(path, options)
        if file_format is None and is_matrix_market_file(path):
            file_format = "mtx"
        if file_format == "netflix" or (file_format is None and netflix.list_training_files(path)):
            return netflix.parse_training_files(path)
        if file_format in MATRIX_FORMATS and path.is_file():
            matrix = read_matrix(str(path), decompress_file(path, temporary_directory), file_format)
            return parse_matrix(matrix, str(path), file_format)
        if netflix.is_probe_file(path):
            raise PrefsError(
                f"{path} is a Netflix probe file, which has no ratings. "
                "Pass it as --test, together with the training data."
            )
        return parse_table(open_table(path, options, temporary_directory), options, training_data)
