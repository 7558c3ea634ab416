"""Decodes lists of ids in batches of like length, several batches at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from optimized_transformer.config import DecodingSettings
from optimized_transformer.cores import MAX_WORKERS, core_count
from optimized_transformer.ops.products import Products, using_products
from optimized_transformer.translation.ids import (
    Models,
    attention_ids,
    force_ids,
    loss_ids,
    search_ids,
)
from optimized_transformer.translation.int8 import int8_products

Rows = Sequence[Sequence[int]]
Reader = Callable[[Models, tf.Tensor, tf.Tensor], tf.Tensor]
IDS_SPEC = tf.TensorSpec([None, None], tf.int32)
_SEED_SPEC = tf.TensorSpec([], tf.int32)
_OUTSIDE_THE_GRAPH = {"batch_size": 1, "text_rules": True, "seed": 0}

FULL_BATCH_LENGTH = 64  # `batch_size` counts sentences of this length, which bounds memory.
SHORTEST = 8  # A shorter sentence still costs a row of logits for each beam.


class Found(NamedTuple):
    ids: list[int]  # With the end symbol, unless the search was cut off at its limit.
    score: float


def plan_batches(lengths: Sequence[int], batch_size: int, workers: int) -> Iterator[list[int]]:
    """Yields the indices of each batch, longest first. None is more than one worker's share."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start, share = 0, -(-len(lengths) // workers)
    while start < len(order):
        fitting = batch_size * FULL_BATCH_LENGTH // max(SHORTEST, lengths[order[start]])
        rows = max(1, min(fitting, share))
        yield order[start : start + rows]
        start += rows


def pad(sequences: Rows, value: int) -> tf.Tensor:
    batch = np.full((len(sequences), max(map(len, sequences))), value, np.int32)
    for row, ids in zip(batch, sequences, strict=True):
        row[: len(ids)] = ids
    return tf.constant(batch)


class Engine:
    """Takes lists of ids, in any number and order."""

    def __init__(self, models: Models):
        self.models = models
        self._searches: dict[tuple[DecodingSettings, int], Any] = {}
        self._readers: dict[Reader, Any] = {}

    @functools.cached_property
    def _int8(self) -> Products:
        return {key: use for model in self.models for key, use in int8_products(model).items()}

    def search_function(self, settings: DecodingSettings, n_best: int) -> Any:
        """A function of ids and the seed."""
        key = (settings.model_copy(update=_OUTSIDE_THE_GRAPH), n_best)
        if key not in self._searches:
            with using_products(self._int8 if settings.precision == "int8" else {}):
                self._searches[key] = _traced(
                    lambda ids, seed: search_ids(self.models, ids, *key, seed), _SEED_SPEC
                )
        return self._searches[key]

    def search(
        self, sources: Rows, settings: DecodingSettings, n_best: int = 1
    ) -> list[list[Found]]:
        """Up to `n_best` results for each source, best first. The first is the same for any."""
        if n_best == 1 or not settings.prune:
            return self._search(sources, settings, n_best)
        # Pruning keeps only what may win, so the runners-up need the exact search.
        exact = self._search(sources, settings.model_copy(update={"prune": 0.0}), n_best)
        return [
            [*best, *(one for one in others if _ranks_below(one, best))][:n_best]
            for best, others in zip(self._search(sources, settings, 1), exact, strict=True)
        ]

    def _search(self, sources: Rows, settings: DecodingSettings, n_best: int) -> list[list[Found]]:
        search, blank = self.search_function(settings, n_best), self.models[0].target.pad

        def search_batch(indices: list[int]) -> list[list[Found]]:
            batch = pad([sources[i] for i in indices], self.models[0].source.pad)
            beams = search(batch, tf.constant(settings.seed))
            return [
                [
                    Found([token for token in ids if token != blank], score)
                    for ids, score in zip(tokens, scores, strict=True)
                    if score > -np.inf
                ]
                for tokens, scores in zip(*(part.numpy().tolist() for part in beams), strict=True)
            ]

        return _in_batches(search_batch, [len(ids) for ids in sources], settings.batch_size)

    def attention(self, sources: Rows, targets: Rows, batch_size: int) -> list[np.ndarray]:
        """For each pair, [target tokens, source tokens]."""
        padded = self._read(attention_ids, sources, targets, batch_size)
        triples = zip(padded, sources, targets, strict=True)
        return [weights[: len(target), : len(source)] for weights, source, target in triples]

    def log_probabilities(self, sources: Rows, targets: Rows, batch_size: int) -> list[float]:
        return list(map(float, self._read(force_ids, sources, targets, batch_size)))

    def losses(self, sources: Rows, targets: Rows, batch_size: int) -> list[float]:
        return list(map(float, self._read(loss_ids, sources, targets, batch_size)))

    def _read(
        self, reader: Reader, sources: Rows, targets: Rows, batch_size: int
    ) -> list[np.ndarray]:
        """Each pair's row of what `reader` makes of a batch."""
        if reader not in self._readers:
            self._readers[reader] = _traced(
                lambda source, target: reader(self.models, source, target), IDS_SPEC
            )
        function = self._readers[reader]

        def read_batch(indices: list[int]) -> list[np.ndarray]:
            source = pad([sources[i] for i in indices], self.models[0].source.pad)
            target = pad([targets[i] for i in indices], self.models[0].target.pad)
            return list(function(source, target).numpy())

        lengths = [max(map(len, pair)) for pair in zip(sources, targets, strict=True)]
        return _in_batches(read_batch, lengths, batch_size)


def _ranks_below(found: Found, better: list[Found]) -> bool:
    return all(found.ids != one.ids and found.score <= one.score for one in better)


def _in_batches(work: Callable[[list[int]], list], lengths: Sequence[int], size: int) -> list:
    """The results of `work` on the indices of each batch, in the order of `lengths`."""
    workers = 1 if tf.config.get_visible_devices("GPU") else min(core_count(), MAX_WORKERS)
    batches = list(plan_batches(lengths, size, workers))
    results: dict[int, Any] = {}
    with ThreadPoolExecutor(workers) as pool:
        for indices, outputs in zip(batches, pool.map(work, batches), strict=True):
            results.update(zip(indices, outputs, strict=True))
    return [results[index] for index in range(len(lengths))]


def _traced(function: Callable[[tf.Tensor, tf.Tensor], Any], second: tf.TensorSpec) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(IDS_SPEC, second)
