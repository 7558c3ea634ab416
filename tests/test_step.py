"""The compiled step: packed rows, and the form that it takes for a GPU."""

import logging
import math
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import toys

from optimized_transformer.data.batches import BatchStream
from optimized_transformer.losses import fenchel_young_loss
from optimized_transformer.ops import entmax
from optimized_transformer.training import bfloat16, cluster
from optimized_transformer.training.cluster import Cluster
from optimized_transformer.training.fitting import build_trainer
from optimized_transformer.training.totals import Totals
from optimized_transformer.training.trainer import Trainer

NO_DROPOUT = {"model.dropout": 0}


def inputs(source, target, dense=False):
    return source, target, tf.constant(0), dense, tf.constant(0.01)


def assert_same_results(got, expected):
    for one, other in zip(got[0], expected[0], strict=True):
        np.testing.assert_allclose(one, other, atol=2e-5)
    by_token = Totals._fields.index("target_tokens") + 1
    np.testing.assert_allclose(got[1][:by_token], expected[1][:by_token], rtol=1e-3)


def one_to_a_row(ids, end):
    real = ids[ids > 0]
    sentences = np.split(real, np.flatnonzero(real == end) + 1)[:-1]
    return keras.utils.pad_sequences(sentences, padding="post")


@pytest.mark.parametrize(
    ("preset", "source", "target"),
    [
        ("optimized", "bilstm", "sinusoid"),
        ("transformer", "sinusoid", "lstm_residual"),
        ("best", "relative", "relative"),
    ],
)
def test_a_packed_batch_has_the_loss_and_gradients_of_its_pairs(data, preset, source, target):
    changes = NO_DROPOUT | {"model.source_positions": source, "model.target_positions": target}
    settings = [toys.settings(preset, changes, pack=pack) for pack in (True, False)]
    packed, plain = (build_trainer(data.languages, one, Cluster()) for one in settings)
    rows = next(BatchStream(data, settings[0]).dataset().as_numpy_iterator())
    pairs = [one_to_a_row(side, packed.network.target.end) for side in rows]
    assert len(pairs[0]) > 2 * len(rows[0])
    assert_same_results(
        packed.compiled_gradients(*inputs(*rows)), plain.compiled_gradients(*inputs(*pairs))
    )


@pytest.mark.parametrize("preset", ["transformer", "sparsemax"])
def test_consistency_draws_each_reading_to_the_other(data, preset):
    settings = toys.settings(preset, consistency=1.5, label_smoothing=0)
    trainer = build_trainer(data.languages, settings, Cluster())
    network, random = trainer.network, np.random.default_rng(0)
    target = random.integers(0, 6, (7, 23), np.int32)  # Several chunks, with padding all over.
    hidden = tf.constant(random.normal(size=(14, 23, settings.model.width)), tf.float32)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(hidden)
        got, measures = trainer.objective(hidden, target, False, tf.constant(1.0))
        logits = tf.reshape(network.project(hidden), (2, 7, 23, -1))
        other = tf.stop_gradient(entmax(logits[::-1], alpha=network.alpha))
        plain, apart = (
            tf.reduce_sum(fenchel_young_loss(labels, logits, network.alpha) * (target > 0)) / 2
            for labels in (np.stack([target, target]), other)
        )
        expected = plain + 1.5 * apart
    np.testing.assert_allclose(measures.loss, plain, rtol=1e-5)
    for source in (hidden, network.output_layer.table.value):
        gradients = [tape.gradient(loss, source) for loss in (got, expected)]
        np.testing.assert_allclose(*gradients, atol=1e-4)


def with_consistency(data, preset, dropout, weight):
    settings = toys.settings(preset, {"model.dropout": dropout}, consistency=weight)
    batch = next(iter(BatchStream(data, settings).dataset()))
    return build_trainer(data.languages, settings, Cluster()).compiled_gradients(*inputs(*batch))


@pytest.mark.parametrize("preset", ["best", "rnn"])
def test_without_dropout_two_readings_are_as_one(data, preset):
    assert_same_results(*(with_consistency(data, preset, 0, weight) for weight in (2, 0)))


def test_each_reading_has_its_own_dropout(data):
    weak, strong = (with_consistency(data, "best", 0.3, weight)[0][0] for weight in (2, 4))
    assert np.abs(weak - strong).max() > 1e-3


def waits(function, *arguments):
    """The loops that XLA cannot count, and the branches: at each a GPU waits for the host."""
    program = function.experimental_get_compiler_ir(*arguments)(stage="optimized_hlo")
    lines = re.findall(r"(?m)^.* (?:while|conditional)\(.*", program)
    return sum("known_trip_count" not in line for line in lines)


@pytest.mark.parametrize(
    ("preset", "changes", "allowed"),
    [
        ("optimized", {}, 1),  # The threshold of the wide output row.
        ("best", {"model.cross_attention": "entmax15"}, 0),
        ("rnnsearch", {"model.cross_attention": "sparsemax"}, 0),
    ],
)
def test_a_gpu_gets_the_same_step_with_no_loop_that_it_cannot_count(
    tatoeba_data, preset, changes, allowed
):
    settings = toys.settings(preset, changes)
    on_gpu, on_cpu = (
        build_trainer(tatoeba_data.languages, settings, Cluster(target=target))
        for target in ("gpu", "cpu")
    )
    batch = inputs(*next(iter(BatchStream(tatoeba_data, settings).dataset())))
    results = on_gpu.compiled_gradients(*batch)
    assert_same_results(results, on_cpu.compiled_gradients(*batch))
    assert waits(on_gpu.compiled_gradients, *batch) == allowed
    assert waits(on_cpu.compiled_gradients, *batch) > allowed
    assert waits(on_gpu.compiled_update, *results, batch[-1]) == 0


@pytest.fixture(scope="module")
def tatoeba_data(tmp_path_factory):
    """Its vocabulary is wide enough for the output to take the wide row's path."""
    from optimized_transformer.data.corpus import tatoeba
    from optimized_transformer.data.prepare import prepare_corpus

    return prepare_corpus(tatoeba(), tmp_path_factory.mktemp("tatoeba") / "data", toys.PLAIN)


def test_the_host_reads_results_only_to_log_and_loses_none(data, tmp_path, monkeypatch):
    reads, read_totals = [], Trainer.read_totals

    def noted(trainer):
        reads.append(read_totals(trainer))
        return reads[-1]

    monkeypatch.setattr(Trainer, "read_totals", noted)
    run = toys.train(data, tmp_path / "alone", "transformer", steps=25, log_every=10)
    assert [len(read) for read in reads if read] == [10, 10, 5]
    steps, logged = [totals for read in reads for totals in read], []
    assert run.progress().target_tokens == sum(totals.target_tokens for totals in steps)

    watch = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: logged.append(logs))
    toys.train(data, tmp_path / "watched", "transformer", callbacks=[watch], steps=25)
    losses, tokens = np.cumsum([(totals.loss, totals.target_tokens) for totals in steps], 0).T
    assert [logs["loss"] for logs in logged] == pytest.approx(losses / tokens)


def test_a_skipped_step_changes_nothing_and_is_named_when_it_is_read(data, tmp_path, caplog):
    settings = toys.settings("transformer", weight_decay=0.1)
    trainer = build_trainer(data.languages, settings, Cluster())
    variables = [*trainer.network.weights, *trainer.optimizer.variables]
    before = [variable.numpy() for variable in variables]
    gradients = [tf.fill(weight.shape, math.nan) for weight in trainer.network.trainable_weights]
    assert not trainer.compiled_update(gradients, tf.ones(10), tf.constant(1.0)).numpy().any()
    np.testing.assert_equal([variable.numpy() for variable in variables], before)

    with caplog.at_level(logging.WARNING), pytest.raises(ValueError, match="diverged"):
        toys.train(data, tmp_path, "transformer", steps=60, learning_rate=1e30)
    assert "Step 1 is" not in caplog.text and "Step 20 is skipped" in caplog.text


@pytest.mark.parametrize("rows", [1, 5, 6])
def test_two_halves_side_by_side_make_the_update_of_the_whole_batch(data, rows):
    settings, weights = toys.settings(optimizer="nesterov", warmup_steps=0), []
    batches = BatchStream(data, settings).dataset().map(lambda s, t: (s[:rows], t[:rows]))
    for halves in (True, False):
        trainer = build_trainer(data.languages, settings, Cluster())
        trainer.halves, trainer.optimizer.learning_rate = halves, 1.0
        trainer.make_train_function()
        trainer.train_function(iter(trainer.grouped(batches)))
        weights.append(np.concatenate([array.ravel() for array in trainer.get_weights()]))
    np.testing.assert_allclose(*weights, atol=1e-5)


def test_a_run_goes_on_under_another_precision(data, tmp_path):
    for steps, precision, scale in ((2, "float32", 1), (4, "mixed_float16", 2**15), (6, "auto", 1)):
        progress = toys.train(
            data, tmp_path, "transformer", steps=steps, precision=precision
        ).progress()
        assert progress.step == steps and scale / 4 <= progress.loss_scale <= scale


@pytest.mark.parametrize("preset", ["optimized", "rnnsearch"])
def test_auto_rounds_the_inputs_of_products_where_the_cpu_has_bfloat16(data, preset, monkeypatch):
    settings, gradients = toys.settings(preset, precision="auto"), {}
    source, target = next(iter(BatchStream(data, settings).dataset()))
    for has_it in (False, True):
        monkeypatch.setattr(cluster, "cpu_has_bfloat16", lambda has_it=has_it: has_it)
        trainer = build_trainer(data.languages, settings, Cluster())
        parts, _ = trainer.compiled_gradients(*inputs(source, target, dense=True))
        gradients[trainer.precision] = parts
    exact, rounded = gradients["float32"], gradients["bfloat16_products"]
    whole = tf.linalg.global_norm(exact)
    errors = [tf.norm(one - other) for one, other in zip(exact, rounded, strict=True)]
    assert tf.norm(errors) > 1e-4 * whole
    for error, part in zip(errors, exact, strict=True):
        assert error < 0.1 * tf.norm(part) + 1e-4 * whole


@pytest.mark.parametrize(("width", "transposed"), [(5, False), (16, True), (37, True), (48, False)])
def test_a_rounded_products_weight_gradient_has_no_transposed_product(width, transposed):
    random = np.random.default_rng(0)
    rows, weight, upstream = (  # Small whole numbers, which bfloat16 holds exactly.
        tf.constant(random.integers(-3, 4, shape), tf.float32)
        for shape in ((7, width), (width, width), (7, width))
    )

    @tf.function(jit_compile=True, autograph=False)
    def gradient(rows, weight, upstream):
        with tf.GradientTape() as tape:
            tape.watch(weight)
            outputs = bfloat16.bfloat16_product(weight, transposed, rows)
        return tape.gradient(outputs, weight, upstream)

    expected = rows.numpy().T @ upstream.numpy()
    got = gradient(rows, weight, upstream)
    np.testing.assert_array_equal(got, expected.T if transposed else expected)
    program = gradient.experimental_get_compiler_ir(rows, weight, upstream)(stage="optimized_hlo")
    assert re.findall(r"lhs_contracting_dims=\{(\d)\}", program) == ["1"]
