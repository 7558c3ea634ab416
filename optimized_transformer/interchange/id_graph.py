"""The search as a plain graph on token ids, in memory that follows the size of the request."""

from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from optimized_transformer.config import DecodingSettings
from optimized_transformer.store.runs import Run
from optimized_transformer.translation.batching import FULL_BATCH_LENGTH, SHORTEST
from optimized_transformer.translation.ids import search_ids
from optimized_transformer.translation.int8 import quantize
from optimized_transformer.translation.loading import load_model

Outputs = dict[str, tf.Tensor]


class Searched(NamedTuple):
    ids: tf.RaggedTensor  # [rows, (tokens)]
    score: tf.Tensor  # [rows]
    truncated: tf.Tensor  # [rows]


def _as_int8(name: str, weight: np.ndarray) -> list[np.ndarray]:
    """A matrix gets one scale for each output unit or embedding row."""
    return [weight] if weight.ndim < 2 else quantize(weight, -1 if name.endswith("table") else -2)


class IdGraph:
    def __init__(self, run: Run, settings: DecodingSettings, int8: bool):
        weights = run.weights()
        self.model, self.settings = load_model(run, weights), settings
        self.stored = [
            [
                tf.Variable(part, trainable=False)
                for part in (_as_int8(name, weights[name]) if int8 else [weights[name]])
            ]
            for name in self.model.named_weights()
        ]
        rows = tf.RaggedTensorSpec([None, None], tf.int32)
        self.search = tf.function(self._search, input_signature=[rows], autograph=False)

    def translate_ids(self, ids: tf.Tensor) -> Outputs:
        """A row ends at its first end symbol or padding, since a server pads with any id."""
        symbols, limit = self.model.source, self.settings.max_source_length
        ended = tf.cumsum(tf.cast(ids == symbols.end, tf.int32), axis=1, exclusive=True)
        padded = tf.cumsum(tf.cast(ids == symbols.pad, tf.int32), axis=1)
        lengths = tf.reduce_sum(tf.cast(ended + padded == 0, tf.int32), axis=1)
        # One bad row must not fail the others that a server has batched with it.
        ids = ids[:, :limit]
        ids = tf.where((ids >= 0) & (ids < symbols.size), ids, symbols.unknown)
        ids = tf.where(tf.range(tf.shape(ids)[1]) == limit - 1, symbols.end, ids)
        kept = tf.cast(tf.minimum(lengths, limit), tf.int64)
        found = self.search(tf.RaggedTensor.from_tensor(ids, kept))
        return {
            "ids": found.ids.to_tensor(self.model.target.pad),
            "score": found.score,
            "truncated": found.truncated | (lengths > limit),
        }

    def _search(self, ids: tf.RaggedTensor) -> Searched:
        """Rows of at most `max_source_length` ids. An empty row gives an empty row."""
        values = [
            tf.cast(parts[0], tf.float32) * parts[1] if len(parts) == 2 else parts[0].value()
            for parts in self.stored
        ]
        lengths = tf.cast(ids.row_lengths(), tf.int32)
        order = tf.argsort(lengths, direction="DESCENDING", stable=True)
        with keras.StatelessScope(
            list(zip(self.model.named_weights().values(), values, strict=True))
        ):
            tokens, counts, scores = self._search_batches(ids, lengths, order)
        empty_rows = [[0, tf.size(lengths) - tf.size(counts)]]
        places = tf.math.invert_permutation(order)
        found = tf.RaggedTensor.from_row_lengths(tokens, tf.pad(counts, empty_rows), validate=False)
        found = tf.gather(found, places)
        ended = tf.reduce_any(found == self.model.target.end, axis=1)
        return Searched(
            found, tf.gather(tf.pad(scores, empty_rows), places), ~ended & (lengths > 0)
        )

    def _search_batches(
        self, ids: tf.RaggedTensor, lengths: tf.Tensor, order: tf.Tensor
    ) -> list[tf.Tensor]:
        """For the filled rows, in `order`: all their tokens, and each one's count and score."""
        size, count = self.settings.batch_size, tf.reduce_sum(tf.cast(lengths > 0, tf.int32))

        def search(start: tf.Tensor, results: list[tf.TensorArray]) -> tuple[object, ...]:
            fitting = size * FULL_BATCH_LENGTH // tf.maximum(lengths[order[start]], SHORTEST)
            end = tf.minimum(start + tf.maximum(fitting, 1), count)
            batch = tf.gather(ids, order[start:end]).to_tensor(self.model.source.pad)
            beams = search_ids([self.model], batch, self.settings)
            is_token = beams.tokens[:, 0] != self.model.target.pad
            parts = (
                beams.tokens[:, 0][is_token],
                tf.math.count_nonzero(is_token, 1),
                beams.scores[:, 0],
            )
            return end, [
                array.write(array.size(), part) for array, part in zip(results, parts, strict=True)
            ]

        def growing(dtype: tf.DType) -> tf.TensorArray:
            array = tf.TensorArray(
                dtype, 0, dynamic_size=True, infer_shape=False, element_shape=[None]
            )
            return array.write(0, tf.zeros([0], dtype))

        empty = [growing(dtype) for dtype in (tf.int32, tf.int64, tf.float32)]
        _, results = tf.while_loop(
            lambda start, _: start < count, search, (0, empty), parallel_iterations=2
        )
        return [array.concat() for array in results]
