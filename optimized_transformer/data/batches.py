"""The `tf.data` pipeline: an endless stream of token batches in a few fixed shapes."""

import itertools

import numpy as np
import tensorflow as tf

from optimized_transformer.config import TrainingSettings
from optimized_transformer.data.buckets import assign, choose_buckets
from optimized_transformer.data.prepared import PreparedData

_FEATURES = {
    side: tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int32) for side in ("source", "target")
}


class BatchStream:
    """Batch n follows from the seed and n alone.

    Each epoch visits the shards in a new order, and shuffles each shard whole. The stored
    length counts tell how many batches a shard gives, so a restart reads none that it skips.
    """

    def __init__(self, data: PreparedData, settings: TrainingSettings):
        counts = data.length_counts()
        self.seed = settings.seed
        self.paths = [str(path) for path in data.shard_paths()]
        self.pads = (data.languages.source.symbols.pad, data.languages.target.symbols.pad)
        self.buckets = choose_buckets(counts.sum(0), settings.buckets, settings.batch_tokens)
        if settings.batch_sentences:
            self.buckets = [b._replace(rows=settings.batch_sentences) for b in self.buckets]
        self.home = assign(
            [(b.source_length, b.target_length) for b in self.buckets], counts.shape[1:]
        )
        sizes = np.stack([counts[:, self.home == i].sum(1) for i in range(len(self.buckets))], 1)
        rows = np.array([bucket.rows for bucket in self.buckets])
        self.batches_in_shard = (-(-sizes // rows)).sum(1)
        self.batches_in_epoch = int(self.batches_in_shard.sum())

    def dataset(self, first: int = 0) -> tf.data.Dataset:
        """(source, target) ids from batch number `first` on, padded to a bucket's shape."""
        epoch, skipped = divmod(first, self.batches_in_epoch)
        sizes = self.batches_in_shard[self._shard_order(tf.constant(epoch, tf.int64)).numpy()]
        passed = list(itertools.takewhile(lambda end: end <= skipped, itertools.accumulate(sizes)))
        first_visit = epoch * len(self.paths) + len(passed)
        skipped -= int(passed[-1]) if passed else 0

        def visit(number: tf.Tensor) -> tf.data.Dataset:
            shard = self._shard_order(number // len(self.paths))[number % len(self.paths)]
            records = tf.data.TFRecordDataset(tf.gather(self.paths, shard))
            skip = tf.where(number == first_visit, tf.constant(skipped, tf.int64), 0)
            whole = records.batch(4096).reduce(
                tf.constant([], tf.string), lambda read, more: tf.concat([read, more], 0)
            )
            return self._shard_batches(whole, number, skip)

        return tf.data.Dataset.counter(first_visit).flat_map(visit)

    def _shuffled(self, values: tf.Tensor, purpose: int, number: tf.Tensor) -> tf.Tensor:
        seed = tf.stack([tf.constant(3 * self.seed + purpose, tf.int64), number])
        return tf.random.experimental.stateless_shuffle(values, seed)

    def _shard_order(self, epoch: tf.Tensor) -> tf.Tensor:
        return self._shuffled(tf.range(len(self.paths)), 0, epoch)

    def _shard_batches(
        self, records: tf.Tensor, visit: tf.Tensor, skip: tf.Tensor
    ) -> tf.data.Dataset:
        pairs = tf.io.parse_example(self._shuffled(records, 1, visit), _FEATURES)
        sides = [tf.cast(pairs[side], tf.int32) for side in _FEATURES]
        homes = tf.gather_nd(self.home, tf.stack([side.row_lengths() for side in sides], 1))
        order = tf.argsort(homes, stable=True)

        plan, first = [], 0  # One (bucket, first row, end row) a batch.
        for index, bucket in enumerate(self.buckets):
            size = tf.math.count_nonzero(homes == index)
            batches = -(-size // bucket.rows)
            # Rows are spread evenly, so that no last batch is nearly empty.
            ends = first + tf.range(batches + 1) * size // tf.maximum(batches, 1)
            plan.append(tf.stack([tf.zeros_like(ends[1:]) + index, ends[:-1], ends[1:]], 1))
            first += size

        def batch(entry: tf.Tensor) -> tuple[tf.Tensor, ...]:
            shape = tf.gather(np.array(self.buckets, np.int32), entry[0])
            rows = order[entry[1] : entry[2]]
            return tuple(
                tf.gather(side, rows).to_tensor(pad, shape=tf.stack([shape[0], shape[1 + i]]))
                for i, (side, pad) in enumerate(zip(sides, self.pads, strict=True))
            )

        entries = self._shuffled(tf.concat(plan, 0), 2, visit)[skip:]
        return tf.data.Dataset.from_tensor_slices(entries).map(batch)
