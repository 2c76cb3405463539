"""TF-IDF features from the columns of the item table."""

import re
import unicodedata
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse

from prefs_recs.data.id_map import IdMap
from prefs_recs.data.item_metadata import (
    ItemFeatures,
    ItemMetadata,
    normalise_text,
    normalise_value,
)
from prefs_recs.runtime.errors import logger

MIN_DOCUMENT_FREQUENCY = 2  # A term that only one item has adds no similarity between items.
MAX_TERMS_PER_COLUMN = 50_000
# The bins of coprime counts share no boundary, so closer numbers have more bins in common.
QUANTILE_BIN_COUNTS = (3, 5, 8, 13)
MIN_NUMERIC_FRACTION = 0.8  # of a column's distinct values, which may include "n/a" or "free"
MAX_CATEGORY_CODES = 20  # A column of at most this many distinct integers is not binned.

# A number with an optional currency before it and an optional currency or unit after it.
_NUMBER_PATTERN = re.compile(
    r"(?P<sign>-?)(?:[a-z]{0,3}¤|[a-z]{2,3}\.? )? ?(?P<digits>-?[.,]?\d[\d.,' ]*)"
    r"(?P<exponent>e[+-]?\d+)?\D{0,5}"
)


def build_item_features(metadata: ItemMetadata, columns: list[str]) -> ItemFeatures:
    """Compute TF-IDF separately for each of `columns`, and concatenate the results."""
    terms, term_counts, matrices = [], [], []
    for column in columns:
        vocabulary, matrix = _compute_tfidf(metadata.columns[column])
        if not vocabulary:
            logger.warning("Column %r has no features: no two items share a value or word.", column)
        terms += [f"{column}={term}" for term in vocabulary]
        term_counts.append(len(vocabulary))
        matrices.append(matrix)
    term_columns = np.repeat(np.arange(len(columns)), term_counts)
    return ItemFeatures(columns, IdMap(terms), term_columns, sparse.hstack(matrices, format="csr"))


def _compute_tfidf(cells: np.ndarray) -> tuple[list[str], sparse.csr_array]:
    """Return the terms, and a matrix of shape (cells, terms). "|" separates values in a cell."""
    from gensim import corpora, matutils, models, utils

    @cache
    def extract_terms(value: str) -> list[str]:
        """Return the whole value, for categorical columns, and its words, for free text."""
        text = normalise_value(value)
        return [text, *(word for word in utils.tokenize(text) if word != text)] if text else []

    documents = [
        [term for value in cell.split("|") for term in extract_terms(value)] for cell in cells
    ]
    for document, bin_terms in zip(documents, _compute_bin_terms(cells), strict=True):
        document += bin_terms
    dictionary = corpora.Dictionary(documents)
    dictionary.filter_extremes(
        no_below=MIN_DOCUMENT_FREQUENCY, no_above=1, keep_n=MAX_TERMS_PER_COLUMN
    )
    if not dictionary:
        return [], sparse.csr_array((len(cells), 0), dtype=np.float32)
    tfidf = models.TfidfModel(dictionary=dictionary, wlocal=np.sqrt)
    vectors = (tfidf[dictionary.doc2bow(document)] for document in documents)
    term_document_matrix = matutils.corpus2csc(vectors, len(dictionary), np.float32, len(cells))
    terms = [dictionary[index] for index in range(len(dictionary))]
    return terms, sparse.csr_array(term_document_matrix.T)


def _compute_bin_terms(cells: np.ndarray) -> list[list[str]]:
    """Return the names of each cell's quantile bins. Only a column of quantities has any."""
    number_by_cell = _parse_numbers(set(cells) - {""})
    distinct_numbers = set(number_by_cell.values())
    if len(distinct_numbers) <= MAX_CATEGORY_CODES and all(map(float.is_integer, distinct_numbers)):
        return [[]] * len(cells)
    ranks = pd.Series(cells).map(number_by_cell).rank()
    return [
        []
        if pd.isna(quantile)
        else [f"quantile {int(quantile * count) + 1}/{count}" for count in QUANTILE_BIN_COUNTS]
        for quantile in (ranks - 0.5) / ranks.count()
    ]


def _parse_numbers(cells: set[str]) -> dict[str, float]:
    """Return the number in each cell that has one, or nothing if the column is not numeric."""
    matches = {}
    for cell_count, cell in enumerate(cells, start=1):
        text = "".join("¤" if unicodedata.category(c) == "Sc" else c for c in normalise_text(cell))
        if match := _NUMBER_PATTERN.fullmatch(text):
            matches[cell] = match
        if cell_count - len(matches) > (1 - MIN_NUMERIC_FRACTION) * len(cells):
            return {}
    digits = {cell: re.sub("[' ]", "", match["digits"]) for cell, match in matches.items()}
    # A final group of three digits may be thousands, so the other cells give the decimal mark.
    has_decimal_comma = any(re.search(r",(\d\d?|\d{4,})$", text) for text in digits.values())
    thousands_mark = "." if has_decimal_comma else ","
    numbers = {}
    for cell, match in matches.items():
        text = re.sub(rf"[{thousands_mark}](?=\d{{3}}(?!\d))", "", digits[cell]).replace(",", ".")
        with suppress(ValueError):
            numbers[cell] = float(match["sign"] + text.rstrip(".") + (match["exponent"] or ""))
    return numbers
