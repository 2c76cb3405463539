"""The gensim engine: CBOW with negative sampling, trained by gensim's Word2Vec.

Each epoch is written to temporary corpus files, called shards. gensim releases the GIL for a whole
corpus file, but not for an in-memory corpus.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from prefs_recs.embedding.corpus import Sentences, sample_sentences
from prefs_recs.embedding.network import (
    EPSILON,
    DivergenceError,
    EpochCallback,
    NetworkWeights,
    TrainingConfig,
    apply_activity_weighting,
)
from prefs_recs.embedding.spectral import create_spectral_weights
from prefs_recs.runtime.arrays import make_slices
from prefs_recs.runtime.device import Device
from prefs_recs.runtime.filesystem import create_temporary_directory
from prefs_recs.runtime.progress import track_iterable
from prefs_recs.runtime.threads import BoundedThreadPool, prefetch_items

DIVERGENCE_LOSS_RATIO = 1.25  # relative to the loss of an untrained network
INITIAL_INPUT_STD = 0.08
SPECTRAL_INPUT_STD = 0.25
SPECTRAL_OUTPUT_STD = 0.13
SPECTRAL_ITERATIONS = 2  # more iterations lose the small clusters of sparse data
MIN_WINDOW = 3
MIN_SHARD_COUNT = 8  # per run; the learning rate decays only between shards
SHARD_TOKENS = 1_000_000  # bounds the memory, and the time that gensim takes to stop after Ctrl-C
MIN_SHARD_TOKENS_PER_ENTITY = 5  # amortises gensim's rebuild of its vocabulary for each shard
GENSIM_BATCH_TOKENS = 10_000  # the number of tokens that a gensim worker reads at a time
MIN_WORKER_TOKENS = 3000
COUNTS_PER_UNIT_WEIGHT = 100  # gensim requires integer counts
FREQUENCY_RATE_POWER = -0.7  # frequent entities get more updates, so each update is smaller
MAX_FREQUENCY_RATE_SCALE = 5
LOSS_SAMPLE_SIZE = 200
LAYER_COUPLING = (1, 2)  # how fast the inputs and the outputs approach, relative to weight decay
SCALE_SAMPLE_SIZE = 2000
DECAY_BLOCK_ROWS = 256  # fits in the CPU cache


class _CorpusShard(NamedTuple):
    path: Path
    sentences: Sentences
    worker_count: int
    tokens_per_worker: int


def train(
    profiles: sparse.csr_array,
    config: TrainingConfig,
    device: Device,
    initial_weights: NetworkWeights | None = None,
    on_epoch: EpochCallback | None = None,
) -> NetworkWeights:
    """Train a network on `device.threads` CPU threads, with a linearly decaying learning rate.

    Raises:
        DivergenceError: The loss after a shard is NaN or well above that of an untrained network.
    """
    profiles = apply_activity_weighting(profiles, config.activity_power)
    total_weights = profiles.sum(axis=0)
    counts = np.maximum(np.rint(COUNTS_PER_UNIT_WEIGHT * total_weights), 1).astype(np.int64)
    model, encoded_words = _create_word2vec(counts, config)
    _initialise_layers(model, profiles, config, initial_weights)
    inputs, outputs = model.wv.vectors, model.syn1neg
    biases = np.zeros(len(counts), np.float32)
    if config.biases:
        # Negative sampling learns each logit minus the log of the entity's noise probability.
        biases[:] = config.noise_power * np.log(counts / counts.mean())
    entity_count = len(outputs) - config.n_feature_terms
    network = NetworkWeights(inputs, outputs[:entity_count], biases[:entity_count])  # views

    token_count = float(total_weights.sum())
    ideal_shards_per_epoch = max(token_count / SHARD_TOKENS, MIN_SHARD_COUNT / config.epochs)
    if len(counts) * MIN_SHARD_TOKENS_PER_ENTITY > SHARD_TOKENS:
        ideal_shards_per_epoch = token_count / (len(counts) * MIN_SHARD_TOKENS_PER_ENTITY)
    shards_per_epoch = max(1, int(np.ceil(ideal_shards_per_epoch)))
    shard_count = config.epochs * shards_per_epoch
    # gensim's own schedule would depend on the worker count.
    learning_rates = config.learning_rate * (1 - (np.arange(shard_count) + 0.5) / shard_count)
    # A test for NaN would miss divergence: gensim skips updates once |logit| exceeds 6, which keeps
    # the loss finite. An untrained network has a loss of log 2 per target and per negative.
    max_loss = DIVERGENCE_LOSS_RATIO * np.log(2) * (1 + config.negatives)

    def write_shards(directory: Path) -> Iterator[_CorpusShard]:
        rng = np.random.default_rng(config.seed)
        for epoch in range(config.epochs):
            shard_rows = np.array_split(rng.permutation(profiles.shape[0]), shards_per_epoch)
            for shard_index, rows in enumerate(shard_rows):
                sentences = sample_sentences(profiles[rows], config.dropout, config.window, rng)
                path = directory / f"{epoch}-{shard_index}.txt"
                yield _write_shard(path, sentences, encoded_words, device.threads)

    losses: list[float] = []
    with (
        create_temporary_directory() as directory,
        closing(prefetch_items(write_shards(directory))) as shards,
    ):
        tracked_shards = track_iterable(shards, "Training", shard_count)
        for shard_index, shard in enumerate(tracked_shards):
            learning_rate = learning_rates[shard_index]
            if shard.tokens_per_worker:
                _train_shard(model, shard, learning_rate)
                losses.append(_estimate_loss(shard.sentences, inputs, outputs, config.negatives))
                if not losses[-1] < max_loss:  # also true for NaN
                    raise DivergenceError(config.learning_rate)
            shard.path.unlink()
            decay = config.weight_decay * learning_rate / shards_per_epoch
            if decay:
                _apply_weight_decay(inputs, outputs, decay)
            epoch, epoch_shard_index = divmod(shard_index, shards_per_epoch)
            is_epoch_end = epoch_shard_index == shards_per_epoch - 1
            if on_epoch and is_epoch_end and on_epoch(epoch, network.get_arrays()):
                break

    return network._replace(losses=tuple(losses[::shards_per_epoch]))


def _train_shard(model: Any, shard: _CorpusShard, learning_rate: float) -> None:
    """Train in another thread, so that an interrupt waits for gensim's workers.

    They are daemon threads in native code, which crash if the interpreter exits while they run.
    """
    model.workers = shard.worker_count
    with BoundedThreadPool(1) as pool:
        pool.submit(
            model.train,
            corpus_file=str(shard.path),
            total_words=shard.worker_count * shard.tokens_per_worker,
            epochs=1,
            start_alpha=learning_rate,
            end_alpha=learning_rate,
        ).result()


def _create_word2vec(counts: np.ndarray, config: TrainingConfig) -> tuple[Any, np.ndarray]:
    """Return a Word2Vec model, and its words as bytes with a trailing space.

    Each word is an entity index, zero-padded so that all words have the same length.
    """
    from gensim.models import Word2Vec

    digit_count = len(str(len(counts)))
    words = [f"{entity:0{digit_count}d}" for entity in range(len(counts))]
    model = Word2Vec(
        vector_size=config.dim,
        window=max(config.window, MIN_WINDOW),
        shrink_windows=False,
        sample=0,
        min_count=1,
        sorted_vocab=0,
        negative=config.negatives,
        ns_exponent=config.noise_power,
        alpha=config.learning_rate,
        seed=config.seed,
    )
    model.build_vocab_from_freq(dict(zip(words, counts.tolist(), strict=True)))
    # gensim multiplies the update of each input embedding by its value in `vectors_lockf`.
    rate_scales = (counts / counts.mean()) ** FREQUENCY_RATE_POWER
    rate_scales = config.input_speed * np.minimum(rate_scales, MAX_FREQUENCY_RATE_SCALE)
    model.wv.vectors_lockf = rate_scales.astype(np.float32)
    return model, np.array([word + " " for word in words], dtype="S")


def _initialise_layers(
    model: Any,
    profiles: sparse.csr_array,
    config: TrainingConfig,
    initial_weights: NetworkWeights | None,
) -> None:
    if initial_weights is None and config.initialisation == "spectral":
        del model.wv.vectors  # frees its memory for the SVD
        vectors = create_spectral_weights(profiles, config.dim, config.seed, SPECTRAL_ITERATIONS)
        np.multiply(vectors, SPECTRAL_OUTPUT_STD, out=model.syn1neg)
        model.wv.vectors = np.multiply(vectors, SPECTRAL_INPUT_STD, out=vectors)
        return
    # gensim initialises uniformly within ±1 / dim: a standard deviation of 1 / (√3 × dim).
    model.wv.vectors *= INITIAL_INPUT_STD * np.sqrt(3) * config.dim
    if initial_weights is not None:
        known_count = len(initial_weights.outputs)
        model.wv.vectors[: len(initial_weights.inputs)] = initial_weights.inputs
        model.syn1neg[:known_count] = initial_weights.outputs
        model.syn1neg[known_count:] = initial_weights.outputs.mean(axis=0)


def _write_shard(
    path: Path, sentences: Sentences, encoded_words: np.ndarray, max_workers: int
) -> _CorpusShard:
    """Write a corpus file with one equally long segment per worker.

    gensim starts its workers at evenly spaced byte offsets, and each reads up to one batch beyond
    its token quota. Each segment is therefore padded with an out-of-vocabulary word, so that no
    token is trained twice.
    """
    word_bytes = encoded_words.itemsize
    sentence_ends = np.cumsum(sentences.lengths)
    token_bytes = encoded_words[sentences.tokens].view(np.uint8).reshape(-1, word_bytes)
    token_bytes[sentence_ends - 1, -1] = ord("\n")

    token_count = len(token_bytes)
    worker_count = int(np.clip(token_count // MIN_WORKER_TOKENS, 1, max_workers))
    even_splits = np.arange(1, worker_count) * token_count // worker_count
    segments = np.split(token_bytes, sentence_ends[np.searchsorted(sentence_ends, even_splits)])
    tokens_per_worker = max(map(len, segments))
    padded_length = tokens_per_worker + GENSIM_BATCH_TOKENS + int(sentences.lengths.max(initial=0))
    padding_line = b"x" * (word_bytes - 1) + b"\n"
    with path.open("wb") as file:
        for segment in segments:
            file.write(segment.tobytes() + padding_line * (padded_length - len(segment)))
    return _CorpusShard(path, sentences, worker_count, tokens_per_worker)


def _apply_weight_decay(inputs: np.ndarray, outputs: np.ndarray, decay: float) -> None:
    """Shrink each layer towards its mean and towards the other layer, in place.

    gensim has no weight decay. The means are preserved, because they encode the common offset of
    the logits. An entity's two embeddings have similar directions but independent noise, so a step
    towards each other reduces that noise.
    """
    layers = (inputs, outputs)
    means = np.stack([np.ones(len(layer), np.float32) @ layer / len(layer) for layer in layers])
    stride = max(1, len(inputs) // SCALE_SAMPLE_SIZE)
    input_scale, output_scale = (
        np.linalg.norm(layer[::stride] - mean) + EPSILON
        for layer, mean in zip(layers, means, strict=True)
    )
    input_step, output_step = -np.expm1(-decay * np.array(LAYER_COUPLING))
    mixing = [
        [1 - input_step, input_step * input_scale / output_scale],
        [output_step * output_scale / input_scale, 1 - output_step],
    ]
    transform = (np.exp(-decay) * np.array(mixing)).astype(np.float32)
    offsets = means - transform @ means
    for rows in make_slices(len(inputs), DECAY_BLOCK_ROWS):
        block = np.stack([inputs[rows], outputs[rows]])
        inputs[rows], outputs[rows] = np.tensordot(transform, block, 1) + offsets[:, None]


def _estimate_loss(
    sentences: Sentences, inputs: np.ndarray, outputs: np.ndarray, negatives: int
) -> float:
    """Estimate the negative-sampling loss from the leading sentences.

    The target is each sentence's first token, and the negatives are evenly spaced entities.
    """
    lengths = sentences.lengths[:LOSS_SAMPLE_SIZE]
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    tokens, target_positions = sentences.tokens[: indptr[-1]], indptr[:-1]
    context_weights = np.repeat(1 / (lengths.astype(np.float32) - 1), lengths)
    context_weights[target_positions] = 0
    contexts = sparse.csr_array((context_weights, tokens, indptr), (len(lengths), len(inputs)))
    hidden = contexts @ inputs
    target_outputs = outputs[tokens[target_positions]]
    negative_outputs = outputs[:: max(1, len(outputs) // LOSS_SAMPLE_SIZE)]
    with np.errstate(invalid="ignore"):
        target_losses = np.logaddexp(0, -np.einsum("ij,ij->i", hidden, target_outputs))
        negative_losses = np.logaddexp(0, np.einsum("ij,kj->ik", hidden, negative_outputs))
    return float(target_losses.mean() + negatives * negative_losses.mean())
