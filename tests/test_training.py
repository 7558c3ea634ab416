import json
import logging
import math

import numpy as np
import pytest
import tensorflow as tf
import toys
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from optimized_transformer.config import TrainingSettings
from optimized_transformer.data.batches import BatchStream
from optimized_transformer.errors import UserError
from optimized_transformer.presets import fine_tuning_settings
from optimized_transformer.runs import Run
from optimized_transformer.storage import read_arrays
from optimized_transformer.training import schedule
from optimized_transformer.training.cluster import Cluster
from optimized_transformer.training.loop import build_trainer, train
from optimized_transformer.training.trainer import Controls, Trainer


def logged(folder):
    """The steps at which each TensorBoard tag has a value."""
    steps = {}
    for path in sorted((folder / "tensorboard").glob("events.out.tfevents.*.v2")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                steps.setdefault(value.tag, []).append(event.step)
    return steps


def test_the_papers_model_learns_and_logs(run):
    assert run.progress().best.bleu > 80 and run.progress().best.step > 350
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
    assert schedule.in_dense_start(settings, 99, 60) and not schedule.in_dense_start(
        settings, 99, 599
    )
    assert schedule.learning_rate(settings.training, 99, 450) == pytest.approx(0.0025)


def test_t1_l4_t4_the_step_weighs_tokens_and_compiles_once_a_shape(data):
    """Batches of 3 and 30 tokens, accumulated, make the update that plain Keras makes of all 33."""
    changes = {"model.dropout": 0, "model.output_bias": True}
    settings = toys.settings("optimized", changes, accumulate=2, optimizer="nesterov", clip_norm=0)
    trainer = build_trainer(data, settings, Cluster())
    model = trainer.model
    ids = np.random.default_rng(0).integers(4, 200, (2, 4, 10)).astype("int32")
    ids[:, 0, 3:] = 0
    with tf.GradientTape() as tape:
        loss = model.compute_loss(None, ids[1], model((ids[0], model.decoder_inputs(ids[1]))))
    gradients = tape.gradient(loss, model.trainable_weights)
    before = model.get_weights()

    def step(rate):
        trainer.controls = Controls(learning_rate=rate)
        stacked = np.stack(
            [
                np.pad(ids[:, :1], ((0, 0), (0, 49), (0, 0))),
                np.pad(ids[:, 1:], ((0, 0), (0, 47), (0, 0))),
            ],
            1,
        )
        return trainer.train_step(
            (*map(tf.constant, stacked), tf.constant([[1, 3, 3], [50, 10, 10]]))
        )

    logs = step(1.0)
    assert logs["target_tokens"] == 33 and logs["loss"] / 33 == pytest.approx(float(loss), rel=1e-4)
    for old, new, gradient in zip(before, model.get_weights(), gradients, strict=True):
        np.testing.assert_allclose((old - new) / 1.99, tf.convert_to_tensor(gradient), atol=2e-5)
    step(0.5)
    assert trainer.batch_gradients.experimental_get_tracing_count() == 1
    graph = trainer._traced_step.graph.as_graph_def()
    compiled = [f for f in graph.library.function if f.attr["_XlaMustCompile"].b]
    assert len(compiled) == 2


def test_t5_an_overflow_is_skipped_and_a_lasting_nan_stops_the_run(
    data, tmp_path, caplog, monkeypatch
):
    real_step = Trainer.train_step

    def faulty(self, batch):
        if self.controls.step == 3:
            self.controls = self.controls._replace(loss_scale=1e30)
        if self.controls.step == 12:
            weight = self.model.trainable_weights[-1]
            weight.assign(weight * math.nan)
        return real_step(self, batch)

    monkeypatch.setattr(Trainer, "train_step", faulty)
    settings = toys.settings(
        steps=99, precision="mixed_float16", checkpoint_every=5, keep_checkpoints=1
    )
    with caplog.at_level(logging.WARNING), pytest.raises(UserError, match="diverged"):
        train(data, tmp_path, settings)
    run = Run.open(tmp_path)
    assert "Step 4 is skipped" in caplog.text and "Step 11 is" not in caplog.text
    assert run.checkpoint_steps() == [10] and run.progress().loss_scale < 2**15
    assert all(np.isfinite(array).all() for array in run.weights().values())


def test_fine_tuning_stops_early_averages_and_leaves_the_original(run, data, tmp_path, caplog):
    before = {path: path.read_bytes() for path in run.folder.rglob("*.npz")}
    changes = {"validate_every": 2, "patience": 2, "learning_rate": 1e-9, "average_checkpoints": 3}
    changes |= {"keep_checkpoints": 1, "checkpoint_every": 1}
    settings = fine_tuning_settings(
        run.info.settings, {f"training.{k}": v for k, v in changes.items()}
    )
    with caplog.at_level(logging.INFO):
        tuned = train(data, tmp_path, settings, init_from=run)
    progress = tuned.progress()
    assert (progress.step, progress.best.step, progress.finished) == (6, 2, True)
    assert progress.best.bleu == pytest.approx(run.progress().best.bleu)
    assert f"mean of 3 checkpoints has dev BLEU {progress.best.bleu:.2f}" in caplog.text
    assert tuned.checkpoint_steps() == [2, 4, 5, 6]  # The best is never pruned.
    assert read_arrays(tuned.checkpoint_path(6))["training_state/updates"] == 6
    assert before == {path: path.read_bytes() for path in before}


def test_t8_a_resume_that_differs_is_refused(run, data, run_copy, tmp_path, refused):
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
    from optimized_transformer.presets import preset_settings

    changes = {"training.batch_tokens": 128, "training.accumulate": 1, "training.buckets": 1}
    settings = preset_settings("optimized", "base", changes)
    trainer = build_trainer(data, settings, Cluster())
    batch = next(iter(trainer.grouped(BatchStream(data, settings.training).dataset())))
    trainer.controls = Controls(learning_rate=2e-5, dense=True)
    losses = [trainer.train_step(batch)["loss"] for _ in range(4)]
    assert losses[-1] < 0.9 * losses[0]
