"""Conversion of profiles to word2vec sentences that encode the weights and the input dropout."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from prefs_recs.data.csr import get_row_indices
from prefs_recs.runtime.arrays import compute_stable_order

MIN_SENTENCE_LENGTH = 2  # one context token and one target token
SHUFFLE_KEY_BITS = 20


class Sentences(NamedTuple):
    tokens: np.ndarray  # entity indices of all sentences, concatenated
    lengths: np.ndarray  # token count of each sentence


def sample_sentences(
    profiles: sparse.csr_array, dropout: float, window: int, rng: np.random.Generator
) -> Sentences:
    """Return one epoch of sentences, in random order.

    Each profile's tokens are assigned to its sentences round-robin, so that the copies of one
    entity go to different sentences where possible.

    Args:
        profiles: Weights, shape (profiles, entities). A weight is an expected token count.
        dropout: Fraction by which a sentence is shorter than its profile or than `window`.
        window: Maximum sentence length.
    """
    tokens, token_indptr = _sample_tokens(profiles, rng)
    token_counts = np.diff(token_indptr)

    # The cost of a token is proportional to its context size, so `window` caps the length.
    capped_lengths = np.minimum(np.diff(profiles.indptr), window)
    target_lengths = np.maximum((1 - dropout) * capped_lengths, MIN_SENTENCE_LENGTH)
    sentence_counts = np.floor(token_counts / target_lengths + rng.random(len(token_counts)))
    sentence_counts = np.maximum(sentence_counts, np.ceil(token_counts / window))
    max_counts = np.maximum(token_counts // MIN_SENTENCE_LENGTH, 1)
    sentence_counts = np.clip(sentence_counts, 1, max_counts).astype(np.int64)

    # Each sentence is the slice [offset::stride] of its profile's tokens.
    profile_indices = np.repeat(np.arange(profiles.shape[0]), sentence_counts)
    first_sentences = np.cumsum(sentence_counts) - sentence_counts
    offsets = np.arange(len(profile_indices)) - first_sentences[profile_indices]
    strides = sentence_counts[profile_indices]
    lengths = (token_counts[profile_indices] - offsets + strides - 1) // strides
    starts = token_indptr[profile_indices] + offsets

    order = rng.permutation(np.flatnonzero(lengths >= MIN_SENTENCE_LENGTH))
    positions = _concatenate_ranges(starts[order], strides[order], lengths[order])
    return Sentences(tokens[positions], lengths[order])


def _sample_tokens(
    profiles: sparse.csr_array, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Shuffle each profile's entities and repeat each by its stochastically rounded weight.

    Returns:
        The tokens of all profiles, concatenated, and their CSR-style index pointer.
    """
    # One sort on (row, random bits) shuffles within all rows.
    row_keys = get_row_indices(profiles).astype(np.int64) << SHUFFLE_KEY_BITS
    row_keys |= rng.integers(2**SHUFFLE_KEY_BITS, size=profiles.nnz)
    order = compute_stable_order(row_keys)
    copy_counts = (profiles.data[order] + rng.random(profiles.nnz)).astype(np.int32)
    indptr = np.concatenate([[0], np.cumsum(copy_counts)])[profiles.indptr]
    return np.repeat(profiles.indices[order], copy_counts), indptr


def _concatenate_ranges(starts: np.ndarray, strides: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate `start + stride * arange(length)` for all ranges, without a Python loop."""
    output_starts = np.cumsum(lengths) - lengths
    positions = np.arange(lengths.sum()) * np.repeat(strides, lengths)
    positions += np.repeat(starts - output_starts * strides, lengths)
    return positions
