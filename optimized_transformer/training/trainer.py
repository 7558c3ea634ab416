"""The training step, as a Keras model that `fit` trains."""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from optimized_transformer.config import Settings
from optimized_transformer.cores import core_count
from optimized_transformer.metrics import support_size
from optimized_transformer.models import TranslationModel
from optimized_transformer.ops.products import using_products
from optimized_transformer.ops.targets import traced_for
from optimized_transformer.training.bfloat16 import bfloat16_products
from optimized_transformer.training.cluster import Cluster
from optimized_transformer.training.objective import Objective
from optimized_transformer.training.optimizers import make_optimizer
from optimized_transformer.training.seeding import seeded_scope
from optimized_transformer.training.totals import Totals

Gradients = list[tf.Tensor]


class StepBatches(NamedTuple):
    """The batches of one step, for all replicas, stacked and padded to the largest."""

    sources: tf.Tensor  # [batches, rows, length]
    targets: tf.Tensor
    shapes: tf.Tensor  # [batches, 3]: each one's own rows, source length and target length
    numbers: tf.Tensor  # [batches]: each one's place in the whole run


_OPEN_SHAPES = StepBatches(*(tf.TensorSpec([None] * rank, tf.int32) for rank in (3, 3, 2, 1)))


class Trainer(keras.Model):
    """One step sums `accumulate` batches on each replica, and weighs every token alike.

    Stock `fit` turns XLA off under `tf.distribute`, and fails on several workers. So Keras
    sees no strategy, and the step enters it. `network` must have been built in its scope.
    A step returns no logs, which would make the host wait: `read_totals` gives its results.
    """

    train_function: Any

    def __init__(
        self, network: TranslationModel, settings: Settings, cluster: Cluster, precision: str
    ):
        super().__init__()
        self.network, self.settings, self.packs = network, settings.training, settings.packs()
        self.strategy = cluster.strategy
        # Small ops use a second core badly. A user's layers may have state, and must not race.
        self.halves = self.packs and cluster.target == "cpu" and core_count() > 1
        self.objective = Objective(network, settings)
        self.built = True
        # Callbacks set these two. Each value of `dense` has a compiled step of its own.
        self.dense = False
        self.loss_scale = tf.Variable(1.0, trainable=False)
        self._unread: collections.deque[tf.Tensor] = collections.deque()
        with self.strategy.scope():
            optimizer = make_optimizer(self.settings)
            optimizer.build(network.trainable_weights)
        self.compile(optimizer=optimizer, jit_compile=True, auto_scale_loss=False)
        if not self.jit_compile or tf.config.functions_run_eagerly():
            raise RuntimeError("Training needs XLA, but it has been turned off")
        self.precision = precision
        products = bfloat16_products(network) if self.precision == "bfloat16_products" else {}
        gradients = using_products(products)(traced_for(cluster.target)(self.batch_gradients))
        self.compiled_gradients = _compiled(gradients)
        self.compiled_sum = _compiled(_added)
        # XLA cannot write to the weights of several devices.
        self.is_alone = self.strategy is tf.distribute.get_strategy()
        self.compiled_update = _compiled(self.update) if self.is_alone else self.update

    def train_step(self, data: StepBatches, dense: bool = False) -> tf.Tensor:
        """One update. Returns its `Totals` as a vector."""
        # Scaled to near a mean, for float16's range.
        scale = self.loss_scale / self.settings.batch_tokens
        results = self.strategy.run(self._summed_gradients, (data, dense, scale))
        gradients, totals = self.strategy.experimental_local_results(results)[0]
        return self.compiled_update(gradients, totals, scale)

    def batch_gradients(
        self,
        source: tf.Tensor,
        target: tf.Tensor,
        number: tf.Tensor,
        dense: bool,
        scale: tf.Tensor,
    ) -> tuple[Gradients, tf.Tensor]:
        """The gradients of one batch's summed loss times `scale`, and its `Totals` as a vector."""
        network = self.network
        is_real = tf.cast(target != network.target.pad, tf.float32)
        tokens = tf.reduce_sum(is_real)
        with tf.GradientTape() as tape, seeded_scope(network, self.settings.seed, number) as scope:
            hidden, attention = self._read(source, target)
            loss, measures = self.objective(hidden, target, dense, scale)
            # A user's layers may have regularisers, or call `add_loss`.
            penalties = [w.regularizer(w) for w in network.trainable_weights if w.regularizer]
            for penalty in (*penalties, *scope.losses):
                loss += tf.cast(penalty, tf.float32) * tokens * scale
        weights = [weight.value for weight in network.trainable_weights]
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        for weight in network.non_trainable_weights:  # Such as a user's moving averages.
            if (value := scope.get_current_value(weight)) is not None:
                weight.assign(value)

        attended = 0.0 if attention is None else tf.reduce_mean(support_size(attention), axis=1)
        source_tokens = tf.reduce_sum(tf.cast(source != network.source.pad, tf.float32))
        slots = tf.cast(tf.size(source) + tf.size(target), tf.float32)
        totals = Totals(
            **measures._asdict(),
            attention_support=tf.reduce_sum(attended * is_real),
            target_tokens=tokens,
            padding=slots - tokens - source_tokens,
            slots=slots,
        )
        return [tf.convert_to_tensor(gradient) for gradient in gradients], tf.stack(list(totals))

    def update(self, gradients: Gradients, summed: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
        """Applies the mean gradient of a token, unless it is not finite, and returns the totals."""
        totals = Totals(*tf.unstack(summed))
        factor = 1 / (scale * tf.maximum(totals.target_tokens, 1))
        gradients = [gradient * factor for gradient in gradients]
        norm = tf.linalg.global_norm(gradients)
        is_finite = tf.math.is_finite(norm)
        if self.is_alone:  # XLA fuses the choice, where a branch would make a GPU wait.
            variables = [*self.network.trainable_weights, *self.optimizer.variables]
            before = [tf.identity(variable.value) for variable in variables]
            self.optimizer.apply(gradients)
            for variable, old in zip(variables, before, strict=True):
                variable.assign(tf.where(is_finite, variable.value, old))
        else:
            tf.cond(is_finite, lambda: self.optimizer.apply(gradients), lambda: None)
        return tf.where(is_finite, list(totals._replace(gradient_norm=norm, updates=1.0)), 0.0)

    def _read(self, source: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The hidden states of every reading, and the attention of the first."""
        network, rows = self.network, tf.shape(source)[0]
        source, target = map(self.objective.for_each_reading, (source, target))
        if self.packs:
            hidden, attention = network.read_packed(source, target, training=True)
        else:
            memory, inputs = network.encode(source, training=True), network.decoder_inputs(target)
            hidden, attention = network.decode_sequence(memory, inputs, training=True)
        return hidden, None if attention is None else attention[:rows]

    def _summed_gradients(
        self, data: StepBatches, dense: bool, scale: tf.Tensor
    ) -> tuple[Gradients, tf.Tensor]:
        """Over this replica's batches, one at a time, and then over the replicas."""
        replica, accumulate = tf.distribute.get_replica_context(), self.settings.accumulate
        first = tf.cast(replica.replica_id_in_sync_group, tf.int32) * accumulate
        summed: Any = ()
        for index in range(accumulate):
            own = first + index
            rows, source_length, target_length = tf.unstack(data.shapes[own], 3)
            source = data.sources[own, :rows, :source_length]
            target = data.targets[own, :rows, :target_length]
            with tf.control_dependencies(tf.nest.flatten(summed)):
                parts = self._parts(source, target, data.numbers[own])
                results = [self.compiled_gradients(*part, dense, scale) for part in parts]
            for result in results:
                summed = self.compiled_sum(summed, result) if summed else result
        return replica.all_reduce("sum", summed) if replica.num_replicas_in_sync > 1 else summed

    def _parts(
        self, source: tf.Tensor, target: tf.Tensor, number: tf.Tensor
    ) -> list[tuple[tf.Tensor, ...]]:
        """The batch, or its halves, which run side by side. Each has its own dropout."""
        if not self.halves:
            return [(source, target, number)]
        spare = [[0, tf.shape(source)[0] % 2], [0, 0]]
        sources = tf.split(tf.pad(source, spare, constant_values=self.network.source.pad), 2)
        targets = tf.split(tf.pad(target, spare, constant_values=self.network.target.pad), 2)
        return list(zip(sources, targets, (number, -1 - number), strict=True))

    @property
    def batches_per_step(self) -> int:
        return self.strategy.num_replicas_in_sync * self.settings.accumulate

    def grouped(self, batches: tf.data.Dataset, first_number: int = 0) -> tf.data.Dataset:
        """(source, target) batches, as one `StepBatches` a step."""

        def described(number: tf.Tensor, pair: tuple[tf.Tensor, tf.Tensor]) -> StepBatches:
            source, target = pair
            shape = tf.concat([tf.shape(source), tf.shape(target)[1:]], 0)
            return StepBatches(source, target, shape, tf.cast(number, tf.int32))

        steps = batches.enumerate(first_number).map(described)
        steps = steps.padded_batch(self.batches_per_step, drop_remainder=True).prefetch(8)
        options = tf.data.Options()
        options.autotune.enabled = False  # Its sleeping thread would delay the exit by a minute.
        return steps.with_options(options)

    def read_totals(self) -> list[Totals]:
        """Waits for the steps that were taken since the last call, and gives each one's totals."""
        return [Totals(*self._unread.popleft().numpy().tolist()) for _ in range(len(self._unread))]

    def make_train_function(self, force: bool = False) -> None:
        """Traces each phase once, with open shapes. XLA compiles its parts for each batch shape."""

        @functools.cache
        def traced(dense: bool) -> Callable[[StepBatches], tf.Tensor]:
            step = tf.function(lambda data: self.train_step(data, dense), autograph=False)
            return step.get_concrete_function(_OPEN_SHAPES)

        def take_step(iterator: Iterator[StepBatches]) -> dict[str, float]:
            self._unread.append(traced(self.dense)(next(iterator)))
            return {}

        if force or not self.train_function:
            self.train_function = take_step

    @property
    def metrics(self) -> list[keras.Metric]:
        return []

    # Callbacks such as ModelCheckpoint save the network, which loads without the trainer.

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.network.save(*args, **kwargs)

    def save_weights(self, *args: Any, **kwargs: Any) -> None:
        self.network.save_weights(*args, **kwargs)

    def load_weights(self, *args: Any, **kwargs: Any) -> None:
        self.network.load_weights(*args, **kwargs)


def _compiled(function: Callable[..., Any]) -> Any:
    return tf.function(function, jit_compile=True, autograph=False)


def _added(first: Any, second: Any) -> Any:
    return tf.nest.map_structure(tf.add, first, second)
