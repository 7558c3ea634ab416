import json
import logging
import math
import os
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import toys
from toys import logged

from optimized_transformer import Translator, train
from optimized_transformer.config import TrainingSettings
from optimized_transformer.data.batches import BatchStream
from optimized_transformer.errors import UserError
from optimized_transformer.losses import EntmaxLoss
from optimized_transformer.presets import preset_settings
from optimized_transformer.store.runs import Run, RunInfo
from optimized_transformer.training import schedule
from optimized_transformer.training.cluster import Cluster
from optimized_transformer.training.cuda import why_no_gpu
from optimized_transformer.training.fitting import build_trainer
from optimized_transformer.training.seeding import seeded_scope
from optimized_transformer.training.trainer import StepBatches


def take_step(trainer, batches):
    trainer.make_train_function()
    trainer.train_function(iter([batches]))
    (totals,) = trainer.read_totals()
    return totals


def test_the_papers_model_learns_and_logs(run):
    assert run.progress().best.bleu > 80 and run.progress().validations[-1].bleu > 80
    tags = logged(run.folder)
    training = "loss learning_rate gradient_norm tokens_per_second padding_share accuracy"
    for name in f"{training} output_support attention_support gold_in_support".split():
        assert tags[f"train/{name}"] == list(range(50, 501, 50))
    for name in ("dev/bleu", "dev/chrf", "dev/length_ratio", "dev/samples", "attention/0"):
        assert tags[name] == [100, 200, 300, 400, 500]
    assert "_hparams_/session_start_info" in tags
    assert list(run.folder.glob("tensorboard/plugins/profile/*/*.xplane.pb"))


@pytest.mark.parametrize(
    ("decay", "step", "expected"),
    [
        ("inverse_sqrt", 4, 0.5),
        ("inverse_sqrt", 39, 0.5),
        ("linear", 75, 0.25),
        ("cosine", 50, 0.5),
    ],
)
def test_schedules(decay, step, expected):
    settings = TrainingSettings(steps=100, warmup_steps=10, learning_rate=1, decay=decay)
    assert schedule.learning_rate(settings, step) == pytest.approx(expected)


def test_a_time_budget_drives_the_decay_and_the_dense_start():
    settings = toys.settings(steps=10**6, max_minutes=10)
    run = RunInfo(settings=settings, origin="")
    assert schedule.in_dense_start(run, 99, 60) and not schedule.in_dense_start(run, 99, 599)
    assert schedule.learning_rate(settings.training, 99, 450) == pytest.approx(0.0025)


@pytest.mark.parametrize("dense", [False, True])
def test_the_step_weighs_every_token_alike(data, dense):
    """Batches of 3 and 30 tokens, accumulated, make the update that plain Keras makes of all 33."""
    changes = {"model.dropout": 0, "model.output_bias": True, "training.pack": False}
    settings = toys.settings("optimized", changes, accumulate=2, optimizer="nesterov", clip_norm=0)
    trainer = build_trainer(data.languages, settings, Cluster())
    model = trainer.network
    ids = np.random.default_rng(0).integers(4, 200, (2, 4, 10)).astype("int32")
    ids[:, 0, 3:] = 0
    plain_loss = EntmaxLoss(1, 0.1, ignore_class=0) if dense else EntmaxLoss(2, ignore_class=0)
    with tf.GradientTape() as tape:
        logits = model((ids[0], model.decoder_inputs(ids[1])))
        loss = plain_loss(ids[1], logits / model.output_scale if dense else logits)
    gradients = tape.gradient(loss, model.trainable_weights)
    before = model.get_weights()

    short = np.pad(ids[:, :1], ((0, 0), (0, 49), (0, 0)))
    long = np.pad(ids[:, 1:], ((0, 0), (0, 47), (0, 0)))
    sources, targets = np.stack([short, long], 1)
    batches = StepBatches(*map(tf.constant, (sources, targets, [[1, 3, 3], [50, 10, 10]], [0, 1])))
    trainer.optimizer.learning_rate = 1.0
    trainer.dense = dense
    totals = take_step(trainer, batches)
    assert totals.means()["loss"] == pytest.approx(float(loss), rel=1e-4)
    assert totals.target_tokens == 33
    for old, new, gradient in zip(before, model.get_weights(), gradients, strict=True):
        np.testing.assert_allclose((old - new) / 1.99, tf.convert_to_tensor(gradient), atol=2e-5)


def test_xla_compiles_each_batch_shape_once_in_each_phase(data, tmp_path):
    """XLA dumps one program for each compilation."""
    changes = toys.SMALL | {"training.buckets": 3, "training.steps": 60, "training.pack": False}
    variables = {
        "XLA_FLAGS": f"{os.environ['XLA_FLAGS']} --xla_dump_to={tmp_path / 'dump'}",
        "XDG_CACHE_HOME": str(tmp_path),
    }
    toys.cli(
        "train",
        "--data",
        data.folder,
        "--out",
        tmp_path / "run",
        *toys.set_flags(changes),
        env=os.environ | variables,
    )
    programs = [path.name for path in tmp_path.glob("dump/*.before_optimizations.txt")]
    assert sum("batch_gradients" in name for name in programs) == 2 * 3
    assert sum("update" in name for name in programs) == 1


@pytest.mark.parametrize("optimizer", ["adam", "nesterov", "muon"])
def test_an_optimiser_decays_weights_as_it_is_set_to(data, optimizer):
    for decay in (0.0, 0.5):
        trainer = build_trainer(
            data.languages, toys.settings(optimizer=optimizer, weight_decay=decay), Cluster()
        )
        before = trainer.network.get_weights()
        trainer.optimizer.learning_rate = 0.1
        trainer.update([tf.zeros_like(weight) for weight in before], tf.ones(10), tf.constant(1.0))
        assert (trainer.optimizer.weight_decay or 0) == decay
        for old, new in zip(before, trainer.network.get_weights(), strict=True):
            np.testing.assert_allclose(new, old * (1 - 0.1 * decay), rtol=1e-6)


def test_optimiser_state_that_would_not_be_saved_is_an_error(data):
    trainer = build_trainer(data.languages, toys.settings(), Cluster())
    weights = trainer.network.named_weights()
    assert len(trainer.optimizer.named_state(weights)) == 1 + 2 * len(weights)
    trainer.optimizer.add_variable((), name="novel")
    with pytest.raises(RuntimeError, match="novel would not be saved"):
        trainer.optimizer.named_state(weights)


def test_no_two_dropout_draws_share_a_mask_however_many_a_batch_makes(data):
    network = build_trainer(data.languages, toys.settings("convs2s"), Cluster()).network

    def masks(batch_number):
        with seeded_scope(network, 1, tf.constant(batch_number)):
            return [network.drop(tf.ones(400), training=True).numpy().tobytes() for _ in range(40)]

    assert masks(0) == masks(0)
    assert len({*masks(0), *masks(1), *masks(2)}) == 120


def test_an_overflow_is_skipped_and_a_lasting_nan_stops_the_run(data, tmp_path, caplog):
    class Faults(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if batch == 3:
                self.model.loss_scale.assign(1e30)
            if batch == 12:
                weight = self.model.trainable_weights[-1]
                weight.assign(weight * math.nan)

    budget = {"steps": 99, "checkpoint_every": 5, "keep_checkpoints": 1}
    with caplog.at_level(logging.WARNING), pytest.raises(UserError, match="diverged"):
        toys.train(data, tmp_path, callbacks=[Faults()], precision="mixed_float16", **budget)
    run = Run.open(tmp_path)
    assert "Step 4 is skipped" in caplog.text and "Step 11 is" not in caplog.text
    assert run.checkpoint_steps() == [10] and run.progress().loss_scale < 2**15
    assert all(np.isfinite(array).all() for array in run.weights().values())


def test_stock_keras_callbacks_work(data, tmp_path):
    history, rates = keras.callbacks.History(), []
    callbacks = [
        history,
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"),
        keras.callbacks.TensorBoard(tmp_path / "board"),
        keras.callbacks.TerminateOnNaN(),
        keras.callbacks.ReduceLROnPlateau("val_bleu", 0.5, patience=1, mode="max", min_delta=1000),
        keras.callbacks.EarlyStopping("loss", min_delta=1000, patience=2),
        keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: rates.append(
                float(history.model.optimizer.learning_rate)
            )
        ),
    ]
    run = toys.train(data, tmp_path / "run", callbacks=callbacks, steps=100, validate_every=10)
    progress = run.progress()
    assert (progress.step, progress.finished) == (30, False)
    assert history.history["val_bleu"] == [result.bleu for result in progress.validations]
    assert 7 > history.history["loss"][0] > history.history["loss"][-1] > 0
    assert "val_chrf" in (tmp_path / "log.csv").read_text()
    assert list(tmp_path.glob("board/train/events*"))
    assert rates[0] < rates[19] and rates[20:] == [pytest.approx(rates[19] / 2)] * 10
    assert progress.callbacks_rate == pytest.approx(rates[19] / 4)
    saved = keras.saving.load_model(tmp_path / "3.keras").named_weights()
    assert saved.keys() == Translator.load(run).model.named_weights().keys()
    np.testing.assert_array_equal(
        saved["target_embedding/table"], history.model.network.target_embedding.table
    )


@pytest.mark.parametrize("where", ["terminal", "notebook", "log"])
def test_progress_shows_as_a_bar_or_as_lines(data, tmp_path, capsys, monkeypatch, where):
    if where == "terminal":
        monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    if where == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", object())
    train(data, tmp_path, settings=toys.SMALL, steps=3)
    shown = capsys.readouterr().err
    assert shown.count("dev BLEU") == 1 and "tokens/s" in shown
    assert ("100%" in shown, "step 3/3" in shown) == (where != "log", where == "log")


@pytest.mark.parametrize(
    ("preset", "setting"),
    [
        ("rnnsearch", "model.source_positions=bilstm"),
        ("rnnsearch", "model.encoder_layers=4"),
        ("rnn", "model.cross_attention=sparsemax"),
        ("convs2s", "model.heads=2"),
        ("optimized", "model.kernel_size=5"),
        ("convs2s", "training.pack=true"),
        ("transformer", "training.dense_start=0.5"),
        ("transformer", "model.sparse_attention_scale=1"),
    ],
)
def test_a_setting_that_the_model_does_not_read_is_refused(
    data, tmp_path, refused, preset, setting
):
    message = refused(
        "train", "--data", data.folder, "--out", tmp_path, "--preset", preset, "--set", setting
    )
    assert f"{setting.partition('=')[0]} has no effect" in message


def test_a_driver_without_a_usable_gpu_is_explained(data, tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: [])
    with caplog.at_level(logging.INFO):
        toys.train(data, tmp_path / "run", steps=1)
    assert "no GPU is used: " in caplog.text and why_no_gpu() in caplog.text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert why_no_gpu() is None


def test_a_resume_that_differs_is_refused(run, data, run_copy, tmp_path, refused):
    command = ["train", "--data", data.folder, "--out", run_copy, *toys.set_flags(toys.SMALL)]
    assert "model.architecture was transformer, now rnn" in refused(*command, "--preset", "rnn")
    assert "'model.dropout'" in refused(*command, "--set", "model.dropuot=0.2")
    assert "training.steps" in refused(*command, "--steps", "-1")
    (run_copy / "source.model").write_bytes(
        (run_copy / "source.model").read_bytes().replace("一".encode(), "壹".encode())
    )
    assert Run.open(run_copy).languages.source.symbols == data.languages.source.symbols
    assert "source vocabulary" in refused(*command)


def test_a_newer_format_is_refused_by_name(run_copy, refused):
    info = json.loads((run_copy / "run.json").read_text())
    (run_copy / "run.json").write_text(json.dumps(info | {"format_version": 99}))
    assert "format version 99" in refused("translate", "--model", run_copy)


def test_weights_are_never_unpickled(run_copy):
    np.savez(run_copy / "weights.npz", table=np.array([print], dtype=object))
    with pytest.raises(UserError, match="damaged"):
        Run.open(run_copy).weights()


@pytest.mark.slow
def test_base_trains_a_few_steps(data):
    changes = {"training.batch_tokens": 128, "training.accumulate": 1, "training.buckets": 1}
    settings = preset_settings("optimized", "base", changes)
    trainer = build_trainer(data.languages, settings, Cluster())
    batch = next(iter(trainer.grouped(BatchStream(data, settings).dataset())))
    trainer.optimizer.learning_rate = 2e-5
    trainer.dense = True
    losses = [take_step(trainer, batch).loss for _ in range(4)]
    assert losses[-1] < 0.9 * losses[0]
