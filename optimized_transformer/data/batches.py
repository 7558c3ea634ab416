"""The `tf.data` pipeline: an endless stream of token batches in a few fixed shapes."""

import itertools

import numpy as np
import tensorflow as tf

from optimized_transformer.config import Settings
from optimized_transformer.data.buckets import assign, choose_buckets
from optimized_transformer.data.mixture import Mixture
from optimized_transformer.data.packing import choose_rows, pack
from optimized_transformer.data.prepared import PreparedData

_FEATURES = {
    side: tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int32) for side in ("source", "target")
}

Sides = list[tf.RaggedTensor]


class BatchStream:
    """Batch n follows from the seed and n alone.

    Each epoch visits the shards in a new order, and shuffles each shard whole. The stored
    length counts tell how many batches a shard gives, so a restart reads none that it skips.
    Where the model allows it, a row holds several pairs, one after another.
    """

    def __init__(self, data: PreparedData, settings: Settings):
        counts, training = data.length_counts(), settings.training
        self.seed, self.packs = training.seed, settings.packs()
        self.paths = [str(path) for path in data.shard_paths()]
        self.pads = (data.languages.source.symbols.pad, data.languages.target.symbols.pad)
        choose = choose_rows if self.packs else choose_buckets
        self.buckets = choose(counts.sum(0), training.buckets, training.batch_tokens)
        if training.batch_sentences:
            self.buckets = [b._replace(rows=training.batch_sentences) for b in self.buckets]
        self.home = assign(
            [(b.source_length, b.target_length) for b in self.buckets], counts.shape[1:]
        )
        if self.packs:
            runs, bucket_rows = zip(*(pack(shard, self.buckets) for shard in counts), strict=True)
            self.runs = tf.RaggedTensor.from_row_lengths(np.concatenate(runs), list(map(len, runs)))
            self.bucket_rows = np.stack(bucket_rows)  # [shards, buckets]
        else:
            homes = range(len(self.buckets))
            self.bucket_rows = np.stack([counts[:, self.home == i].sum(1) for i in homes], 1)
        rows = np.array([bucket.rows for bucket in self.buckets])
        self.batches_in_shard = (-(-self.bucket_rows // rows)).sum(1)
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
            pairs = tf.io.parse_example(self._shuffled(whole, 1, number), _FEATURES)
            sides = [tf.cast(pairs[side], tf.int32) for side in _FEATURES]
            rows = self._packed(sides, shard, number) if self.packs else self._unpacked(sides)
            return self._shard_batches(*rows, number, skip)

        return tf.data.Dataset.counter(first_visit).flat_map(visit)

    def _shuffled(self, values: tf.Tensor, purpose: int, number: tf.Tensor) -> tf.Tensor:
        seed = tf.stack([tf.constant(3 * self.seed + purpose, tf.int64), number])
        return tf.random.experimental.stateless_shuffle(values, seed)

    def _shard_order(self, epoch: tf.Tensor) -> tf.Tensor:
        return self._shuffled(tf.range(len(self.paths)), 0, epoch)

    def _unpacked(self, sides: Sides) -> tuple[Sides, tf.Tensor]:
        """Each pair as a row, and each row's bucket."""
        return sides, tf.gather_nd(self.home, tf.stack([side.row_lengths() for side in sides], 1))

    def _packed(self, sides: Sides, shard: tf.Tensor, visit: tf.Tensor) -> tuple[Sides, tf.Tensor]:
        """The pairs joined into the planned rows, in a random order, and each row's bucket."""
        source_lengths, target_lengths = (side.row_lengths() for side in sides)
        by_lengths = tf.argsort(source_lengths * self.home.shape[1] + target_lengths, stable=True)
        planned = tf.ragged.range(*tf.unstack(self.runs[shard], 2, axis=1)).flat_values
        row_of_pair = tf.gather(planned, tf.math.invert_permutation(by_lengths))
        homes = tf.repeat(tf.range(len(self.buckets)), tf.gather(self.bucket_rows, shard))
        order = self._shuffled(tf.range(tf.size(homes)), 1, -1 - visit)

        by_row = tf.argsort(row_of_pair, stable=True)
        row_sizes = tf.math.bincount(tf.cast(row_of_pair, tf.int32))
        rows = (tf.RaggedTensor.from_row_lengths(tf.gather(s, by_row), row_sizes) for s in sides)
        return [tf.gather(side.merge_dims(1, 2), order) for side in rows], tf.gather(homes, order)

    def _shard_batches(
        self, sides: Sides, homes: tf.Tensor, visit: tf.Tensor, skip: tf.Tensor
    ) -> tf.data.Dataset:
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


class MixedStream:
    """Each batch is from one corpus, whose own stream goes on where it was."""

    def __init__(self, mixture: Mixture, settings: Settings):
        self.mixture = mixture
        self.streams = [BatchStream(data, settings) for data in mixture.corpora]
        self.buckets = {bucket for stream in self.streams for bucket in stream.buckets}

    def dataset(self, first: int = 0) -> tf.data.Dataset:
        taken = self.mixture.batches_from_each
        datasets = list(map(BatchStream.dataset, self.streams, taken(first), strict=True))
        if len(datasets) == 1:
            return datasets[0]

        def corpus_of(number: tf.Tensor) -> tf.Tensor:
            return tf.argmax(tf.stack(taken(number + 1)) - tf.stack(taken(number)))

        turns = tf.data.Dataset.counter(first).map(corpus_of)
        return tf.data.Dataset.choose_from_datasets(datasets, turns)
